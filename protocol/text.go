package protocol

import (
	"strings"
	"unicode"
)

// IsControl reports whether r could steer a terminal, or reorder the text
// around it, instead of being shown.
func IsControl(r rune) bool {
	return unicode.IsControl(r) || r > unicode.MaxLatin1 && unicode.In(r, unicode.Bidi_Control, unicode.Zl, unicode.Zp)
}

// Printable makes someone else's text safe to show on one line: white space
// becomes single spaces, control characters go, and it is cut to at most limit
// characters, the last being an ellipsis.
func Printable(text string, limit int) string {
	if limit < 1 {
		return ""
	}
	var shown []rune
	for word := range strings.FieldsSeq(text) {
		if len(shown) > 0 && shown[len(shown)-1] != ' ' {
			shown = append(shown, ' ')
		}
		for _, r := range word {
			if IsControl(r) {
				continue
			}
			if len(shown) >= limit {
				return string(shown[:limit-1]) + "…"
			}
			shown = append(shown, r)
		}
	}
	return strings.TrimSuffix(string(shown), " ")
}
