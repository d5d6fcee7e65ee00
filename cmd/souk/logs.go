package main

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"
	"time"

	"github.com/go-json-experiment/json/jsontext"
	"github.com/spf13/cobra"

	"github.com/souk/souk/internal/daemon"
	"github.com/souk/souk/node/work"
	"github.com/souk/souk/protocol"
)

func (c *cli) logs() *cobra.Command {
	var follow bool
	var count uint
	command := &cobra.Command{
		Use:   "logs [--follow] [--lines N]",
		Short: "Show the node's log, with what failed tools wrote to standard error",
		Args:  takes(0, 0),
	}
	command.Flags().BoolVarP(&follow, "follow", "f", false, "go on showing new lines")
	command.Flags().UintVarP(&count, "lines", "n", 100, "show the last `N` lines, or all with 0")
	command.RunE = func(*cobra.Command, []string) error {
		log := logTail{path: daemon.LogPath(c.dir)}
		lines, err := log.next()
		if errors.Is(err, fs.ErrNotExist) {
			return protocol.NotFound.Errorf("the node in %s has logged nothing", c.dir).WithHint("start it: souk up --detach")
		}
		if total := uint(len(lines)); 0 < count && count < total {
			lines = lines[total-count:]
		}
		for ; err == nil || errors.Is(err, fs.ErrNotExist); lines, err = log.next() {
			if err := c.printLog(lines); err != nil || !follow || !work.Pause(command.Context(), 200*time.Millisecond) {
				return err
			}
		}
		return err
	}
	return command
}

// A logTail reads a log as it grows and is rotated.
type logTail struct {
	path string
	file fs.FileInfo
	read int
}

// next returns the lines that are new, but for any that a full disk cut short. A log file is at most 10 MB.
func (t *logTail) next() ([][]byte, error) {
	info, err := os.Stat(t.path)
	if err != nil {
		return nil, err
	}
	if t.file == nil || !os.SameFile(info, t.file) {
		t.file, t.read = info, 0
	}
	if info.Size() == int64(t.read) {
		return nil, nil
	}
	text, err := os.ReadFile(t.path)
	text = text[min(t.read, len(text)):]
	text = text[:bytes.LastIndexByte(text, '\n')+1]
	t.read += len(text)
	return slices.DeleteFunc(slices.Collect(bytes.Lines(text)), func(line []byte) bool {
		return !jsontext.Value(line).IsValid(jsontext.AllowDuplicateNames(true))
	}), err
}

// printLog prints lines of JSON as JSON with --json, and otherwise as text.
func (c *cli) printLog(lines [][]byte) error {
	out := bufio.NewWriter(os.Stdout)
	for _, raw := range lines {
		if c.json {
			out.Write(escapeControls(raw))
			continue
		}
		var text string
		members := jsontext.NewDecoder(bytes.NewBuffer(raw), jsontext.AllowDuplicateNames(true))
		for members.ReadToken(); members.PeekKind() == '"'; {
			token, _ := members.ReadToken()
			name := token.String()
			value, err := members.ReadValue()
			if err != nil {
				break
			}
			plain, _ := jsontext.AppendUnquote(nil, value)
			switch name {
			case "time":
				at, _ := time.Parse(time.RFC3339, string(plain))
				text += at.Local().Format(time.DateTime)
			case "level", "msg":
				text += " " + string(plain)
			default:
				text += fmt.Sprintf(" %s=%s", name, value)
			}
		}
		fmt.Fprintln(out, protocol.Printable(text, 64<<10))
	}
	return out.Flush()
}
