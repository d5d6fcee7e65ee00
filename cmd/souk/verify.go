package main

import (
	"bytes"
	"cmp"
	"fmt"
	"os"
	"time"

	"github.com/go-json-experiment/json/jsontext"
	"github.com/spf13/cobra"

	"github.com/souk/souk/internal/textfile"
	"github.com/souk/souk/protocol"
	"github.com/souk/souk/protocol/ahp"
)

// maxVerified is the size of the largest file that verify reads.
const maxVerified = 512 << 20

type verdict struct {
	OK      bool              `json:"ok"`
	Type    string            `json:"type"`
	Problem *protocol.Problem `json:"problem"`
	Count   int               `json:"count"` // of the objects that passed
}

func (c *cli) verify() *cobra.Command {
	return &cobra.Command{
		Use:   "verify FILE|-",
		Short: "Check a signed object, with no node",
		Long: `Check a receipt, settlement, rating, manifest, envelope, binding or revocation,
or a list of them. What call, ledger, receipt and rate print with --json will do.`,
		Args: takes(1, 1),
		RunE: func(_ *cobra.Command, args []string) (err error) {
			var text []byte
			if args[0] == "-" {
				text, err = textfile.ReadFrom(os.Stdin, "standard input", maxVerified)
			} else {
				text, err = textfile.Read(args[0], maxVerified)
			}
			var v verdict
			if err == nil {
				c.progress.say("verifying")
				err = v.check(text)
			}
			if v.OK, v.Problem = err == nil, protocol.ProblemOf(err); !v.OK && !c.json {
				return err
			}
			err = c.show(v, func() { fmt.Printf("ok: %s\n", plural(v.Count, "valid "+v.Type)) })
			if err == nil && !v.OK {
				return errReported
			}
			return err
		},
	}
}

// check verifies one object, or each of a list.
func (v *verdict) check(text []byte) error {
	if text = bytes.TrimSpace(text); !bytes.HasPrefix(text, []byte("[")) {
		return v.checkOne(text)
	}
	var list []jsontext.Value
	if err := protocol.Decode(text, &list); err != nil {
		return err
	}
	if len(list) == 0 {
		return protocol.Malformed.Errorf("the list is empty, so there is nothing to verify")
	}
	for i, item := range list {
		if err := v.checkOne(item); err != nil {
			return fmt.Errorf("item %d: %w", i+1, err)
		}
	}
	return nil
}

func (v *verdict) checkOne(object jsontext.Value) error {
	// Size limits are on objects as they are sent, not as an editor indents them.
	object.Compact() // if it is not JSON, Verify says why
	typ, err := ahp.Verify(object, time.Now())
	if v.Count > 0 && typ != v.Type && err == nil {
		typ = "object"
	}
	if v.Type = typ; err != nil {
		return err
	}
	if err := checkResult(object); err != nil {
		return err
	}
	v.Count++
	return nil
}

// checkResult holds the result that `call --json` printed against its receipt.
// Any other object has none, and passes.
func checkResult(object jsontext.Value) error {
	var members map[string]jsontext.Value
	if err := protocol.Decode(object, &members); err != nil || members["type"] != nil || members["receipt"] == nil {
		return err
	}
	var printed callOutput
	var receipt ahp.ReceiptBody
	if err := cmp.Or(protocol.Decode(object, &printed), protocol.Decode(members["receipt"], &receipt)); err != nil {
		return err
	}
	if printed.Result != nil && protocol.HashOf([]byte(*printed.Result)) != receipt.ResponseHash ||
		printed.ResultBase64 != nil && protocol.HashOf(printed.ResultBase64) != receipt.ResponseHash {
		return protocol.Mismatch.Errorf("the result is not the one that the receipt is for")
	}
	return nil
}
