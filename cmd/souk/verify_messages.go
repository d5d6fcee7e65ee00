package main

import (
	"bytes"
	"fmt"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/souk/souk/protocol/msg"
)

// messageOf returns the envelope that an object is, or that `inbox --cursors` put in it, or nil.
func messageOf(object jsontext.Value) jsontext.Value {
	var shape struct {
		ID      jsontext.Value `json:"msg_id"`
		Sender  jsontext.Value `json:"sender"`
		Sig     jsontext.Value `json:"sig"`
		Cursor  jsontext.Value `json:"cursor"`
		Message jsontext.Value `json:"message"`
	}
	switch err := json.Unmarshal(object, &shape); {
	case err != nil:
	case shape.ID != nil && shape.Sender != nil:
		return object
	case shape.Cursor != nil && shape.Sig == nil:
		return shape.Message
	}
	return nil
}

// verifyMessage reads no clock, so a message verifies however old it is.
func verifyMessage(envelope jsontext.Value) (typ string, err error) {
	// Escapes that were added for a terminal do not count towards its size.
	if err = envelope.Format(); err == nil {
		_, err = msg.Open(envelope)
	}
	return "message", err
}

// isMessageLines reports whether a text starts as what `inbox --follow --json` prints does.
func isMessageLines(text []byte) bool {
	first, _, _ := bytes.Cut(bytes.TrimSpace(text), []byte("\n"))
	return messageOf(first) != nil
}

func (v *verdict) checkLines(name string, text []byte) error {
	number := 0
	for object := range bytes.Lines(text) {
		if number++; len(bytes.TrimSpace(object)) == 0 {
			continue
		}
		if err := v.checkOne(bytes.Clone(object)); err != nil {
			return fmt.Errorf("%s, line %d: %w", name, number, err)
		}
	}
	return nil
}
