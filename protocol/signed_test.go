package protocol

import (
	"bytes"
	"crypto/ed25519"
	"errors"
	"flag"
	"fmt"
	"strings"
	"testing"

	"pgregory.net/rapid"
)

func TestMain(m *testing.M) {
	flag.Set("rapid.seed", "1")
	m.Run()
}

var author = NewSigner([32]byte{1})

type note struct {
	From Key    `json:"from"`
	Text string `json:"text"`
}

func (*note) Format() Format { return Format{Type: "note", MaxSize: 1 << 20} }
func (n *note) Author() Key  { return n.From }
func (n *note) Check() error {
	if n.Text == "forbidden" {
		return errors.New("not that")
	}
	return nil
}

// signByHand signs a note with further members, as a later version might.
func signByHand(t testing.TB, members string) []byte {
	object := fmt.Sprintf(`{"v":1,"type":"note","from":"%s",%s}`, author.Key(), members)
	canonical, err := Canonical([]byte(object))
	if err != nil {
		t.Fatal(err)
	}
	return fmt.Appendf(nil, `{ "sig": "%s", %s`, Base64.EncodeToString(author.SignBytes(canonical)), object[1:])
}

func TestWhatIsSignedOpens(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		signer := NewSigner([32]byte(rapid.SliceOfN(rapid.Byte(), 32, 32).Draw(t, "seed")))
		sent := note{signer.Key(), rapid.String().Draw(t, "text")}
		signed, err := Sign(signer, &sent)
		if err != nil {
			t.Fatal(err)
		}
		var got note
		if _, err := Open(signed.Bytes(), &got); err != nil || got != sent {
			t.Fatalf("got %+v, %v", got, err)
		}
		seed := signer.Seed()
		if want := ed25519.Sign(ed25519.NewKeyFromSeed(seed[:]), signed.Bytes()); !bytes.Equal(signer.SignBytes(signed.Bytes()), want) {
			t.Fatal("the standard library signs otherwise")
		}
	})
}

func TestSignRefusesWhatOpenWould(t *testing.T) {
	for text, want := range map[string]Kind{"forbidden": Malformed, "\xff": Malformed, strings.Repeat("a", 1<<20): TooLarge} {
		if _, err := Sign(author, &note{author.Key(), text}); !errors.Is(err, want) {
			t.Errorf("%.10q: got %v, want %v", text, err, want)
		}
	}
	if _, err := Sign(author, &note{From: Key{1}}); err == nil {
		t.Error("it signed in another's name")
	}
}

func TestUnknownMembersAreSignedAndKept(t *testing.T) {
	raw := signByHand(t, `"text":"hi", "later":{"sig":"inner","n":[1.50]}`)
	signed, err := Open(raw, new(note))
	if err != nil || !bytes.Equal(signed.Bytes(), raw) {
		t.Fatalf("got %s, %v", signed.Bytes(), err)
	}
	for old, changed := range map[string]string{"inner": "other", "1.50": "1.51", `"later"`: `"more":0,"later"`, `"text":"hi",`: ""} {
		if _, err := Open(bytes.Replace(raw, []byte(old), []byte(changed), 1), new(note)); !errors.Is(err, BadSignature) {
			t.Errorf("with %s changed: %v", old, err)
		}
	}
}

// meaning returns the canonical form of raw, or "" if it does not open.
func meaning(t testing.TB, raw []byte) string {
	if _, err := Open(raw, new(note)); err != nil {
		if ProblemOf(err).Kind() == Internal {
			t.Fatalf("%q is refused with no kind: %v", raw, err)
		}
		return ""
	}
	canonical, err := Canonical(raw)
	if err != nil {
		t.Fatalf("%q opens, but is not JSON: %v", raw, err)
	}
	return string(canonical)
}

func TestAnyOneByteChangeIsRefusedOrMeansTheSame(t *testing.T) {
	raw := signByHand(t, `"text":"\u00e9","n":1e2`)
	want := meaning(t, raw)
	if want == "" {
		t.Fatal("the original does not open")
	}
	for i, old := range raw {
		variants := [][]byte{append(raw[:i:i], raw[i+1:]...)}
		for _, b := range append([]byte(" \n\x00\xff\"\\,=0A"), old^1, old^2, old^4, old^8, old^16, old^32, old^64) {
			variants = append(variants, append(append(raw[:i:i], b), raw[i+1:]...), append(append(raw[:i:i], b), raw[i:]...))
		}
		for _, changed := range variants {
			if got := meaning(t, changed); got != "" && got != want {
				t.Fatalf("%s opens", changed)
			}
		}
	}
}

func FuzzOpen(f *testing.F) {
	raw := signByHand(f, `"text":"hi","later":[{"sig":null}]`)
	want := meaning(f, raw)
	f.Add(raw)
	f.Fuzz(func(t *testing.T, raw []byte) {
		if got := meaning(t, raw); got != "" && got != want {
			t.Fatalf("%s opens", raw)
		}
	})
}

func TestPrintingASignerShowsOnlyItsKey(t *testing.T) {
	if got := fmt.Sprintf("%+v", author); got != "signer of "+author.Key().String() {
		t.Error(got)
	}
}
