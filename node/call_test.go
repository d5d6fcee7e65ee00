package node_test

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"math/rand/v2"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/iotest"
	"time"

	"github.com/souk/souk/node"
	"github.com/souk/souk/protocol"
	"github.com/souk/souk/protocol/ahp"
	"github.com/souk/souk/protocol/tool"
	"github.com/souk/souk/store"
)

func randomBytes(size int) []byte {
	data := make([]byte, size)
	rand.NewChaCha8([32]byte{}).Read(data)
	return data
}

func TestBodiesPassUnchanged(t *testing.T) {
	everyWay(t, func(t *testing.T, provider, consumer *node.Node) {
		share(t, provider, tool.Tool{Name: "echo"}, echo)
		for _, size := range []int{0, 1, ahp.MaxChunk - 1, ahp.MaxChunk, 2 * ahp.MaxChunk, 2*ahp.MaxChunk + 1, 5 << 20} {
			data := randomBytes(size)
			want := protocol.HashOf(append([]byte("/tool/echo\n"), data...))
			for _, r := range []node.Request{
				{Tool: "echo", Data: data},
				{Tool: "echo", Body: iotest.DataErrReader(bytes.NewReader(data))},
				{Tool: "echo", Body: bytes.NewReader(data), BodySize: int64(size)},
			} {
				result := call(t, consumer, r)
				receipt := result.Receipt
				if !bytes.Equal(result.Data, data) || receipt.RequestHash != want || receipt.ResponseHash != protocol.HashOf(data) ||
					receipt.Usage != (ahp.Usage{In: int64(size), Out: int64(size)}) {
					t.Fatalf("%d bytes came back as %d, with %s", size, len(result.Data), receipt.Bytes())
				}
			}
		}
	})
}

func TestHandlerSeesTheCallersRequest(t *testing.T) {
	provider, consumer := pair(t)
	share(t, provider, tool.Tool{Name: "Doc Processing"}, func(_ context.Context, w tool.Writer, r *tool.Request) error {
		w.SetContentType("text/plain")
		_, err := fmt.Fprintf(w, "%s|%v|%s|%v|%d|%s", r.Tool, r.Caller == consumer.Key(), r.Params, r.HasBody, r.BodySize, r.ContentType)
		return err
	})
	for want, r := range map[string]node.Request{
		`Doc Processing|true|{"n": 9007199254740993}|false|0|`: {Tool: "doc_processing", Params: []byte(`{"n": 9007199254740993}`)},
		`Doc Processing|true|{}|true|0|image/png`:              {Tool: "DOC-PROCESSING", Data: []byte{}, ContentType: "image/png"},
		`Doc Processing|true|{"a":1}|true|3|`:                  {Tool: "doc processing", Params: map[string]int{"a": 1}, Data: []byte("abc")},
		`Doc Processing|true|{}|true|0|`:                       {Tool: "doc-processing", Body: strings.NewReader("abc")},
	} {
		if result := call(t, consumer, r); string(result.Data) != want || result.ContentType != "text/plain" {
			t.Errorf("want %s, got %s as %q", want, result.Data, result.ContentType)
		}
	}
}

func TestBothLedgersHoldTheCall(t *testing.T) {
	provider, consumer := pair(t)
	share(t, provider, tool.Tool{Name: "echo"}, echo)
	result := call(t, consumer, node.Request{Tool: "echo", Data: []byte("a secret")})
	for n, role := range map[*node.Node]store.Role{consumer: store.Consumer, provider: store.Provider} {
		all := rows(t, n)
		if len(all) != 1 || all[0].Role != role || all[0].With == n.Key() ||
			!bytes.Equal(all[0].Receipt, result.Receipt.Bytes()) || !bytes.Equal(all[0].Settlement, result.Settlement.Bytes()) {
			t.Errorf("the %s's ledger holds %+v", role, all)
		}
	}
}

func TestStreamsBothWaysAtOnce(t *testing.T) {
	everyWay(t, func(t *testing.T, provider, consumer *node.Node) {
		share(t, provider, tool.Tool{Name: "echo"}, echo)
		body, say := io.Pipe()
		hear, output := io.Pipe()
		done := inBackground(t.Context(), consumer, node.Request{Tool: "echo", Body: body, Output: output})
		answers := bufio.NewReader(hear)
		for _, line := range []string{"one\n", "two\n", "three\n"} {
			io.WriteString(say, line)
			if got, err := answers.ReadString('\n'); got != line {
				t.Fatalf("said %q, heard %q, %v", line, got, err)
			}
		}
		say.Close()
		if err := <-done; err != nil {
			t.Fatal(err)
		}
	})
}

