package ahp

import (
	"bytes"
	"crypto/sha256"
	"hash"
	"maps"
	"net/url"
	"slices"
	"strings"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/souk/souk/protocol"
)

// MaxParams is the size of the largest parameter object. Larger input goes in
// the body, which is streamed.
const MaxParams = 4 << 20

// ToolPath returns the path that stands for a tool in envelopes and receipts.
func ToolPath(name string) string { return "/tool/" + escape(name) }

// ToolName is the reverse of ToolPath. A path of another shape is its own name.
func ToolName(path string) string {
	escaped, shaped := strings.CutPrefix(path, "/tool/")
	name, err := url.PathUnescape(escaped)
	if !shaped || err != nil {
		return path
	}
	return name
}

// NewRequestHash starts the request_hash of a call. Write the body to it, if
// there is one; its sum is then the hash.
//
// It covers the path and the parameters, sorted by name, as a query string:
// name=text for a string, name:=json for any other value. A body, even an empty
// one, follows after a line feed. Params must be a JSON object, or empty.
func NewRequestHash(path string, params []byte, hasBody bool) (hash.Hash, error) {
	line, err := requestLine(path, params)
	if err != nil {
		return nil, err
	}
	if hasBody {
		line = append(line, '\n')
	}
	h := sha256.New()
	h.Write(line)
	return h, nil
}

func requestLine(path string, params []byte) ([]byte, error) {
	if strings.ContainsAny(path, "?\n") { // it would hash as another request does
		return nil, protocol.Malformed.Errorf("the tool's path %.60q holds a ? or a line feed", path)
	}
	line := []byte(path)
	if len(params) == 0 || string(params) == "{}" {
		return line, nil
	}
	if len(params) > MaxParams {
		return nil, protocol.TooLarge.Errorf("the parameters are over the limit of %d MiB", MaxParams>>20).
			WithHint("send large input as the body")
	}
	if !bytes.HasPrefix(bytes.TrimSpace(params), []byte("{")) {
		return nil, protocol.InvalidParams.Errorf("the parameters are not a JSON object")
	}
	var members map[string]jsontext.Value
	if err := protocol.Decode(params, &members); err != nil {
		return nil, protocol.InvalidParams.Errorf("parameters: %v", err)
	}
	separator := byte('?')
	for _, name := range slices.Sorted(maps.Keys(members)) {
		line = append(append(line, separator), escape(name)...)
		separator = '&'

		value, sign := members[name], "="
		var err error
		if value.Kind() == '"' {
			value, err = jsontext.AppendUnquote(nil, value)
		} else {
			// Integers keep their digits, or two requests could share one hash.
			sign, err = ":=", value.Canonicalize(jsontext.CanonicalizeRawInts(false))
		}
		if err != nil {
			return nil, protocol.InvalidParams.Errorf("parameter %q: %v", name, err)
		}
		line = append(append(line, sign...), escape(string(value))...)
	}
	return line, nil
}

// escape percent-encodes all but RFC 3986's unreserved characters.
func escape(text string) string { return strings.ReplaceAll(url.QueryEscape(text), "+", "%20") }

func isUnreserved(r rune) bool {
	return 'a' <= r && r <= 'z' || 'A' <= r && r <= 'Z' || '0' <= r && r <= '9' || strings.ContainsRune("-._~", r)
}
