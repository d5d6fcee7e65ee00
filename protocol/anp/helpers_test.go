package anp

import (
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/souk/souk/internal/interop"
	"github.com/souk/souk/protocol"
)

var (
	signers  = map[Actor]*protocol.Signer{Vendor: protocol.NewSigner([32]byte{1}), Buyer: protocol.NewSigner([32]byte{2})}
	stranger = protocol.NewSigner([32]byte{3})
	now      = time.Date(2030, 1, 1, 9, 0, 0, 0, time.UTC)
)

const (
	fullMandate = `{"party":"Acme","agent":{"name":"Seller","declared_ai":true},"may_discuss":["price"],"may_disclose":["list prices"],
		"will_not_disclose":["costs"],"offer_authority":"bind_with_human_approval","human_contact":"sales@acme.example"}`
	fullOffer = `{"currency":"SAT","term_months":12,"expires_at":"2031-01-01T00:00:00Z","total_annual":0.3,"conditions":["Paid ahead"],"notes":"Firm",
		"line_items":[{"sku":"upper","description":"Capitals","quantity":3,"unit":"call","unit_price":0.1,"currency":"SAT","term_months":6}]}`
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func equal[T comparable](t testing.TB, got, want T) {
	t.Helper()
	if got != want {
		t.Errorf("got %v, want %v", got, want)
	}
}

func refused(t testing.TB, err error, kind protocol.Kind, words string) {
	t.Helper()
	if !errors.Is(err, kind) || !strings.Contains(err.Error(), words) {
		t.Errorf("got %v, want a problem %q that says %q", err, kind, words)
	}
}

func errorOf[T any](_ T, err error) error { return err }

// edit replaces text that must be there.
func edit(text, old, with string) jsontext.Value {
	if !strings.Contains(text, old) {
		panic("no " + old + " in " + text)
	}
	return jsontext.Value(strings.Replace(text, old, with, 1))
}

func published(t testing.TB, file string) []byte {
	raw, err := os.ReadFile(filepath.Join(os.Getenv("SOUK_VECTORS"), "anp", file))
	if err != nil {
		interop.Lacking(t, "anp/"+file, "set SOUK_VECTORS to a folder that has the schemas and test vectors of ANP")
	}
	return raw
}

// A talk is a session in the making.
type talk struct {
	Chain
	events []Event
}

func blankTalk(session string) *talk {
	return &talk{Chain: Chain{Session: session, Vendor: signers[Vendor].Key(), Buyer: signers[Buyer].Key()}}
}

func opening(side Actor, authority Authority) Opening {
	mandate := must(ParseMandate([]byte(fullMandate)))
	mandate.OfferAuthority = authority
	return Opening{Protocol, Identity{"1", "Agent", Fingerprint(signers[side].Key())}, *mandate}
}

func newTalk(vendor, buyer Authority) *talk {
	return blankTalk("one").add(Vendor, KindOpen, opening(Vendor, vendor)).add(Buyer, KindEnvelope, opening(Buyer, buyer).Mandate)
}

// haggled has two messages and then the vendor's offer, as event 5.
func haggled() *talk {
	return newTalk(ProposeOnly, BindWithHumanApproval).add(Buyer, KindMessage, Message{Body: "How much?"}).
		add(Buyer, KindMessage, Message{"Also", "How soon?"}).add(Vendor, KindOffer, jsontext.Value(fullOffer))
}

func (s *talk) add(side Actor, kind Kind, payload any) *talk {
	s.events = append(s.events, must(s.Append(side, must(NewDraft(signers[side], kind, payload)), now)))
	return s
}

// log returns the document as a reader of its JSON has it.
func (s *talk) log() *Log {
	return must(ParseLog(must(json.Marshal(s.Log(false, s.events), jsontext.Multiline(true)))))
}

func (s *talk) pins(sides ...Actor) (e Evidence) {
	for _, side := range sides {
		e.Checkpoints = append(e.Checkpoints, must(s.Checkpoint(signers[side])).Bytes())
	}
	return e
}

// rechain does what a host can with no key: it chains signed events anew.
func (s *talk) rechain(session string, order ...int) *talk {
	other := blankTalk(session)
	for _, seq := range order {
		e := s.events[seq-1]
		e.Seq, e.PrevHash = other.Seq+1, other.Head
		e.EventHash = e.Hash(session)
		other.advance(&e)
		other.events = append(other.events, e)
	}
	return other
}
