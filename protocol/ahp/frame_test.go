package ahp

import (
	"bytes"
	"errors"
	"io"
	"strings"
	"testing"
	"testing/iotest"

	"pgregory.net/rapid"

	"github.com/souk/souk/protocol"
)

func next(r *FrameReader) (*Frame, []byte, error) {
	f, err := r.Next()
	if err != nil {
		return nil, nil, err
	}
	payload := make([]byte, f.Size)
	return f, payload, r.Payload(payload)
}

func TestACutStreamGivesItsWholeFramesAndNoMore(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		var stream []byte
		var ends []int
		chunks := rapid.SliceOfN(rapid.SliceOf(rapid.Byte()), 1, 5).Draw(t, "chunks")
		for _, chunk := range chunks {
			stream, _ = AppendFrame(stream, &Frame{Type: ResChunk, ContentType: strings.Repeat("a", 150)}, chunk)
			ends = append(ends, len(stream))
		}
		cut := rapid.OneOf(rapid.IntRange(0, len(stream)), rapid.SampledFrom(ends)).Draw(t, "cut")
		r, start := NewFrameReader(iotest.OneByteReader(bytes.NewReader(stream[:cut]))), 0
		for i := 0; i < len(ends) && ends[i] <= cut; i++ {
			if _, payload, err := next(r); err != nil || !bytes.Equal(payload, chunks[i]) {
				t.Fatalf("frame %d gave %x, %v", i, payload, err)
			}
			start = ends[i]
		}
		want := io.ErrUnexpectedEOF
		if cut == start {
			want = io.EOF
		}
		if _, _, err := next(r); err != want {
			t.Fatalf("got %v, want %v", err, want)
		}
	})
}

func TestALongProblemFitsBesideTheLargestPapers(t *testing.T) {
	text := func(size int) []byte { return []byte(`"` + strings.Repeat("a", size-2) + `"`) }
	for _, size := range []int{maxDetail, 1 << 20} {
		problem := protocol.ToolFailed.Errorf("oops%s", strings.Repeat("\x01", size-4))
		stream, err := AppendFrame(nil, &Frame{Type: ResEnd, Receipt: text(MaxReceipt), Settlement: text(2 << 10), Problem: problem}, nil)
		if err != nil {
			t.Fatal(err)
		}
		f, err := NewFrameReader(bytes.NewReader(stream)).Next()
		if err != nil || !errors.Is(f.Problem, protocol.ToolFailed) || !strings.HasPrefix(f.Problem.Detail, "oops") || len(problem.Detail) != size {
			t.Errorf("a detail of %d bytes: %v", size, err)
		}
	}
}

func TestAppendFrameRefusesWhatNoReaderTakes(t *testing.T) {
	for _, c := range []struct {
		frame Frame
		size  int
		want  error
	}{
		{Frame{Type: ReqChunk}, MaxChunk, nil},
		{Frame{Type: ReqChunk}, MaxChunk + 1, protocol.TooLarge},
		{Frame{Type: ResChunk, ContentType: "text/\xff"}, 0, protocol.Malformed},
		{Frame{Type: Abort, Problem: protocol.Internal.Errorf("no").WithHint("%65536s", "")}, 0, protocol.TooLarge},
	} {
		if stream, err := AppendFrame(nil, &c.frame, make([]byte, c.size)); !errors.Is(err, c.want) || err != nil && stream != nil {
			t.Errorf("%s of %d bytes: got %v, want %v", c.frame.Type, c.size, err, c.want)
		}
	}
}

func FuzzFrameReader(f *testing.F) {
	envelope := Envelope{Consumer: key, Tool: "/tool/a", Ceiling: "0", Nonce: "n"}
	stream, _ := AppendFrame(nil, &Frame{Type: Req, Envelope: envelope.InFrame()}, []byte("{}"))
	stream, _ = AppendFrame(stream, &Frame{Type: Abort, Problem: protocol.Limit.Errorf("busy")}, nil)
	f.Add(stream)
	f.Add(bytes.Repeat([]byte{0xff}, 12))
	f.Fuzz(func(t *testing.T, stream []byte) {
		for r := NewFrameReader(bytes.NewReader(stream)); ; {
			frame, payload, err := next(r)
			if err == io.EOF || err == io.ErrUnexpectedEOF || errors.As(err, new(*protocol.Problem)) {
				return
			} else if err != nil {
				t.Fatalf("refused with no kind: %v", err)
			}
			if _, err := AppendFrame(nil, frame, payload); err != nil && !errors.Is(err, protocol.TooLarge) {
				t.Fatalf("it was read, but cannot be written: %v", err)
			}
		}
	})
}
