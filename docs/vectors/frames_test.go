package vectors

import (
	"bytes"
	"encoding/binary"
	"io"
	"strings"
	"testing"

	"github.com/souk/souk/protocol"
	"github.com/souk/souk/protocol/ahp"
	"github.com/souk/souk/protocol/tool"
)

func TestFrames(t *testing.T) {
	type stream struct {
		Name    string        `json:"name"`
		Hex     hexBytes      `json:"hex"`
		Types   string        `json:"types,omitempty"`
		Problem protocol.Kind `json:"problem,omitempty"`
	}
	frame := func(f ahp.Frame, payload string) []byte { return must(ahp.AppendFrame(nil, &f, []byte(payload))) }
	raw := func(header string) []byte { return append(binary.AppendUvarint(nil, uint64(len(header))), header...) }
	req := func(changes members) []byte {
		return raw(`{"type":"req","envelope":` + alter(text(envelope.InFrame()), changes) + `}`)
	}
	receipt, settlement := papers()
	publish(t, "frames.json", []stream{
		{Name: "a call, then its answer", Types: "req req_chunk req_chunk req_end res_chunk res_end", Hex: bytes.Join([][]byte{
			frame(ahp.Frame{Type: ahp.Req, Envelope: envelope.InFrame(), Body: true, ContentType: "text/plain"}, params),
			frame(ahp.Frame{Type: ahp.ReqChunk}, "hel"),
			frame(ahp.Frame{Type: ahp.ReqChunk}, "lo"),
			frame(ahp.Frame{Type: ahp.ReqEnd}, ""),
			frame(ahp.Frame{Type: ahp.ResChunk, ContentType: "text/plain"}, "HELLO"),
			frame(ahp.Frame{Type: ahp.ResEnd, Receipt: []byte(receipt), Settlement: []byte(settlement)}, ""),
		}, nil)},
		{Name: "a refusal", Types: "abort", Hex: frame(ahp.Frame{Type: ahp.Abort, Problem: protocol.NotFound.Errorf("no such tool")}, "")},
		{Name: "progress", Types: "progress", Hex: frame(ahp.Frame{Type: ahp.Progress, Progress: &tool.Progress{Done: 1.5, Total: 4, Message: "page 2"}}, "")},
		{Name: "progress with no report", Hex: raw(`{"type":"progress"}`), Problem: malformed},
		{Name: "unknown member, binary payload", Types: "res_chunk", Hex: append(raw(`{"later":1,"size":2,"type":"res_chunk"}`), 0, 0xff)},
		{Name: "header of 65,537 bytes", Hex: binary.AppendUvarint(nil, 65537), Problem: protocol.TooLarge},
		{Name: "chunk of 65,537 bytes", Hex: raw(`{"type":"req_chunk","size":65537}`), Problem: protocol.TooLarge},
		{Name: "negative size", Hex: raw(`{"type":"req_chunk","size":-1}`), Problem: protocol.TooLarge},
		{Name: "payload on req_end", Hex: raw(`{"type":"req_end","size":1}`), Problem: protocol.TooLarge},
		{Name: "unknown type", Hex: raw(`{"type":"ping"}`), Problem: protocol.WrongType},
		{Name: "req with no envelope", Hex: raw(`{"type":"req"}`), Problem: protocol.WrongType},
		{Name: "envelope of version 2", Hex: req(members{"v": 2}), Problem: protocol.WrongType},
		{Name: "envelope with no nonce", Hex: req(members{"nonce": nil}), Problem: malformed},
		{Name: "length not in its shortest form", Hex: []byte("\x92\x00" + `{"type":"req_end"}`), Problem: malformed},
		{Name: "empty header", Hex: raw(""), Problem: malformed},
		{Name: "duplicate names", Hex: raw(`{"type":"req_end","type":"abort"}`), Problem: malformed},
		{Name: "res_end with no receipt", Hex: raw(`{"type":"res_end"}`), Problem: malformed},
		{Name: "abort with no problem", Hex: raw(`{"type":"abort"}`), Problem: malformed},
		{Name: "line break in a content type", Hex: raw(`{"type":"res_chunk","content_type":"a\r\nb"}`), Problem: malformed},
	}, func(t *testing.T, v stream) {
		var types []string
		for r := ahp.NewFrameReader(bytes.NewReader(v.Hex)); ; {
			f, err := r.Next()
			if err == io.EOF && v.Problem == "" {
				break
			}
			if !accepted(t, err, v.Problem) {
				return
			}
			accepted(t, r.Payload(make([]byte, f.Size)), "")
			types = append(types, string(f.Type))
		}
		equal(t, strings.Join(types, " "), v.Types)
	})
}
