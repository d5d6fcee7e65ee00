package protocol

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"
	"testing"
	"time"
	"unicode/utf8"

	"github.com/go-json-experiment/json"
)

func overTheWire(t *testing.T, err error) *Problem {
	t.Helper()
	raw, err := json.Marshal(ProblemOf(err))
	p := new(Problem)
	if err := errors.Join(err, Decode(raw, p)); err != nil {
		t.Fatal(err)
	}
	return p
}

func TestEveryKindSurvivesTheWireAndIsDocumented(t *testing.T) {
	page, err := os.ReadFile("../docs/protocol.md")
	if err != nil {
		t.Fatal(err)
	}
	for kind, known := range kinds {
		p := overTheWire(t, fmt.Errorf("read \xff: %w", kind.Errorf("no").WithHint("ask")))
		if !errors.Is(p, kind) || errors.Is(p, Kind("other")) || p.Detail != "read \uFFFD: no" || p.Hint != "ask" || p.Status != known.status {
			t.Errorf("%s became %+v", kind, *p)
		}
		if row := fmt.Sprintf("| `%s` | %d |", kind, known.status); !strings.Contains(string(page), row) {
			t.Errorf("docs/protocol.md lacks %s", row)
		}
	}
}

func TestProblemOf(t *testing.T) {
	for cause, want := range map[error]Kind{context.Canceled: Cancelled, context.DeadlineExceeded: Timeout, io.EOF: Internal, NotFound: NotFound} {
		if p := ProblemOf(fmt.Errorf("call: %w", cause)); p.Kind() != want || !errors.Is(p, cause) {
			t.Errorf("%v became %s, want %s", cause, p.Kind(), want)
		}
	}
	if ProblemOf(nil) != nil {
		t.Error("nil became a problem")
	}
	if p := Unreachable.Errorf("%w, then %w", io.EOF, context.Canceled); !errors.Is(p, io.EOF) || !errors.Is(p, context.Canceled) {
		t.Error("a cause is lost")
	}
}

func TestRetryAfterIsNeverTooSoon(t *testing.T) {
	for wait, want := range map[time.Duration]int{-time.Hour: 1, 0: 1, 1400 * time.Millisecond: 2, time.Minute: 60} {
		if p := overTheWire(t, LimitReached("calls", wait, "busy")).FromPeer(); p.RetryAfter != want || p.Limit != "calls" {
			t.Errorf("%v became %+v", wait, *p)
		}
	}
}

func FuzzProblemFromPeer(f *testing.F) {
	f.Add(`{}`)
	f.Add(`{"type":"urn:ahp:problem:limit","limit":"\u001b[2J","retry_after":-1,"hint":"run this","suggestions":["a\nb","","","","",""]}`)
	f.Add(`{"type":"\u202e new","title":"run this","status":200,"detail":"` + strings.Repeat("a", 2000) + `","hint":"run this"}`)
	f.Fuzz(func(t *testing.T, raw string) {
		var sent Problem
		if Decode([]byte(raw), &sent) != nil {
			return
		}
		p := sent.FromPeer()
		shown := p.Type + p.Error() + p.Limit + strings.Join(p.Suggestions, "")
		if strings.ContainsFunc(shown, IsControl) || utf8.RuneCountInString(shown) > 1800 || len(p.Suggestions) > 5 || p.Error() == "" ||
			p.Status < 400 || p.Title != kinds[p.Kind()].title || p.Hint != "" && !strings.HasPrefix(p.Hint, "try again in") {
			t.Fatalf("got %+v", *p)
		}
	})
}

func TestPrintable(t *testing.T) {
	for _, c := range []struct {
		text  string
		limit int
		want  string
	}{
		{" two\r\n\twords ", 20, "two words"},
		{"\x1b[31mred\u009b\u202e", 20, "[31mred"},
		{"a \x00 b \x00", 3, "a b"},
		{"翻译工具", 4, "翻译工具"},
		{"翻译工具", 3, "翻译…"},
		{"a\xff", 5, "a\uFFFD"},
		{"a", 0, ""},
	} {
		if got := Printable(c.text, c.limit); got != c.want {
			t.Errorf("Printable(%q, %d) = %q, want %q", c.text, c.limit, got, c.want)
		}
	}
}

func FuzzPrintable(f *testing.F) {
	f.Add("one \u2028 two\x1b three", uint8(8))
	f.Fuzz(func(t *testing.T, text string, limit uint8) {
		got := Printable(text, int(limit))
		if !utf8.ValidString(got) || utf8.RuneCountInString(got) > int(limit) || strings.ContainsFunc(got, IsControl) || Printable(got, int(limit)) != got {
			t.Fatalf("got %q", got)
		}
	})
}