func TestToolNeedNotReadItsBody(t *testing.T) {
	everyWay(t, func(t *testing.T, provider, consumer *node.Node) {
		share(t, provider, tool.Tool{Name: "deaf"}, func(context.Context, tool.Writer, *tool.Request) error { return nil })
		if usage := call(t, consumer, node.Request{Tool: "deaf", Data: make([]byte, 3<<20)}).Receipt.Usage; usage.In != 3<<20 {
			t.Errorf("usage is %+v", usage)
		}
	})
}

func TestHangingUpCancelsTheTool(t *testing.T) {
	everyWay(t, func(t *testing.T, provider, consumer *node.Node) {
		started, ended := make(chan bool), make(chan bool)
		share(t, provider, tool.Tool{Name: "hang"}, func(ctx context.Context, _ tool.Writer, _ *tool.Request) error {
			started <- true
			<-ctx.Done()
			ended <- true
			return ctx.Err()
		})
		// A large body that the tool never reads blocks the stream's own reader.
		for _, size := range []int{1, 32 << 20} {
			ctx, hangUp := context.WithCancel(t.Context())
			sent := &countingReader{Reader: bytes.NewReader(make([]byte, size))}
			done := inBackground(ctx, consumer, node.Request{Tool: "hang", Body: sent})
			<-started
			awaitThat(t, "the body has backed up", func() bool { return sent.n.Load() >= int64(min(size, 6*ahp.MaxChunk)) })
			hangUp()
			if err := <-done; !errors.Is(err, context.Canceled) {
				t.Fatalf("the call gave %v", err)
			}
			<-ended
		}
		if all := rows(t, consumer); len(all) > 0 {
			t.Errorf("the ledger holds %+v", all)
		}
	})
}

type countingReader struct {
	io.Reader
	n atomic.Int64
}

func (r *countingReader) Read(p []byte) (int, error) {
	n, err := r.Reader.Read(p)
	r.n.Add(int64(n))
	return n, err
}

func TestBodyThatBreaksIsNotTakenForWhole(t *testing.T) {
	everyWay(t, func(t *testing.T, provider, consumer *node.Node) {
		var whole atomic.Int32
		share(t, provider, tool.Tool{Name: "read"}, func(_ context.Context, _ tool.Writer, r *tool.Request) error {
			_, err := r.ReadBody()
			if err == nil {
				whole.Add(1)
			}
			return err
		})
		broken := errors.New("the disk fell out")
		_, err := consumer.Call(t.Context(), node.Request{Tool: "read", Body: io.MultiReader(strings.NewReader("half"), iotest.ErrReader(broken))})
		if !errors.Is(err, broken) {
			t.Errorf("the call gave %v", err)
		}
		for _, size := range []int64{3, 5} {
			failing(t, consumer, node.Request{Tool: "read", Body: strings.NewReader("four"), BodySize: size}, protocol.EnvelopeMismatch, "declared")
		}
		provider.Close()
		if whole.Load() > 0 {
			t.Error("the tool read a broken body to a clean end")
		}
	})
}

type syncedBuffer struct {
	mu   sync.Mutex
	text strings.Builder
}

func (b *syncedBuffer) Write(p []byte) (int, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.text.Write(p)
}

func (b *syncedBuffer) String() string {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.text.String()
}

