package tool

import (
	"bytes"
	"context"
	"errors"
	"io"
	"strings"
	"testing"
	"testing/iotest"
	"unicode"

	"github.com/souk/souk/protocol"
)

func TestCheckName(t *testing.T) {
	for _, name := range []string{"a", "7z", "Doc Processing", "files.read", "qwen2.5:32b", "c++/fmt", "翻译", "हिन्दी", strings.Repeat("a", MaxName)} {
		if err := CheckName(name); err != nil {
			t.Error(err)
		}
	}
	for _, name := range []string{"", "-rf", " a", "../a", "\u0301a", "a@b", "a?b", "a\n", "a\u202e", "a\xff", strings.Repeat("a", MaxName+1)} {
		if err := CheckName(name); !errors.Is(err, protocol.Malformed) {
			t.Errorf("%q: got %v", name, err)
		}
	}
}

func TestEveryLetterFoldsAsItsOtherCasesDo(t *testing.T) {
	for _, letters := range unicode.CaseRanges {
		for r := rune(letters.Lo); r <= rune(letters.Hi); r++ {
			if one, other := Fold(string(r)), Fold(string(unicode.SimpleFold(r))); one != other || Fold(one) != one {
				t.Errorf("%U folds to %+q, and its other case to %+q", r, one, other)
			}
		}
	}
}

func FuzzName(f *testing.F) {
	for _, name := range []string{"Doc _Processing", "Straße", "ｆｕｌｌ－ｗｉｄｔｈ", "ǰ\u0323", "ᾼ\u0301"} {
		f.Add(name)
	}
	f.Fuzz(func(t *testing.T, name string) {
		if CheckName(name) != nil {
			return
		}
		if folded := Fold(name); folded == "" || Fold(folded) != folded || strings.ContainsFunc(name, protocol.IsControl) {
			t.Fatalf("%+q folds to %+q, and that to %+q", name, folded, Fold(folded))
		}
	})
}

type result struct {
	Writer
	bytes bytes.Buffer
}

func (r *result) Write(p []byte) (int, error) { return r.bytes.Write(p) }

type endless struct{}

func (endless) Read(p []byte) (int, error) { return len(p), nil }

func TestFunc(t *testing.T) {
	upper := Func(func(_ context.Context, body []byte) ([]byte, error) {
		if len(body) == 0 {
			return []byte("partial"), ErrDown
		}
		return bytes.ToUpper(body), nil
	})
	serve := func(body io.Reader) (string, error) {
		w := new(result)
		err := upper.ServeTool(t.Context(), w, &Request{Body: body})
		return w.bytes.String(), err
	}
	if got, err := serve(strings.NewReader("hello")); got != "HELLO" || err != nil {
		t.Errorf("got %q, %v", got, err)
	}
	if got, err := serve(strings.NewReader("")); got != "" || err != ErrDown {
		t.Errorf("a failure gave %q, %v", got, err)
	}
	if got, err := serve(io.MultiReader(strings.NewReader("half"), iotest.ErrReader(io.ErrUnexpectedEOF))); got != "" || err != io.ErrUnexpectedEOF {
		t.Errorf("half a body gave %q, %v", got, err)
	}
	if _, err := serve(endless{}); !errors.As(err, new(*Error)) {
		t.Errorf("an endless body gave %v", err)
	}
}

func TestDecode(t *testing.T) {
	var params struct {
		N int64 `json:"n"`
	}
	if err := (&Request{Params: []byte(`{"n":9007199254740993}`)}).Decode(&params); err != nil || params.N != 9007199254740993 {
		t.Errorf("got %d, %v", params.N, err)
	}
	if err := (&Request{Params: []byte(`{"n":"one"}`)}).Decode(&params); !errors.As(err, new(*Error)) || !strings.Contains(err.Error(), "/n") {
		t.Errorf("got %v, want an error for the caller that names the member", err)
	}
}
