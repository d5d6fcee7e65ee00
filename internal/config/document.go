package config

import (
	"bytes"
	"iter"
	"slices"
	"strings"

	"github.com/pelletier/go-toml/v2/unstable"
)

// A document is a TOML file cut into whole lines, so that one part can be
// replaced while the rest stays as it was typed.
type document []passage

// A passage is a table's header, a key with its value, or what lies between them.
type passage struct {
	text     []byte
	path     []string // its full dotted key; nil for comments and blank lines
	header   bool
	comments []string // within it and at its end
}

// split cuts up a text that is known to parse.
func split(text []byte) (doc document) {
	if len(text) > 0 && !bytes.HasSuffix(text, []byte("\n")) {
		text = append(slices.Clip(text), newlineOf(text)...)
	}
	var open passage // whose end is not yet known
	var start int
	endAt := func(end int) {
		whole := text[start:end]
		own := len(bytes.TrimRight(whole, " \t\r\n"))
		if own > 0 {
			own += bytes.IndexByte(whole[own:], '\n') + 1
			open.text = whole[:own]
			doc = append(doc, open)
		}
		if own < len(whole) {
			doc = append(doc, passage{text: whole[own:]})
		}
		start = end
	}

	parser := unstable.Parser{KeepComments: true}
	parser.Reset(text)
	var table []string
	for parser.NextExpression() {
		node := parser.Expression()
		next, at := passage{header: node.Kind == unstable.Table || node.Kind == unstable.ArrayTable}, int(node.Raw.Offset)
		if node.Kind != unstable.Comment {
			if !next.header {
				next.path = slices.Clone(table)
			}
			for parts := node.Key(); parts.Next(); {
				next.path, at = append(next.path, string(parts.Node().Data)), int(parts.Node().Raw.Offset)
			}
			next.comments = commentsOf(node)
		}
		if next.header {
			table = next.path
		}
		endAt(bytes.LastIndexByte(text[:at], '\n') + 1)
		open = next
	}
	endAt(len(text))
	return doc
}

// commentsOf returns the comments in a node, its children and its later siblings.
func commentsOf(node *unstable.Node) (comments []string) {
	for ; node.Valid(); node = node.Next() {
		if node.Kind == unstable.Comment {
			comments = append(comments, strings.TrimSpace(string(node.Data)))
		}
		comments = append(comments, commentsOf(node.Child())...)
	}
	return comments
}

func newlineOf(text []byte) string {
	if bytes.Contains(text, []byte("\r\n")) {
		return "\r\n"
	}
	return "\n"
}

func (p passage) blank() bool { return len(bytes.TrimSpace(p.text)) == 0 }

// keys yields the passages that have a key, each with its line number.
func (d document) keys() iter.Seq2[int, passage] {
	return func(yield func(int, passage) bool) {
		line := 1
		for _, p := range d {
			if p.path != nil && !yield(line, p) {
				return
			}
			line += bytes.Count(p.text, []byte("\n"))
		}
	}
}

// lineOf returns the line of the first key that matches, or 0.
func (d document) lineOf(matches func(path []string) bool) int {
	for line, p := range d.keys() {
		if matches(p.path) {
			return line
		}
	}
	return 0
}

// replace puts text, which is one setting, one table or nothing, in place of the
// keys that match. A key that is in both keeps its place and its comments.
func (d document) replace(matches func(path []string) bool, text []byte) (edited document) {
	newline := newlineOf(d.bytes())
	old := func(p passage) bool { return p.path != nil && matches(p.path) }
	added := slices.DeleteFunc(split(text), passage.blank)
	isTable := len(added) > 0 && added[0].header
	inPlace := !isTable || slices.ContainsFunc(d, func(p passage) bool { return p.header && old(p) })

	at, removed := -1, false
	for _, p := range d {
		if !old(p) {
			// A removal leaves one gap, not two.
			if !removed || !p.blank() || len(edited) > 0 && !edited[len(edited)-1].blank() {
				edited = append(edited, p)
			}
			removed = false
			continue
		}
		i := slices.IndexFunc(added, func(q passage) bool {
			return q.header == p.header && (p.header || strings.EqualFold(q.path[len(q.path)-1], p.path[len(p.path)-1]))
		})
		if removed = i < 0 || !inPlace; !removed {
			edited = append(edited, added[i].written(p.comments, newline))
			added, at = slices.Delete(added, i, i+1), len(edited)
		}
	}
	for i, p := range added {
		added[i] = p.written(nil, newline)
	}

	gap := passage{text: []byte(newline)}
	switch {
	case at >= 0 || len(added) == 0:
	case isTable:
		if at = len(edited); at > 0 && !edited[at-1].blank() {
			added = slices.Insert(added, 0, gap)
		}
	default:
		if at = edited.endOfSettings(); at == 0 && len(edited) > 0 && !edited[0].blank() {
			added = append(added, gap)
		}
	}
	return slices.Insert(edited, max(at, 0), added...)
}

// written returns a new passage with these comments and line ends. The last
// comment goes at its end, and any others above it.
func (p passage) written(comments []string, newline string) passage {
	text := strings.TrimSuffix(string(p.text), "\n")
	if !strings.Contains(text, `"""`) { // where a line end is part of the value
		text = strings.ReplaceAll(text, "\n", newline)
	}
	if last := len(comments) - 1; last >= 0 {
		text = strings.Join(append(comments[:last:last], text+" "+comments[last]), newline)
	}
	p.text, p.comments = []byte(text+newline), comments
	return p
}

// endOfSettings returns where a setting can be added: after the last one, else at the top.
func (d document) endOfSettings() (end int) {
	for i, p := range d {
		if p.header {
			break
		}
		if p.path != nil {
			end = i + 1
		}
	}
	return end
}

func (d document) bytes() (text []byte) {
	for _, p := range d {
		text = append(text, p.text...)
	}
	return text
}
