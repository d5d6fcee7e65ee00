package main

import (
	"bytes"
	"os"
	"unicode/utf8"

	"github.com/souk/souk/protocol"
)

// A screenWriter shows someone else's bytes on a terminal, which would otherwise
// obey the control sequences among them.
type screenWriter struct {
	before   func() // runs before anything is shown
	partial  []byte // the start of a character
	midLine  bool
	replaced bool
}

func (w *screenWriter) Write(p []byte) (int, error) {
	shown := w.filter(p)
	if len(shown) == 0 {
		return len(p), nil
	}
	w.before()
	w.midLine = !bytes.HasSuffix(shown, []byte("\n"))
	_, err := os.Stdout.Write(shown)
	return len(p), err
}

func (w *screenWriter) filter(p []byte) (shown []byte) {
	text := append(w.partial, p...)
	for len(text) > 0 && utf8.FullRune(text) {
		r, width := utf8.DecodeRune(text)
		switch {
		case r == '\r': // of a CRLF; alone it would hide the line before it
		case r == '\n' || r == '\t' || !protocol.IsControl(r) && (r != utf8.RuneError || width > 1):
			shown = append(shown, text[:width]...)
		default:
			shown, w.replaced = utf8.AppendRune(shown, utf8.RuneError), true
		}
		text = text[width:]
	}
	w.partial = bytes.Clone(text)
	return shown
}

// finish ends the last line, and reports whether any byte could not be shown.
func (w *screenWriter) finish() (replaced bool) {
	if w.midLine || len(w.partial) > 0 {
		w.Write([]byte("\n"))
	}
	return w.replaced
}
