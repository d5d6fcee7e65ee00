package main

import (
	"bufio"
	"cmp"
	"encoding/csv"
	"fmt"
	"io"
	"os"
	"strings"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
	"github.com/spf13/cobra"

	"github.com/souk/souk/internal/api"
	"github.com/souk/souk/internal/config"
	"github.com/souk/souk/internal/front/control"
	"github.com/souk/souk/protocol/ahp"
	"github.com/souk/souk/store"
)

func (c *cli) ledger() *cobra.Command {
	var request api.LedgerRequest
	var since string
	var asCSV, movements bool
	command := &cobra.Command{
		Use:     "ledger [--entries] [--since D] [--with KEY] [--csv]",
		Short:   "List the calls that this node made and served, oldest first",
		Example: "  souk ledger --since 7d --with alice\n  souk ledger --entries --csv > money.csv",
		Args:    takes(0, 0),
	}
	command.Flags().StringVar(&since, "since", "", "only calls within this `duration`, such as 2h or 7d, or from a date such as 2027-01-31")
	command.Flags().StringVar(&request.With, "with", "", "only calls to or from this `key`")
	command.Flags().BoolVar(&movements, "entries", false, "list every movement of money, in place of the calls")
	command.Flags().BoolVar(&asCSV, "csv", false, "print CSV")
	command.RegisterFlagCompletionFunc("with", c.completeKeys)

	command.RunE = func(*cobra.Command, []string) (err error) {
		if asCSV && c.json {
			return misusef("choose one of --csv and --json")
		}
		if request.Since, err = parseSince(since); err != nil {
			return err
		}
		op, print, printCSV, header, nothing := api.Ledger, printEntry, printEntryCSV, csvHeader, "No calls."
		if movements {
			op, print, printCSV, header, nothing = api.Entries, printMovement, printMovementCSV, movementsHeader, "No money has moved."
		}
		lines, feed := io.Pipe()
		defer lines.Close()
		go func() {
			_, err := control.Stream(command.Context(), c.dir, op, request, nil, feed)
			feed.CloseWithError(err)
		}()

		out := bufio.NewWriterSize(os.Stdout, 64<<10)
		defer func() { err = cmp.Or(err, out.Flush()) }()
		if asCSV {
			print = printCSV
		} else if c.json {
			print = printEntryJSON
		}
		if !isTerminal(os.Stdout) {
			c.progress.say("reading the ledger")
		}
		rows := 0
		for entries := bufio.NewReaderSize(lines, 256<<10); ; rows++ {
			raw, err := entries.ReadSlice('\n')
			if err == io.EOF {
				break
			}
			if err == nil && asCSV && rows == 0 {
				_, err = out.WriteString(header)
			}
			if err == nil {
				err = print(out, raw, rows == 0)
			}
			if err != nil {
				return err
			}
		}
		switch {
		case c.json && rows == 0:
			out.WriteString("[]\n")
		case c.json:
			out.WriteString("\n]\n")
		case asCSV && rows == 0:
			out.WriteString(header)
		case rows == 0:
			c.note("%s", nothing)
		}
		return nil
	}
	return command
}

func parseSince(text string) (time.Time, error) {
	if text == "" {
		return time.Time{}, nil
	}
	for _, layout := range []string{time.DateOnly, time.RFC3339} {
		if date, err := time.ParseInLocation(layout, text, time.Local); err == nil {
			return date, nil
		}
	}
	ago, err := config.ParseDuration(text)
	if err != nil {
		return time.Time{}, misusef("%w, or a date such as 2027-01-31", err)
	}
	return time.Now().Add(-ago), nil
}

// ledgerLine is what the ledger's table and CSV show of an api.Entry.
type ledgerLine struct {
	Receipt ahp.ReceiptBody `json:"receipt"`
	Role    store.Role      `json:"role"`
	Agent   string          `json:"agent"`
	Time    time.Time       `json:"time"`
	With    api.Who         `json:"with"`
}

func (l *ledgerLine) outcome() string { return cmp.Or(string(l.Receipt.Error), "ok") }

// with names the other party, or gives its whole key.
func (l *ledgerLine) with(whole bool) string {
	if l.With.Key.IsZero() {
		return "anonymous"
	} else if whole {
		return l.With.Key.String()
	}
	return called(l.With)
}

func printEntry(w io.Writer, raw []byte, first bool) error {
	const columns = "%-19s  %-6s  %-20s  %-18s  %-14s  %6s  %s\n"
	var l ledgerLine
	if err := json.Unmarshal(raw, &l); err != nil {
		return err
	}
	if first {
		fmt.Fprintf(w, columns, "TIME", "CALL", "TOOL", "WITH", "OUTCOME", "SAT", "RECEIPT")
	}
	did := map[store.Role]string{store.Consumer: "made", store.Provider: "served"}[l.Role]
	end := string(l.Receipt.ID)
	if l.Agent != "" {
		end += "  by " + l.Agent
	}
	_, err := fmt.Fprintf(w, columns, l.Time.Local().Format(time.DateTime), did, line(ahp.ToolName(l.Receipt.Tool)),
		l.with(false), line(l.outcome()), l.Receipt.Charge(), end)
	return err
}

func printEntryJSON(w io.Writer, raw []byte, first bool) error {
	text, err := encodeJSON(jsontext.Value(raw), "  ")
	if err != nil {
		return err
	}
	before := ",\n  "
	if first {
		before = "[\n  "
	}
	_, err = fmt.Fprintf(w, "%s%s", before, text)
	return err
}

const csvHeader = "time,role,agent,tool,with,name,outcome,amount_sat,bytes_in,bytes_out,receipt,settlement,tokens_in,tokens_out\n"

func printEntryCSV(w io.Writer, raw []byte, _ bool) error {
	var l ledgerLine
	if err := json.Unmarshal(raw, &l); err != nil {
		return err
	}
	r := &l.Receipt
	used := map[string][2]string{r.Usage.Unit: {fmt.Sprint(r.Usage.In), fmt.Sprint(r.Usage.Out)}}
	bytes, tokens := used[""], used["tokens"]
	return csv.NewWriter(w).WriteAll([][]string{{
		l.Time.UTC().Format(time.RFC3339), string(l.Role), cell(l.Agent), cell(ahp.ToolName(r.Tool)), l.with(true), cell(l.With.Name),
		cell(l.outcome()), r.Charge().String(), bytes[0], bytes[1], cell(string(r.ID)), cell(string(r.Settlement)), tokens[0], tokens[1],
	}})
}

// cell keeps a spreadsheet from running someone's text as a formula.
func cell(text string) string {
	if text = line(text); text != "" && strings.ContainsAny(text[:1], "=+-@") {
		return "'" + text
	}
	return text
}
