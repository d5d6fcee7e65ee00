package placeholder

import (
	"strings"
	"testing"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/souk/souk/internal/backend/backendtest"
)

func TestExpand(t *testing.T) {
	params, err := ParamsOf(backendtest.Request(`{"a":"{b}\n", "b": 9007199254740993 , "ok":true, "größe":1.50,
		"null":null, "list":[], "nul":"\u0000", "long":"`+strings.Repeat("x", MaxValue+1)+`"}`, nil))
	if err != nil {
		t.Fatal(err)
	}
	const plain = `{} {print $1} ${HOME} ${{a}} {"a":{"b":1}} x{1,2} {3} { a } {a`
	for text, want := range map[string]string{
		"{a}":              "{b}\n",
		"<{b}{ok}>{größe}": "<9007199254740993true>1.50",
		"{{a}} {{{a}}}":    "{a} {{a}}",
		`{"n":{b}}`:        `{"n":9007199254740993}`,
		plain:              plain,
	} {
		if got, err := Parse(text).Expand(params.Value); got != want || err != nil {
			t.Errorf("%s gave %q, %v; want %q", text, got, err, want)
		}
	}
	for _, name := range []string{"missing", "null", "list", "nul", "long"} {
		if _, err := params.Value(name); !strings.Contains(backendtest.Told(err), `"`+name+`"`) {
			t.Errorf("%s gave %v, want an error for the caller that names it", name, err)
		}
	}
}

func TestSchema(t *testing.T) {
	const scalar = `{"type":["string","number","boolean"]}`
	want := `{"properties":{"a":` + scalar + `,"b":` + scalar + `},"required":["b","a"],"type":"object"}`
	if got := Schema(Names([]Template{Parse("{b}{a}"), Parse("{b}")})); got != want {
		t.Errorf("got %s", got)
	}
	if got := Schema(nil); got != "" {
		t.Errorf("no placeholders gave %s", got)
	}
}

func FuzzParse(f *testing.F) {
	for _, seed := range []string{"", "{a}", "{{a}}", "{{{a}}}", "${a}{b}", "{{a}", `{"a":{b}}`, "{é}\xff{"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		template := Parse(text)
		got, _ := template.Expand(func(name string) (string, error) { return "{" + name + "}", nil })
		if got != text && !strings.Contains(text, "{{") {
			t.Errorf("putting the placeholders back gave %q", got)
		}
		if bare := strings.NewReplacer("{", "", "}", ""); bare.Replace(got) != bare.Replace(text) {
			t.Errorf("more than braces changed: %q", got)
		}
		if !template.Fixed() && !jsontext.Value(Schema(template.Names)).IsValid() {
			t.Errorf("the names %q give no valid schema", template.Names)
		}
	})
}
