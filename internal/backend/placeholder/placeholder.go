// Package placeholder puts a call's parameters into an operator's text, where
// {name} stands for the parameter of that name.
package placeholder

import (
	"regexp"
	"slices"
	"strings"

	"github.com/go-json-experiment/json"
)

// A Template is a text split at its placeholders: Literals[i] comes before
// Names[i], and one more literal ends it.
type Template struct {
	Literals []string
	Names    []string
}

const namePattern = `[\pL_][\pL\pM\pN_-]*`

var braces = regexp.MustCompile(`\$\{+|\{\{` + namePattern + `\}\}|\{` + namePattern + `\}`)

// Parse finds the placeholders in text. A name starts with a letter or _, and
// goes on with those, digits and -. {{name}} is a literal {name}. All other
// braces, and any after a $, are plain text.
func Parse(text string) Template {
	var t Template
	var literal strings.Builder
	done := 0
	for _, at := range braces.FindAllStringIndex(text, -1) {
		match := text[at[0]:at[1]]
		if match[0] == '$' {
			continue
		}
		literal.WriteString(text[done:at[0]])
		done = at[1]
		inner := match[1 : len(match)-1]
		if inner[0] == '{' {
			literal.WriteString(inner)
			continue
		}
		t.Literals, t.Names = append(t.Literals, literal.String()), append(t.Names, inner)
		literal.Reset()
	}
	t.Literals = append(t.Literals, literal.String()+text[done:])
	return t
}

// Fixed reports whether t has no placeholder.
func (t Template) Fixed() bool { return len(t.Names) == 0 }

// Expand replaces each placeholder by what value gives for its name. That text
// is not searched for placeholders.
func (t Template) Expand(value func(name string) (string, error)) (string, error) {
	var text strings.Builder
	text.WriteString(t.Literals[0])
	for i, name := range t.Names {
		v, err := value(name)
		if err != nil {
			return "", err
		}
		text.WriteString(v)
		text.WriteString(t.Literals[i+1])
	}
	return text.String(), nil
}

// Names returns each name in the templates once, in order of appearance.
func Names(templates []Template) []string {
	var names []string
	for _, t := range templates {
		for _, name := range t.Names {
			if !slices.Contains(names, name) {
				names = append(names, name)
			}
		}
	}
	return names
}

// Schema returns the JSON Schema of parameters that can fill placeholders with
// these names, or "" if there are none.
func Schema(names []string) string {
	if len(names) == 0 {
		return ""
	}
	properties := map[string]any{}
	for _, name := range names {
		properties[name] = map[string]any{"type": []string{"string", "number", "boolean"}}
	}
	// Names are valid UTF-8, so this cannot fail.
	schema, _ := json.Marshal(map[string]any{"type": "object", "properties": properties, "required": names},
		json.Deterministic(true))
	return string(schema)
}
