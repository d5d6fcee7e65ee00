package call

import (
	"errors"
	"fmt"
	"net/url"
	"slices"
	"strconv"
	"strings"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/souk/souk/protocol"
)

var schemaTypes = []string{"null", "boolean", "integer", "number", "string", "array", "object"}

// vetSchema finds two faults that the validator lets through: a misspelt type,
// which fails every call, and a schema that comes back to itself while it is still
// looking at the same value, which recurses until the process dies.
func vetSchema(text string) error {
	var root any
	protocol.Decode([]byte(text), &root) // it has compiled
	g := schemaGraph{schemas: map[jsontext.Pointer]map[string]any{}, onPath: map[jsontext.Pointer]bool{}}
	g.collect("", root)
	for at, schema := range g.schemas {
		if g.loopsFrom(at) {
			return errors.New("it refers to itself without going into a member or an item")
		}
		// In an example or a default, "type" is only data.
		if name, ok := schema["type"].(string); ok && !slices.Contains(schemaTypes, name) && isSchemaPlace(at) {
			return fmt.Errorf("%.40q is not one of the types %s", name, strings.Join(schemaTypes, ", "))
		}
	}
	return nil
}

// isSchemaPlace reports whether a place is reached by the usual keywords alone.
func isSchemaPlace(at jsontext.Pointer) bool {
	named := false
	for token := range at.Tokens() {
		switch {
		case named:
			named = false
		case slices.Contains([]string{"properties", "$defs", "definitions", "allOf", "anyOf", "oneOf"}, token):
			named = true
		case token != "items" && token != "additionalProperties":
			return false
		}
	}
	return !named
}

// A schemaGraph is every object in a schema, by its place.
type schemaGraph struct {
	schemas map[jsontext.Pointer]map[string]any
	named   []jsontext.Pointer        // those that a reference can reach by a name
	onPath  map[jsontext.Pointer]bool // false once an object is known not to loop
}

func (g *schemaGraph) collect(at jsontext.Pointer, value any) {
	switch value := value.(type) {
	case []any:
		for i, item := range value {
			g.collect(at.AppendToken(strconv.Itoa(i)), item)
		}
	case map[string]any:
		g.schemas[at] = value
		for name, member := range value {
			if _, isText := member.(string); isText && (name == "$id" || name == "$anchor" || name == "$dynamicAnchor") {
				g.named = append(g.named, at)
			}
			g.collect(at.AppendToken(name), member)
		}
	}
}

func (g *schemaGraph) loopsFrom(at jsontext.Pointer) bool {
	if onPath, seen := g.onPath[at]; seen {
		return onPath
	}
	g.onPath[at] = true
	for _, next := range g.inPlace(at) {
		if g.loopsFrom(next) {
			return true
		}
	}
	g.onPath[at] = false
	return false
}

// inPlace returns the schemas that the one at a place applies to the same value.
// For a reference it returns all that it could mean.
func (g *schemaGraph) inPlace(at jsontext.Pointer) (next []jsontext.Pointer) {
	for keyword, value := range g.schemas[at] {
		here := at.AppendToken(keyword)
		switch keyword {
		case "not", "if", "then", "else":
			next = append(next, here)
		case "allOf", "anyOf", "oneOf":
			list, _ := value.([]any)
			for i := range list {
				next = append(next, here.AppendToken(strconv.Itoa(i)))
			}
		case "dependentSchemas", "dependencies":
			for name := range g.schemas[here] {
				next = append(next, here.AppendToken(name))
			}
		case "$ref", "$dynamicRef":
			if ref, isText := value.(string); isText {
				_, fragment, _ := strings.Cut(ref, "#")
				if fragment, _ = url.PathUnescape(fragment); !strings.HasPrefix(fragment, "/") {
					fragment = ""
				}
				next = append(next, jsontext.Pointer(fragment))
				for _, base := range g.named {
					next = append(next, base+jsontext.Pointer(fragment))
				}
			}
		}
	}
	return next
}