func TestFailedToolTellsItsOperatorMoreThanItsCaller(t *testing.T) {
	var log syncedBuffer
	provider := start(t, node.Config{Log: slog.New(slog.NewTextHandler(&log, nil))})
	consumer := start(t, node.Config{}, provider)
	for i, test := range []struct {
		fail func() error
		told string
	}{
		{func() error { return errors.New("password hunter2") }, "its operator's log has the cause"},
		{func() error { return fmt.Errorf("%w: hunter2", tool.Errorf("no such\x1b[2J city")) }, "no such[2J city"},
		{func() error { return protocol.NotFound.Errorf("no tool hunter2") }, "its operator's log has the cause"},
		{func() error { panic("hunter2") }, "its operator's log has the cause"},
	} {
		name := fmt.Sprint("fail", i)
		share(t, provider, tool.Tool{Name: name}, func(_ context.Context, w tool.Writer, _ *tool.Request) error {
			io.WriteString(w, "part")
			return test.fail()
		})
		result, err := consumer.Call(t.Context(), node.Request{Tool: name, Provider: provider.Key()})
		if !errors.Is(err, protocol.ToolFailed) || !strings.Contains(err.Error(), test.told) || strings.Contains(err.Error(), "hunter2") {
			t.Fatalf("%s: the caller was told %v", name, err)
		}
		if result.Receipt.Error != protocol.ToolFailed || string(result.Data) != "part" {
			t.Errorf("%s: got %q and %s", name, result.Data, result.Receipt.Bytes())
		}
		if logged := log.String(); strings.Count(logged, "hunter2") != i+1 || !strings.Contains(logged, string(result.Settlement.ID)) {
			t.Errorf("%s: the log has %s", name, logged)
		}
		if _, err := consumer.Rate(t.Context(), result.Receipt.ID, 1); err != nil {
			t.Errorf("%s cannot be rated: %v", name, err)
		}
	}
}

func TestToolThatHangsRunsOutOfTime(t *testing.T) {
	everyWay(t, func(t *testing.T, provider, consumer *node.Node) {
		share(t, provider, tool.Tool{Name: "hang", Timeout: 50 * time.Millisecond}, func(ctx context.Context, w tool.Writer, _ *tool.Request) error {
			for ctx.Err() == nil {
				w.Write([]byte("."))
			}
			return ctx.Err()
		})
		if result := failing(t, consumer, node.Request{Tool: "hang"}, protocol.Timeout, "did not finish in its 50ms"); result.Receipt.Error != protocol.Timeout {
			t.Errorf("the receipt is %s", result.Receipt.Bytes())
		}
	})
}

func TestParametersAreCheckedBeforeTheToolRuns(t *testing.T) {
	provider, consumer := pair(t)
	var runs atomic.Int32
	share(t, provider, tool.Tool{Name: "count", Params: `{"type": "object", "required": ["n"], "properties": {"n": {"type": "integer"}}}`}, counted(&runs))
	for params, words := range map[string]string{
		`{}`:              `"n"`,
		`{"n": "three"}`:  "integer",
		`{"n": 1, "n":2}`: "duplicate",
		`[1]`:             "not a JSON object",
		`{"n": `:          "invalid JSON",
	} {
		// The refusal must also overtake a body that is still being sent.
		failing(t, consumer, node.Request{Tool: "count", Params: []byte(params), Data: make([]byte, 2<<20)}, protocol.InvalidParams, words)
	}
	failing(t, consumer, node.Request{Tool: "count", Params: map[string]string{"n": strings.Repeat("x", ahp.MaxParams)}}, protocol.TooLarge, "limit")
	call(t, consumer, node.Request{Tool: "count", Params: []byte(`{"n": 9007199254740993}`)})
	call(t, consumer, node.Request{Tool: "count", Params: map[string]any{"n": 1, "pad": strings.Repeat("x", ahp.MaxParams-100)}})
	if runs.Load() != 2 {
		t.Errorf("the tool ran %d times", runs.Load())
	}
}

func TestBadToolsAreNotShared(t *testing.T) {
	n := start(t, node.Config{})
	handler := tool.HandlerFunc(echo)
	for words, bad := range map[string]tool.Tool{
		"say who may call": {Name: "a", Handler: handler},
		"both public":      {Name: "a", Handler: handler, Public: true, To: []protocol.Key{n.Key()}},
		"no handler":       {Name: "a", Public: true},
		"cannot name":      {Name: "a@b", Handler: handler, Public: true},
		"timeout":          {Name: "a", Handler: handler, Public: true, Timeout: -1},
		"invalid JSON":     {Name: "a", Handler: handler, Public: true, Params: `{`},
		"remote":           {Name: "a", Handler: handler, Public: true, Params: `{"$ref": "http://127.0.0.1:1/schema"}`},
		"version":          {Name: "a", Handler: handler, Public: true, Params: `{"$schema": "http://json-schema.org/draft-03/schema#"}`},
		"refers to itself": {Name: "a", Handler: handler, Public: true, Params: `{"properties": {"x": {"$ref": "#/$defs/a"}}, "$defs": {"a": {"allOf": [{"$ref": "#/$defs/a"}]}}}`},
	} {
		if err := n.Share(bad); !errors.Is(err, protocol.Malformed) || !strings.Contains(err.Error(), words) {
			t.Errorf("want %q, got %v", words, err)
		}
	}
	if tools := n.Shelf().Tools(); len(tools) > 0 {
		t.Errorf("the shelf holds %+v", tools)
	}
}

