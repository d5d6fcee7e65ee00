package call

import "testing"

var schemaFaults = map[string]bool{
	`{"properties": {"a": {"type": "String"}}}`: true,
	`{"default": {"type": "cat"}}`:              false,
	`{"$ref": "#"}`:                             true,
	`{"$defs": {"a": {"$anchor": "a", "not": {"$ref": "#a"}}}, "properties": {"x": {"$ref": "#a"}}}`:         true,
	`{"$defs": {"a/b": {"anyOf": [{"$ref": "#/$defs/c"}]}, "c": {"$ref": "#/$defs/a~1b"}}}`:                  true,
	`{"properties": {"child": {"$ref": "#"}, "$ref": {"type": "string"}}}`:                                   false,
	`{"$defs": {"n": {"anyOf": [{"type": "null"}, {"items": {"$ref": "#/$defs/n"}}]}}, "$ref": "#/$defs/n"}`: false,
}

func TestSchemaThatCannotWorkIsRefused(t *testing.T) {
	for text, want := range schemaFaults {
		if _, err := compileSchema(text); (err != nil) != want {
			t.Errorf("%s gave %v", text, err)
		}
	}
}

// A schema that compiles must give a verdict, where a loop would end the process.
func FuzzSchema(f *testing.F) {
	for text := range schemaFaults {
		f.Add(text, `{"x": [[null]], "child": {}}`)
	}
	f.Fuzz(func(t *testing.T, text, params string) {
		if s, err := compileSchema(text); err == nil {
			if first, second := s.check([]byte(params)), s.check([]byte(params)); (first == nil) != (second == nil) {
				t.Errorf("two verdicts: %v and %v", first, second)
			}
		}
	})
}
