package main

import (
	"fmt"
	"io"
	"math"
	"os"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
	"github.com/rivo/uniseg"
	"golang.org/x/term"

	"github.com/souk/souk/internal/api"
	"github.com/souk/souk/protocol"
)

func isTerminal(f *os.File) bool { return term.IsTerminal(int(f.Fd())) }

// show prints a command's result: as JSON if that was asked for, else by words.
func (c *cli) show(result any, words func()) error {
	c.progress.stop()
	if c.json {
		return printJSON(result)
	}
	words()
	return nil
}

func printJSON(v any) error {
	text, err := encodeJSON(v, "")
	if err == nil {
		_, err = os.Stdout.Write(append(text, '\n'))
	}
	return err
}

func encodeJSON(v any, indent string) ([]byte, error) {
	text, err := json.Marshal(v, jsontext.WithIndent("  "), jsontext.WithIndentPrefix(indent), jsontext.AllowInvalidUTF8(true))
	return escapeControls(text), err
}

// escapeControls escapes the control characters that JSON would let through to a
// terminal. That changes no value, and so no signature.
func escapeControls(text []byte) (safe []byte) {
	for _, r := range string(text) {
		if r >= 0x7f && protocol.IsControl(r) {
			safe = fmt.Appendf(safe, `\u%04x`, r)
		} else {
			safe = utf8.AppendRune(safe, r)
		}
	}
	return safe
}

// note tells the person something that is not the result.
func (c *cli) note(format string, args ...any) {
	c.progress.stop()
	fmt.Fprintf(os.Stderr, format+"\n", args...)
}

// report prints a failure: a problem with --json, else one line and a hint.
func (c *cli) report(problem *protocol.Problem) {
	if problem.Hint == "" && len(problem.Suggestions) > 0 {
		problem.Hint = didYouMean(problem.Suggestions)
	}
	if c.json {
		printJSON(problem)
		return
	}
	c.note("souk: %s", line(problem.Error()))
	if problem.Hint != "" {
		c.note("hint: %s", line(problem.Hint))
	}
}

func didYouMean(names []string) string { return "did you mean " + quoteAll(names, " or ") + "?" }

func quoteAll(texts []string, between string) string {
	quoted := make([]string, len(texts))
	for i, text := range texts {
		quoted[i] = strconv.Quote(text)
	}
	return strings.Join(quoted, between)
}

// line makes text that may be someone else's fit for a line of a terminal.
func line(text string) string { return protocol.Printable(text, 2000) }

// Words that the node's own explanations use too.
var (
	called = api.Who.Called
	plural = api.Plural
)

// introduced is called, with what a key that the operator has not named calls itself.
// That is quoted, and beside the key, since anybody can claim any name.
func introduced(who api.Who, callsItself string) string {
	if who.Name != "" || callsItself == "" {
		return called(who)
	}
	return called(who) + " " + strconv.Quote(callsItself)
}

// signed words a standing with at least two digits that count, however small it is.
func signed(standing float64) string {
	switch size := math.Abs(standing); {
	case size == 0:
		return "0"
	case size < 1e-7:
		return fmt.Sprintf("%+.1e", standing)
	default:
		return fmt.Sprintf("%+.*f", max(3, 1-int(math.Floor(math.Log10(size)))), standing)
	}
}

// A sheet is labels, each with its values beside it.
type sheet [][]string

func (s *sheet) add(label string, values ...string) {
	for _, value := range values {
		*s, label = append(*s, []string{label, value}), ""
	}
}

func (s sheet) print() { printTable(os.Stdout, s) }

// printTable lines up columns by the width that their text takes on a terminal.
func printTable(w io.Writer, rows [][]string) {
	widths := make([]int, len(rows[0]))
	for _, row := range rows {
		for i, cell := range row {
			row[i] = line(cell)
			widths[i] = max(widths[i], uniseg.StringWidth(row[i]))
		}
	}
	var text strings.Builder
	for _, row := range rows {
		var cells []string
		for i, cell := range row {
			cells = append(cells, cell+strings.Repeat(" ", widths[i]-uniseg.StringWidth(cell)))
		}
		text.WriteString(strings.TrimRight(strings.Join(cells, "  "), " ") + "\n")
	}
	io.WriteString(w, text.String())
}
