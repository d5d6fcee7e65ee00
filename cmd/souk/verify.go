package main

import (
	"bytes"
	"fmt"
	"os"
	"strings"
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
			name := args[0]
			if name == "-" {
				name = "standard input"
				text, err = textfile.ReadFrom(os.Stdin, name, maxVerified)
			} else {
				text, err = textfile.Read(name, maxVerified)
			}
			if err == nil {
				err = textfile.CheckJSON(name, text)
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
	typ, err := verifyObject(object)
	if v.Count > 0 && typ != v.Type && err == nil {
		typ = "object"
	}
	if v.Type = typ; err != nil {
		return err
	}
	v.Count++
	return nil
}

// verifyObject is ahp.Verify, and also takes what `call --json` prints: a result,
// which is held against its receipt, or a problem with the failed call's papers.
func verifyObject(object jsontext.Value) (typ string, _ error) {
	var printed struct {
		Type string `json:"type"`
		callOutput
	}
	// A signed object may have members of these names, with other meanings.
	unfit := protocol.Decode(object, &printed)
	hasResult := printed.Result != nil || printed.ResultBase64 != nil
	if strings.HasPrefix(printed.Type, "ahp-") || unfit == nil && !hasResult && (printed.Type == "" || printed.Receipt == nil) {
		return ahp.Verify(object, time.Now())
	} else if unfit != nil {
		return "", unfit
	}
	receipt, _, err := ahp.OpenPapers(printed.Receipt, printed.Settlement)
	if err == nil && (printed.Result != nil && protocol.HashOf([]byte(*printed.Result)) != receipt.ResponseHash ||
		printed.ResultBase64 != nil && protocol.HashOf(printed.ResultBase64) != receipt.ResponseHash) {
		err = protocol.Mismatch.Errorf("the result is not the one that the receipt is for")
	}
	return "ahp-receipt", err
}
