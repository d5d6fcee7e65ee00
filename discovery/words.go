package discovery

import (
	"iter"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/kljensen/snowball/english"
	"golang.org/x/text/cases"
	"golang.org/x/text/unicode/norm"
)

// maxWord is the most bytes of a word that count.
const maxWord = 48

func isASCII(text string) bool {
	return !strings.ContainsFunc(text, func(r rune) bool { return r >= utf8.RuneSelf })
}

// flatten drops the differences that people do not mean: case, width and accents.
func flatten(text string) string {
	if isASCII(text) {
		return strings.ToLower(text)
	}
	return norm.NFC.String(strings.Map(unaccent, norm.NFKD.String(cases.Fold().String(norm.NFKC.String(text)))))
}

// unaccent keeps the marks of scripts such as Devanagari and Thai, where they are vowels.
func unaccent(r rune) rune {
	switch r {
	case 'ø':
		return 'o'
	case 'ł':
		return 'l'
	case 'đ':
		return 'd'
	case 'ı':
		return 'i'
	}
	if 0x300 <= r && r <= 0x6ff && unicode.Is(unicode.Mn, r) {
		return -1
	}
	return r
}

// isUnspaced reports whether r is of a script in which spaces do not part the words.
func isUnspaced(r rune) bool {
	return r >= 0xe00 && (r == 'ー' || unicode.In(r, unicode.Han, unicode.Hiragana, unicode.Katakana,
		unicode.Hangul, unicode.Thai, unicode.Lao, unicode.Khmer, unicode.Myanmar))
}

func isBreak(r rune) bool { return !unicode.IsLetter(r) && !unicode.IsNumber(r) && !unicode.IsMark(r) }

// words yields the flattened words of text. Of an unspaced script it yields each
// pair of neighbouring characters.
func words(text string) iter.Seq[string] {
	return func(yield func(string) bool) {
		for field := range strings.FieldsFuncSeq(flatten(text), isBreak) {
			for field != "" {
				first, _ := utf8.DecodeRuneInString(field)
				unspaced := isUnspaced(first)
				end := strings.IndexFunc(field, func(r rune) bool { return isUnspaced(r) != unspaced })
				if end < 0 {
					end = len(field)
				}
				run := field[:end]
				field = field[end:]
				if !unspaced {
					if !yield(clip(run, maxWord)) {
						return
					}
					continue
				}
				chars := []rune(run)
				for i := range max(1, len(chars)-1) {
					if !yield(string(chars[i:min(i+2, len(chars))])) {
						return
					}
				}
			}
		}
	}
}

// clip cuts text to at most limit bytes, between characters.
func clip(text string, limit int) string {
	if len(text) <= limit {
		return text
	}
	return strings.ToValidUTF8(text[:limit], "")
}

// stem returns what the forms of an English word share, and any other word as it is.
func stem(word string) string {
	if !isASCII(word) {
		return word
	}
	return english.Stem(word, false)
}

// nameWords returns the words of a name, and also the parts of those in camelCase.
func nameWords(name string) []string {
	var parted strings.Builder
	previous := ' '
	for _, r := range name {
		if unicode.IsLower(previous) && unicode.IsUpper(r) {
			parted.WriteByte(' ')
		}
		parted.WriteRune(r)
		previous = r
	}
	all := slices.Collect(words(name))
	if parted.Len() > len(name) {
		all = slices.AppendSeq(all, words(parted.String()))
	}
	return all
}

// tellingWords yields the words of text that are not stop words.
func tellingWords(text string) iter.Seq[string] {
	return func(yield func(string) bool) {
		for word := range words(text) {
			if !english.IsStopWord(word) && !yield(word) {
				return
			}
		}
	}
}
