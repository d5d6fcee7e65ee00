package call

import (
	"strings"

	"github.com/google/jsonschema-go/jsonschema"

	"github.com/souk/souk/protocol"
)

// A schema checks parameters. A nil one passes them all.
type schema struct{ resolved *jsonschema.Resolved }

// compileSchema reads a JSON Schema. It follows no reference out of the text.
func compileSchema(text string) (*schema, error) {
	if text == "" {
		return nil, nil
	}
	var parsed jsonschema.Schema
	if err := protocol.Decode([]byte(text), &parsed); err != nil {
		return nil, err
	}
	resolved, err := parsed.Resolve(nil)
	if err != nil {
		return nil, err
	}
	if err := vetSchema(text); err != nil {
		return nil, err
	}
	// The library names a dialect that it lacks only when it is asked to validate.
	if err := resolved.Validate(map[string]any{}); err != nil && strings.Contains(err.Error(), "cannot validate version") {
		return nil, err
	}
	return &schema{resolved}, nil
}

func (s *schema) check(params []byte) error {
	if s == nil {
		return nil
	}
	var value any
	err := protocol.Decode(params, &value)
	if err == nil {
		err = s.resolved.Validate(value)
	}
	if err != nil {
		cause := strings.NewReplacer("validating root: ", "", "validating /properties/", "", "validating ", "").Replace(err.Error())
		return protocol.InvalidParams.Errorf("the parameters do not fit the tool's schema: %s", protocol.Printable(cause, 500))
	}
	return nil
}
