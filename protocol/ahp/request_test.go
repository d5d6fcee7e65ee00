package ahp

import (
	"errors"
	"net/url"
	"strings"
	"testing"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
	"pgregory.net/rapid"

	"github.com/souk/souk/protocol"
)

// Every request that can be put together from awkward pieces hashes differently.
func TestNoTwoRequestsShareAHash(t *testing.T) {
	names := []string{"", "a", "a:", "a=", "a%3A", "a=1&b", "b", "\n"}
	values := []string{`""`, `"1"`, `1`, `"=1"`, `"1&b=1"`, `"1\n"`, `"1%0A"`, `" "`, `"+"`, `null`, `"null"`, `["1"]`, `[1]`,
		`9007199254740992`, `9007199254740993`, `[9007199254740992]`, `[9007199254740993]`}
	objects := []string{"{}"}
	for _, name := range names {
		quoted, _ := json.Marshal(name)
		for _, value := range values {
			member := string(quoted) + ":" + value
			objects = append(objects, "{"+member+"}")
			if name != "b" {
				objects = append(objects, "{"+member+`,"b":"1"}`)
			}
		}
	}
	seen := map[string][3]string{}
	for _, name := range []string{"t", "t?a=1", "t\n", "t%0A"} {
		for _, params := range objects {
			for _, body := range []string{"none", "", "\n", "?a=1", "&b=1"} {
				h, err := NewRequestHash(ToolPath(name), []byte(params), body != "none")
				if err != nil {
					t.Fatal(err)
				}
				if body != "none" {
					h.Write([]byte(body))
				}
				sum, request := string(h.Sum(nil)), [3]string{name, params, body}
				if other, clash := seen[sum]; clash {
					t.Fatalf("%q and %q", request, other)
				}
				seen[sum] = request
			}
		}
	}
}

func TestStringParametersHashAsTheirURL(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		params := rapid.MapOfN(rapid.String(), rapid.String(), 1, 5).Draw(t, "params")
		query := url.Values{}
		for name, value := range params {
			query.Set(name, value)
		}
		raw, _ := json.Marshal(params, jsontext.Multiline(true), jsontext.EscapeForHTML(true))
		line, err := requestLine("/tool/t", raw)
		if want := "/tool/t?" + strings.ReplaceAll(query.Encode(), "+", "%20"); string(line) != want {
			t.Fatalf("got %s (%v), want %s", line, err, want)
		}
	})
}

func TestParametersHaveLimits(t *testing.T) {
	for params, want := range map[string]error{
		`{"a":"` + strings.Repeat("a", MaxParams-8) + `"}`:            nil,
		`{"a":"` + strings.Repeat("a", MaxParams-7) + `"}`:            protocol.TooLarge,
		strings.Repeat(`{"a":`, 129) + "0" + strings.Repeat("}", 129): protocol.InvalidParams,
	} {
		if _, err := NewRequestHash("/tool/t", []byte(params), false); !errors.Is(err, want) {
			t.Errorf("%d bytes: got %v, want %v", len(params), err, want)
		}
	}
}

func FuzzRequestHash(f *testing.F) {
	f.Add("a b/c", `{"a":"é","b":[1.0,{"d":1,"c":9007199254740993}]}`)
	f.Fuzz(func(t *testing.T, name, params string) {
		if got := ToolName(ToolPath(name)); got != name {
			t.Fatalf("the name became %q", got)
		}
		raw := []byte(params)
		line, err := requestLine(ToolPath(name), raw)
		if string(raw) != params {
			t.Fatalf("hashing changed the parameters to %s", raw)
		}
		if err != nil || params == "" {
			return
		}
		var members map[string]jsontext.Value
		if err := json.Unmarshal(raw, &members); err != nil {
			t.Fatal(err)
		}
		if strings.Count(string(line), "=") != len(members) || strings.Contains(string(line), "\n") {
			t.Fatalf("got %q", line)
		}
	})
}

func TestAPathOfAnotherShapeIsItsOwnName(t *testing.T) {
	for _, path := range []string{"/v1/a%20b", "/tool/100%"} {
		if got := ToolName(path); got != path {
			t.Errorf("%s became %s", path, got)
		}
	}
}
