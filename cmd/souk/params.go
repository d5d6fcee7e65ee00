package main

import (
	"fmt"
	"strings"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/souk/souk/protocol"
)

// paramsOf makes a JSON object of name=text and name:=json arguments. JSON goes in
// as it was typed, so that no number is rounded.
func paramsOf(args []string) (string, error) {
	var members []string
	seen := map[string]bool{}
	for _, arg := range args {
		name, value, ok := strings.Cut(arg, "=")
		name, isJSON := strings.CutSuffix(name, ":")
		if !ok || name == "" {
			return "", protocol.Malformed.Errorf("%.60q is not name=text or name:=json", arg).WithHint("to send it as the body, put --data before it")
		}
		if seen[name] {
			return "", fmt.Errorf("the parameter %q is given twice", name)
		}
		seen[name] = true

		member, err := jsontext.AppendQuote(nil, name)
		member = append(member, ':')
		if err == nil && isJSON {
			member, err = append(member, value...), protocol.Decode([]byte(value), new(jsontext.Value))
		} else if err == nil {
			member, err = jsontext.AppendQuote(member, value)
		}
		if err != nil && isJSON {
			return "", protocol.Malformed.Errorf("the parameter %q: %w", name, err).WithHint("for text, write %s=TEXT", name)
		} else if err != nil {
			return "", fmt.Errorf("the parameter %q: %w", name, err)
		}
		members = append(members, string(member))
	}
	return "{" + strings.Join(members, ",") + "}", nil
}
