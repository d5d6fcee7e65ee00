package main

import (
	"bytes"
	"cmp"
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/go-json-experiment/json/jsontext"
	"github.com/spf13/cobra"

	"github.com/souk/souk/internal/api/ratingfile"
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
	negotiationVerdict

	kinds  map[kind]int // how many of each
	beside []string     // files of checkpoints
}

func (c *cli) verify() *cobra.Command {
	var beside []string
	cmd := &cobra.Command{
		Use:   "verify FILE|-",
		Short: "Check a signed object or a negotiation's log, with no node",
		Long: `Check a receipt, settlement, rating, complaint, list of vouches, manifest, envelope,
binding, revocation or message, or a list of them. What call, ledger, receipt, rate, complain
and inbox print with --json will do, and so will an export of ratings.

Check any log of ANP/0.1, or its checkpoints and deal. With --checkpoint, a log that
was cut short, reordered or moved to another session fails too.`,
		Args: takes(1, 1),
		RunE: func(_ *cobra.Command, args []string) error {
			name, text, err := readToVerify(args[0])
			v := verdict{kinds: map[kind]int{}, beside: beside}
			if err == nil {
				c.progress.say("verifying")
				err = v.check(name, text)
			}
			if v.OK, v.Problem = err == nil, protocol.ProblemOf(err); !v.OK && !c.json {
				return err
			}
			err = c.show(v, func() {
				fmt.Printf("ok: %s\n", v.words())
				v.printFindings()
			})
			if err == nil && !v.OK {
				return errReported
			}
			return err
		},
	}
	cmd.Flags().StringArrayVar(&beside, "checkpoint", nil, "hold a negotiation's log to the checkpoints and deal in this `file` (repeatable)")
	return cmd
}

func readToVerify(path string) (name string, text []byte, err error) {
	if path == "-" {
		text, err = textfile.ReadFrom(os.Stdin, "standard input", maxVerified)
		return "standard input", text, err
	}
	text, err = textfile.Read(path, maxVerified)
	return path, text, err
}

// words says what passed.
func (v *verdict) words() string {
	var parts []string
	for _, kind := range slices.SortedFunc(maps.Keys(v.kinds), func(a, b kind) int { return cmp.Compare(a.noun+a.rest, b.noun+b.rest) }) {
		parts = append(parts, plural(v.kinds[kind], "valid "+kind.noun)+kind.rest)
	}
	return strings.Join(parts, ", ")
}

// A kind is what an object is called: a noun, and the words that follow it.
type kind struct{ noun, rest string }

// kindOf words an object that has been verified to be of this type.
func kindOf(typ string, object jsontext.Value) kind {
	var shape struct {
		Type      string         `json:"type"`
		Receipt   jsontext.Value `json:"receipt"`
		Withdrawn jsontext.Value `json:"withdrawn"`
	}
	protocol.Decode(object, &shape)
	switch {
	case typ == "souk-vouches":
		return kind{"list", " of vouches"}
	case typ == "souk-complaint" && shape.Withdrawn.Kind() == 't':
		return kind{"withdrawal", " of a complaint"}
	case typ == "souk-complaint":
		return kind{noun: "complaint"}
	case typ != "ahp-rating":
		return kind{noun: typ}
	case shape.Type != "":
		return kind{"rating", " with no proof of the call"}
	case shape.Receipt != nil:
		return kind{"rating", " anchored to a receipt"}
	}
	return kind{"rating", " anchored to a settlement"}
}

// check verifies one object, or each of a list or of an export.
func (v *verdict) check(name string, text []byte) error {
	if papers, ok := negotiationPapersOf(text); ok {
		return v.checkNegotiation(papers)
	}
	if err := textfile.CheckJSON(name, text); err != nil {
		if len(v.beside) == 0 && isMessageLines(text) {
			return v.checkLines(name, text)
		} else if len(v.beside) > 0 || !ratingfile.Begins(bytes.NewReader(text)) {
			return err
		}
		return v.checkExport(name, text)
	} else if len(v.beside) > 0 {
		return protocol.WrongType.Errorf("--checkpoint is for a negotiation's log, and %s is not one", name)
	}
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

func (v *verdict) checkExport(name string, text []byte) error {
	for record, err := range ratingfile.Read(bytes.NewReader(text)) {
		if err = cmp.Or(err, record.Fault); err == nil {
			err = v.checkOne(record.Text)
		}
		if err != nil {
			return fmt.Errorf("%s, line %d: %w", name, record.Line, err)
		}
	}
	return nil
}

func (v *verdict) checkOne(object jsontext.Value) error {
	// Size limits are on objects as they are sent, not as an editor indents them.
	object.Compact() // if it is not JSON, Verify says why
	typ, err := verifyObject(object)
	if err == nil {
		v.kinds[kindOf(typ, object)]++
	}
	if v.Count > 0 && typ != v.Type && err == nil {
		typ = "object"
	}
	if v.Type = typ; err != nil {
		return err
	}
	v.Count++
	return nil
}

// verifyObject is ahp.Verify, and also takes a message, or what `call --json` prints: a result,
// which is held against its receipt, or a problem with the failed call's papers.
func verifyObject(object jsontext.Value) (typ string, _ error) {
	if envelope := messageOf(object); envelope != nil {
		return verifyMessage(envelope)
	}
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