func TestCallerPastItsLimitIsToldWhichAndWhen(t *testing.T) {
	provider, consumer := pair(t)
	const limit = 64 // of a stranger's running calls
	started, finish := make(chan bool, limit+1), make(chan bool)
	share(t, provider, tool.Tool{Name: "wait"}, func(context.Context, tool.Writer, *tool.Request) error {
		started <- true
		<-finish
		return nil
	})
	var calls []<-chan error
	for range limit {
		calls = append(calls, inBackground(t.Context(), consumer, node.Request{Tool: "wait"}))
		<-started
	}
	_, err := consumer.Call(t.Context(), node.Request{Tool: "wait"})
	if p := protocol.ProblemOf(err); !errors.Is(err, protocol.Limit) || p.Limit != "running_calls" || p.RetryAfter != 1 {
		t.Errorf("the refusal is %+v", p)
	}
	// Someone else is not held up.
	calls = append(calls, inBackground(t.Context(), start(t, node.Config{}, provider), node.Request{Tool: "wait", Provider: provider.Key()}))
	<-started
	close(finish)
	for _, done := range calls {
		if err := <-done; err != nil {
			t.Error(err)
		}
	}
	call(t, consumer, node.Request{Tool: "wait"})
}

func TestCallsBeyondAToolsConcurrencyWait(t *testing.T) {
	provider, consumer := pair(t)
	var running, overlaps atomic.Int32
	share(t, provider, tool.Tool{Name: "one", Concurrency: 1}, func(ctx context.Context, w tool.Writer, r *tool.Request) error {
		if running.Add(1) > 1 {
			overlaps.Add(1)
		}
		defer running.Add(-1)
		return echo(ctx, w, r)
	})
	var calls []<-chan error
	for range 20 {
		calls = append(calls, inBackground(t.Context(), consumer, node.Request{Tool: "one", Data: make([]byte, 1<<20)}))
	}
	for _, done := range calls {
		if err := <-done; err != nil {
			t.Error(err)
		}
	}
	if overlaps.Load() > 0 {
		t.Errorf("%d calls overlapped", overlaps.Load())
	}
}

func TestCloseEndsCallsOnBothSides(t *testing.T) {
	for _, side := range []string{"provider", "consumer"} {
		provider, consumer := pair(t)
		started := make(chan bool)
		share(t, provider, tool.Tool{Name: "hang"}, func(ctx context.Context, _ tool.Writer, _ *tool.Request) error {
			close(started)
			<-ctx.Done()
			return ctx.Err()
		})
		done := inBackground(t.Context(), consumer, node.Request{Tool: "hang"})
		<-started
		closing := map[string]*node.Node{"provider": provider, "consumer": consumer}[side]
		if err := errors.Join(closing.Close(), closing.Close()); err != nil {
			t.Fatal(err)
		}
		if err := <-done; !errors.Is(err, protocol.OutcomeUnknown) {
			t.Errorf("closing the %s gave %v", side, err)
		}
	}
}

func TestOutputThatBlocksDoesNotOutlastItsCall(t *testing.T) {
	provider, consumer := pair(t)
	share(t, provider, tool.Tool{Name: "echo"}, echo)
	hear, output := io.Pipe()
	defer hear.Close()
	ctx, hangUp := context.WithCancel(t.Context())
	cancelled := inBackground(ctx, consumer, node.Request{Tool: "echo", Data: []byte("ab"), Output: output})
	hear.Read(make([]byte, 1))
	hangUp()
	if err := <-cancelled; !errors.Is(err, context.Canceled) {
		t.Errorf("the call gave %v", err)
	}
}
