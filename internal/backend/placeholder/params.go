package placeholder

import (
	"strings"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/souk/souk/protocol/tool"
)

// MaxValue is the most bytes that may stand in for one placeholder.
const MaxValue = 64 << 10

// Params are a call's parameters, each as the caller wrote it. Every error
// about them is a tool.Error.
type Params map[string]jsontext.Value

// ParamsOf reads the parameters of r.
func ParamsOf(r *tool.Request) (Params, error) {
	var params Params
	err := r.Decode(&params)
	return params, err
}

// Text returns a string's text, and any other parameter's JSON.
func (p Params) Text(name string) string {
	value := p[name]
	if value.Kind() == '"' {
		value, _ = jsontext.AppendUnquote(nil, value) // ParamsOf found it valid
	}
	return string(value)
}

// Value returns the text of a parameter that is fit to fill a placeholder.
func (p Params) Value(name string) (string, error) {
	if _, ok := p[name]; !ok {
		return "", tool.Errorf("parameter %q is missing", name)
	}
	switch p[name].Kind() {
	case '{', '[', 'n':
		return "", tool.Errorf("parameter %q must be a string, a number or a boolean", name)
	}
	text := p.Text(name)
	if len(text) > MaxValue {
		return "", tool.Errorf("parameter %q is over the limit of %d KiB", name, MaxValue>>10)
	}
	if strings.ContainsRune(text, 0) {
		return "", tool.Errorf("parameter %q holds a NUL character", name)
	}
	return text, nil
}
