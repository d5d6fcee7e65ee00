package protocol

import (
	"bytes"
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/go-json-experiment/json/jsontext"
)

func nest(depth int) string { return strings.Repeat("[", depth) + strings.Repeat("]", depth) }

func TestDepthLimit(t *testing.T) {
	for raw, want := range map[string]error{
		nest(MaxDepth):                             nil,
		nest(MaxDepth + 1):                         TooLarge,
		nest(1 << 20):                              TooLarge,
		`"` + nest(999) + `"`:                      nil,
		"[" + strings.Repeat("[],", 999) + "{}]":   nil,
		`{"a":0,"a":0,"b":` + nest(MaxDepth) + `}`: TooLarge,
	} {
		_, err := Canonical([]byte(raw))
		for _, err := range []error{err, Decode([]byte(raw), new(any), jsontext.AllowDuplicateNames(true))} {
			if !errors.Is(err, want) {
				t.Errorf("%.20s of %d bytes: got %v, want %v", raw, len(raw), err, want)
			}
		}
	}
	if _, err := Open([]byte(`{"a":`+nest(MaxDepth)+`}`), new(note)); !errors.Is(err, TooLarge) {
		t.Errorf("Open returned %v", err)
	}
}

func TestDecodeNamesTheFaultBriefly(t *testing.T) {
	long := strings.Repeat(`\u001b`, 1e4)
	for raw, says := range map[string]string{
		`{"n":"1"}`:                           `member "/n" has the wrong JSON type`,
		`[]`:                                  "the value has the wrong JSON type",
		`{"n":9223372036854775808}`:           `member "/n" is invalid`,
		`{"key":"x"}`:                         "not an Ed25519 key",
		"{\"x\":\"\xff\"}":                    "UTF-8",
		`{} {}`:                               "invalid JSON",
		`{"` + long + `":0,"` + long + `":0}`: "duplicate",
	} {
		err := Decode([]byte(raw), new(struct {
			N   int64 `json:"n"`
			Key Key   `json:"key"`
		}))
		if !errors.Is(err, Malformed) || !strings.Contains(err.Error(), says) || len(err.Error()) > 500 || strings.ContainsFunc(err.Error(), IsControl) {
			t.Errorf("%.30q: got %.600q, want it to say %q", raw, err, says)
		}
	}
}

func TestDecodeKeepsLargeIntegers(t *testing.T) {
	var n int64
	if err := Decode([]byte("9007199254740993"), &n); err != nil || n != MaxInteger+2 {
		t.Errorf("got %d, %v", n, err)
	}
}

// Thirty times the size takes thirty times as long if the work is linear, and
// nine hundred times if it is quadratic. The best of a few runs ignores a busy machine.
func TestTimeIsLinearInSize(t *testing.T) {
	for name, members := range map[string]func(n int) string{
		"members in falling order": func(n int) string {
			var all []string
			for i := range n {
				all = append(all, fmt.Sprintf(`"%09d":0`, n-i))
			}
			return strings.Join(all, ",")
		},
		"one long number": func(n int) string { return `"n":0.` + strings.Repeat("123456789", n) },
		"deep and unsorted": func(n int) string {
			return strings.Repeat(`"b":{`, 100) + `"c":"` + strings.Repeat("123456789", n) + `"` + strings.Repeat(`},"a":0`, 100)
		},
	} {
		small, large := signByHand(t, members(1000)), signByHand(t, members(30_000))
		cost := func(raw []byte) time.Duration {
			start := time.Now()
			if _, err := Open(raw, new(note)); err != nil {
				t.Fatal(err)
			}
			return time.Since(start)
		}
		linear := false
		for try := 0; try < 10 && !linear; try++ {
			linear = cost(large) < 150*max(cost(small), 100*time.Microsecond)
		}
		if !linear {
			t.Errorf("%s: %v, but %v at thirty times the size", name, cost(small), cost(large))
		}
	}
}

func FuzzCanonical(f *testing.F) {
	f.Add([]byte(`{"b":[1e21,-0,"\ud83d\ude00"],"a":{"":null}}`))
	f.Add([]byte(nest(MaxDepth)))
	f.Fuzz(func(t *testing.T, raw []byte) {
		before := bytes.Clone(raw)
		once, err := Canonical(raw)
		if decodeErr := Decode(raw, new(jsontext.Value)); (err == nil) != (decodeErr == nil) || !bytes.Equal(raw, before) {
			t.Fatalf("%q became %q; Canonical says %v, and Decode %v", before, raw, err, decodeErr)
		}
		if twice, _ := Canonical(once); !bytes.Equal(once, twice) {
			t.Fatalf("%s became %s", once, twice)
		}
	})
}
