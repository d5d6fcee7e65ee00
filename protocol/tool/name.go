package tool

import (
	"strings"
	"unicode"
	"unicode/utf8"

	"golang.org/x/text/cases"
	"golang.org/x/text/unicode/norm"

	"github.com/souk/souk/protocol"
)

// MaxName is the longest name of a tool or a type, in bytes.
const MaxName = 128

// CheckName reports why name cannot name a tool. A name starts with a letter or
// digit of any script, and may go on with those, spaces and - _ . : / +.
func CheckName(name string) error {
	if name == "" || len(name) > MaxName {
		return protocol.Malformed.Errorf("a tool's name takes 1 to %d bytes, not %d", MaxName, len(name))
	}
	for i, r := range name {
		switch {
		case unicode.IsLetter(r), unicode.IsNumber(r):
		case i > 0 && (unicode.IsMark(r) || strings.ContainsRune("-_ .:/+", r)):
		default:
			return protocol.Malformed.Errorf("%q cannot name a tool because of its %q", name, r).
				WithHint("start with a letter or digit, and go on with those, spaces and - _ . : / +")
		}
	}
	return nil
}

// Fold returns the form in which names are compared: "Doc Processing",
// "doc_processing" and "doc-processing" all give the last.
func Fold(name string) string {
	if strings.ContainsFunc(name, func(r rune) bool { return r >= utf8.RuneSelf }) {
		name = norm.NFKC.String(strings.Map(foldCherokee, cases.Fold().String(norm.NFKC.String(name))))
	} else {
		name = strings.ToLower(name) // the same for ASCII, and every call folds a name
	}
	parts := strings.FieldsFunc(name, func(r rune) bool { return r == '-' || r == '_' || unicode.IsSpace(r) })
	return strings.Join(parts, "-")
}

// foldCherokee folds that script to its capitals, as Unicode does. Package cases
// swaps its two cases instead.
func foldCherokee(r rune) rune {
	if unicode.Is(unicode.Cherokee, r) {
		return unicode.ToUpper(r)
	}
	return r
}
