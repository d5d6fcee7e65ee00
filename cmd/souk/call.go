package main

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"sync/atomic"
	"unicode/utf8"

	"github.com/go-json-experiment/json"
	"github.com/spf13/cobra"

	"github.com/souk/souk/internal/api"
	"github.com/souk/souk/internal/front/control"
	"github.com/souk/souk/protocol"
	"github.com/souk/souk/protocol/ahp"
	"github.com/souk/souk/protocol/tool"
)

// callOutput is what `call --json` prints, and `verify` reads back.
type callOutput struct {
	Result       *string `json:"result,omitzero"`
	ResultBase64 []byte  `json:"result_base64,omitzero"`
	api.Called
}

func (c *cli) call() *cobra.Command {
	command := &cobra.Command{
		Use:   "call TOOL [name=text]... [name:=json]... [--data TEXT|@FILE|-]",
		Short: "Call a tool and print its result",
		Long: `Call a tool, print its result, and keep its signed receipt in the ledger.

TOOL@KEY says whose tool. A bare name goes to a key that you trust, and then
stays with it; strangers are chosen only with --anyone. TOOL may also be the URL of
a tool on any AHP server.`,
		Example: `  souk call upper --data hello
  souk call weather@alice city=Lisbon days:=3
  souk call resize --data @photo.jpg --id photo-17 > small.jpg
  souk call upper --via wss://gateway.example.org --anyone --data hello
  souk call https://tools.example.org/tool/qr_code data=hello > code.png`,
		Args:              takes(1, -1),
		ValidArgsFunction: first(c.completeTools),
	}
	read := callFlags(command)
	command.RunE = func(_ *cobra.Command, args []string) error {
		request, body, err := read(args)
		if err != nil {
			return err
		}
		typed := body == os.Stdin && isTerminal(os.Stdin)
		var sent, received atomic.Int64
		sent.Store(int64(len(request.Data)))
		if request.BodySize > 0 {
			body = io.LimitReader(body, request.BodySize) // the file may be growing
		}
		if body != nil {
			body = io.TeeReader(body, counter{&sent})
		}
		if !typed {
			c.progress.show(func() string {
				return fmt.Sprintf("calling %s: %s sent, %s received", protocol.Printable(request.Tool, 30), size(sent.Load()), size(received.Load()))
			})
		}

		var whole wholeResult
		result, finish := c.resultWriter(&whole)
		answered, err := control.Stream(command.Context(), c.dir, api.Call, request, body, io.MultiWriter(counter{&received}, result))
		if finish(); answered == nil {
			return hintParams(err)
		}
		return c.finishCall(*answered, whole.Bytes(), err)
	}
	return command
}

// resultWriter returns where a result's bytes go, and what to call after the last.
func (c *cli) resultWriter(whole *wholeResult) (_ io.Writer, finish func()) {
	if c.json {
		return whole, func() {}
	} else if !isTerminal(os.Stdout) {
		return os.Stdout, func() {}
	}
	screen := &screenWriter{before: c.progress.stop}
	return screen, func() {
		if screen.finish() {
			c.note("The result holds bytes that are not text, shown as \uFFFD. Redirect it to a file to get them.")
		}
	}
}

// finishCall prints the end of a call that has a receipt, and may have failed.
func (c *cli) finishCall(answered api.Called, result []byte, failure error) error {
	var receipt ahp.ReceiptBody
	if err := json.Unmarshal(answered.Receipt, &receipt); err != nil {
		return err
	}
	if !answered.Unlinked {
		if err := cite(receipt.ID); err != nil {
			return err
		}
	}
	if failure != nil {
		problem := protocol.ProblemOf(failure).WithHint("the call has a receipt, %s, and can be rated", receipt.ID)
		if cost := receipt.Charge(); cost > 0 {
			problem.Hint += fmt.Sprintf("; it cost %v sat", cost)
		}
		if !c.json {
			return problem
		}
		c.progress.stop()
		printJSON(struct {
			failed
			api.Papers
		}{failed(*problem), answered.Papers})
		return errReported
	}
	output := callOutput{Called: answered, ResultBase64: result}
	if utf8.Valid(result) {
		output.Result, output.ResultBase64 = new(string(result)), nil
	}
	return c.show(output, func() {
		if isTerminal(os.Stderr) {
			c.note("%s", receiptNote(&receipt))
		}
	})
}

// receiptNote names a call's receipt, and its cost if it had one.
func receiptNote(receipt *ahp.ReceiptBody) string {
	note := fmt.Sprintf("receipt %s from %s", receipt.ID, receipt.Provider.Short())
	if cost := receipt.Charge(); cost > 0 {
		note += fmt.Sprintf(", for %v sat", cost)
	}
	return note
}

// failed is a problem's members without its methods, to print with others.
type failed protocol.Problem

// cite names a receipt as an input, when `souk call` is itself run by a shared command.
func cite(id ahp.ReceiptID) error {
	path := os.Getenv("SOUK_INPUTS")
	if path == "" {
		return nil
	}
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_APPEND, 0)
	if errors.Is(err, os.ErrNotExist) {
		return nil // the call that it belonged to has ended
	} else if err != nil {
		return fmt.Errorf("cite the receipt: %w", err)
	}
	_, err = fmt.Fprintln(file, id)
	return errors.Join(err, file.Close())
}

func hintParams(err error) error {
	if problem := protocol.ProblemOf(err); problem.Kind() == protocol.InvalidParams && problem.Hint == "" {
		return problem.WithHint("name=text gives a string, and name:=json any other value; `souk find TOOL --json` shows the schema")
	}
	return err
}

// A wholeResult holds a result for --json.
type wholeResult struct{ held bytes.Buffer }

func (w *wholeResult) Bytes() []byte { return w.held.Bytes() }

func (w *wholeResult) Write(p []byte) (int, error) {
	if w.held.Len()+len(p) > tool.MaxBuffered {
		return 0, protocol.TooLarge.Errorf("--json takes a result of up to %d MiB", tool.MaxBuffered>>20).
			WithHint("leave it out, and then `souk receipt last --json` prints the receipt")
	}
	return w.held.Write(p)
}

type counter struct{ total *atomic.Int64 }

func (c counter) Write(p []byte) (int, error) {
	c.total.Add(int64(len(p)))
	return len(p), nil
}

func size(bytes int64) string {
	switch {
	case bytes >= 1e6:
		return fmt.Sprintf("%.1f MB", float64(bytes)/1e6)
	case bytes >= 1e3:
		return fmt.Sprintf("%.1f kB", float64(bytes)/1e3)
	}
	return fmt.Sprintf("%d B", bytes)
}
