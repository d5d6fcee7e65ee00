package ahp

import (
	"net/url"
	"path"
	"strings"
	"unicode/utf8"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/souk/souk/protocol"
)

// ManifestPath is where an AHP server describes itself (AHP 4.1).
const ManifestPath = "/.well-known/ahp.json"

// Fields of a hypercall. The first three hold JSON in base64url, and are trailers
// when the result is streamed.
const (
	HeaderReceipt    = "AHP-Receipt"
	HeaderSettlement = "AHP-Settlement"
	HeaderProblem    = "AHP-Problem" // how a call failed whose status had already been sent
	// HeaderBody, with any value, says that a POST's content is the call's body whatever its
	// type, and that the query spells the parameters exactly, as Query does.
	HeaderBody        = "AHP-Body"
	HeaderIdempotency = "Idempotency-Key"
)

// Query spells parameters as the request hash does: name=text for a string, and
// name:=json for any other value.
func Query(params []byte) (string, error) {
	line, err := requestLine("", params)
	return strings.TrimPrefix(string(line), "?"), err
}

// PlainQuery is Query for a server that knows only name=text.
func PlainQuery(params []byte) (string, error) {
	query, err := Query(params)
	return strings.ReplaceAll(query, ":=", "="), err // any other colon is escaped
}

// ParseQuery returns the JSON object that a query spells. A name=text is a string,
// unless typed, which may be nil, returns another value for it.
func ParseQuery(query string, typed func(name, text string) jsontext.Value) ([]byte, error) {
	members := map[string]jsontext.Value{}
	for pair := range strings.FieldsFuncSeq(query, func(r rune) bool { return r == '&' }) {
		name, text, _ := strings.Cut(pair, "=")
		name, isJSON := strings.CutSuffix(name, ":")
		name, badName := url.QueryUnescape(name)
		text, badText := url.QueryUnescape(text)
		var value jsontext.Value
		switch {
		case badName != nil || badText != nil || !utf8.ValidString(name) || !utf8.ValidString(text):
			return nil, protocol.InvalidParams.Errorf("%.60q in the query is not percent-encoded UTF-8", pair)
		case members[name] != nil:
			return nil, protocol.InvalidParams.Errorf("the parameter %.60q is given twice", name).WithHint("give a list as %s:=[1,2]", protocol.Printable(name, 60))
		case isJSON:
			if value = jsontext.Value(text); !value.IsValid() {
				return nil, protocol.InvalidParams.Errorf("the parameter %.60q is not JSON: %.60q", name, text)
			}
		case typed != nil:
			value = typed(name, text)
		}
		if value == nil {
			value, _ = jsontext.AppendQuote(nil, text)
		}
		members[name] = value
	}
	params, err := json.Marshal(members, json.Deterministic(true))
	if err != nil {
		return nil, protocol.InvalidParams.Errorf("the parameters: %v", err)
	}
	return params, nil
}

// An Address is an AHP server, or one of its tools, in the one spelling that is compared.
type Address struct {
	Origin string // such as https://example.org
	Path   string // a ToolPath if it is under /tool/; empty for the server itself
	Query  string
}

// IsAddress reports whether text is meant as a URL, and not as a tool's name.
func IsAddress(text string) bool {
	scheme, _, found := strings.Cut(text, "://")
	return found && (strings.EqualFold(scheme, "http") || strings.EqualFold(scheme, "https"))
}

// maxURL is the length that AHP 3.2 says to assume.
const maxURL = 8 << 10

// ParseAddress reads a URL. It must be https, unless its host is this machine (AHP 11).
func ParseAddress(text string) (Address, error) {
	u, err := url.Parse(text)
	switch {
	case len(text) > maxURL:
		return Address{}, protocol.TooLarge.Errorf("a URL is at most %d bytes", maxURL).WithHint("give large parameters apart from it")
	case err != nil || !IsAddress(text) || u.Hostname() == "" || strings.ContainsAny(u.Host, "%"):
		return Address{}, protocol.Malformed.Errorf("%.80q is not a URL such as https://example.org/tool/NAME", text)
	case u.User != nil:
		return Address{}, protocol.Malformed.Errorf("the URL of an AHP server takes no name or password")
	case u.Scheme == "http" && !protocol.IsLoopback(u.Hostname()):
		return Address{}, protocol.Malformed.Errorf("%.80q would cross the network in the clear", text).WithHint("use https")
	}
	port := map[string]string{"http": ":80", "https": ":443"}[u.Scheme]
	a := Address{Origin: u.Scheme + "://" + strings.TrimSuffix(strings.ToLower(u.Host), port), Query: u.RawQuery}
	switch name, isTool := strings.CutPrefix(u.Path, "/tool/"); {
	case u.Path == "" || u.Path == "/":
	case path.Clean(u.Path) != u.Path || strings.Contains(u.Path, `\`):
		return Address{}, protocol.Malformed.Errorf("the path of %.80q has an empty part, dots or a backslash", text)
	case isTool:
		a.Path = ToolPath(name)
	default:
		a.Path = u.EscapedPath()
	}
	return a, nil
}
