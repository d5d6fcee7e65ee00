package task_test

import (
	"bytes"
	"context"
	"errors"
	"io"
	"log/slog"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
	p2p "github.com/libp2p/go-libp2p/core/network"

	"github.com/souk/souk/node"
	"github.com/souk/souk/node/network"
	"github.com/souk/souk/node/network/networktest"
	"github.com/souk/souk/node/task"
	"github.com/souk/souk/protocol"
	"github.com/souk/souk/protocol/ahp"
	"github.com/souk/souk/protocol/msg"
	"github.com/souk/souk/protocol/tool"
	"github.com/souk/souk/store"
)

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// A scene is a provider of "echo", and a sender whose streams the test writes by hand.
type scene struct {
	t                *testing.T
	provider, sender *node.Node
	signer           *msg.Signer
	runs             atomic.Int32

	mu  sync.Mutex
	log bytes.Buffer
}

func (s *scene) Write(p []byte) (int, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.log.Write(p)
}

func newScene(t *testing.T) *scene {
	s, dir := &scene{t: t}, t.TempDir()
	st, err := store.Open(dir, store.Options{})
	check(t, err)
	s.signer = msg.Ed25519(st.Signer())
	check(t, st.Close())
	open := func(config node.Config) *node.Node {
		config.Network, config.Listen = "test", []string{networktest.Loopback}
		n, err := node.Open(t.Context(), config)
		check(t, err)
		t.Cleanup(func() { n.Close() })
		return n
	}
	s.provider, s.sender = open(node.Config{InMemory: true, Log: slog.New(slog.NewTextHandler(s, nil))}), open(node.Config{Dir: dir})
	check(t, s.provider.Share(tool.Tool{Name: "echo", Public: true, Handler: tool.HandlerFunc(func(_ context.Context, w tool.Writer, r *tool.Request) error {
		s.runs.Add(1)
		_, err := io.Copy(w, r.Body)
		return err
	})}))
	_, err = s.sender.Network().Dial(t.Context(), s.provider.Addrs()...)
	check(t, err)
	return s
}

// request returns the body of a task_request with a body of this size.
func (s *scene) request(id string, size int64, edit func(*ahp.Envelope)) msg.Body {
	e := ahp.Envelope{
		Consumer: s.sender.Key(), Provider: s.provider.Key(), Tool: ahp.ToolPath("echo"),
		Ceiling: "0", Unit: "sat", Nonce: id, Time: time.Now().Unix(), Once: true,
	}
	if edit != nil {
		edit(&e)
	}
	payload, err := json.Marshal(map[string]any{"capability": "echo", "envelope": e, "input": map[string]any{"has_body": true, "body_size": size}})
	check(s.t, err)
	return msg.Body{ID: id, Type: msg.TypeTaskRequest, Recipient: msg.DIDOf(s.provider.Key()).Address(), Payload: payload}
}

func (s *scene) sign(signer *msg.Signer, body msg.Body) []byte {
	m, err := signer.Sign(body)
	check(s.t, err)
	return m.Bytes()
}

func (s *scene) send(envelope []byte, offset int) p2p.Stream {
	stream, err := s.sender.Network().Host().NewStream(s.t.Context(), s.provider.Key().PeerID(), "/souk/task/1")
	check(s.t, err)
	stream.SetDeadline(time.Now().Add(20 * time.Second))
	s.t.Cleanup(func() { stream.Reset() })
	check(s.t, network.WriteJSON(stream, map[string]any{"messages": []jsontext.Value{envelope}, "offset": offset}))
	return stream
}

type frame struct {
	Messages []*msg.Message `json:"messages"`
	Need     int64          `json:"need"`
	Size     int64          `json:"size"`
}

func (s *scene) next(stream p2p.Stream) (f frame) {
	s.t.Helper()
	check(s.t, network.ReadJSON(stream, 1<<20, &f))
	return f
}

// last reads to the provider's last word.
func (s *scene) last(stream p2p.Stream) (output []byte, typ string, _ *protocol.Problem) {
	s.t.Helper()
	for {
		f := s.next(stream)
		piece := make([]byte, f.Size)
		_, err := io.ReadFull(stream, piece)
		check(s.t, err)
		output = append(output, piece...)
		for _, m := range f.Messages {
			if m.Type != msg.TypeTaskAccept {
				var said msg.Refusal
				check(s.t, m.Decode(&said))
				return output, m.Type, said.Problem
			}
		}
	}
}

func TestBadRequestsAreRefusedWithACauseAndLogged(t *testing.T) {
	s := newScene(t)
	st, err := store.OpenMemory(nil, store.Options{})
	check(t, err)
	defer st.Close()
	other := msg.Ed25519(st.Signer())
	edited := func(id string, edit func(*msg.Body)) []byte {
		body := s.request(id, 0, nil)
		edit(&body)
		return s.sign(s.signer, body)
	}
	once := s.sign(s.signer, s.request("replayed", 0, nil))
	if _, typ, problem := s.last(s.send(once, 0)); typ != msg.TypeTaskResult || problem != nil {
		t.Fatal(typ, problem)
	}
	for _, c := range []struct {
		raw  []byte
		kind protocol.Kind
	}{
		{once, protocol.Replay},
		{bytes.Replace(s.sign(s.signer, s.request("forged", 0, nil)), []byte(`"echo"`), []byte(`"evil"`), 1), protocol.BadSignature},
		{s.sign(other, s.request("anothers", 0, nil)), protocol.Forbidden},
		{edited("astray", func(b *msg.Body) { b.Recipient = other.DID().Address() }), protocol.Mismatch},
		{edited("stale", func(b *msg.Body) { b.CreatedAt = time.Now().Add(-time.Hour).UnixMilli() }), protocol.Expired},
		{edited("mail", func(b *msg.Body) { b.Type = "note" }), protocol.WrongType},
		{s.sign(s.signer, s.request("billed", 0, func(e *ahp.Envelope) { e.Consumer = s.provider.Key() })), protocol.EnvelopeMismatch},
		{s.sign(s.signer, s.request("no-nonce", 0, func(e *ahp.Envelope) { e.Nonce = "" })), protocol.Malformed},
		{s.sign(s.signer, s.request("negative", -1, nil)), protocol.Malformed},
		{s.sign(s.signer, s.request("huge", task.MaxBytes+1, nil)), protocol.TooLarge},
		{s.sign(s.signer, s.request("large-for-a-stranger", 65<<20, nil)), protocol.TooLarge},
		{s.sign(s.signer, s.request("absent", 0, func(e *ahp.Envelope) { e.Tool = ahp.ToolPath("other") })), protocol.NotFound},
	} {
		id := msg.IDOf(c.raw)
		if _, _, problem := s.last(s.send(c.raw, 0)); problem == nil || problem.Kind() != c.kind {
			t.Errorf("%s: want %s, got %+v", id, c.kind, problem)
		}
		if s.mu.Lock(); !strings.Contains(s.log.String(), "msg_id="+id) {
			t.Errorf("%s is not in the log", id)
		}
		s.mu.Unlock()
	}
	if s.runs.Load() != 1 {
		t.Fatalf("%d runs", s.runs.Load())
	}
}

func TestBodyAndOutputResumeByOffset(t *testing.T) {
	s, body := newScene(t), bytes.Repeat([]byte("0123456"), 30_000)
	request := s.request("long", int64(len(body)), nil)
	stream := s.send(s.sign(s.signer, request), 0)
	stream.Write(body[s.next(stream).Need:150_000])
	stream.CloseWrite()
	io.Copy(io.Discard, stream)

	stream = s.send(s.sign(s.signer, request), 0)
	if need := s.next(stream).Need; need != 2*65536 || s.runs.Load() != 0 {
		t.Fatalf("it asks from %d, after %d runs", need, s.runs.Load())
	}
	stream.Write(body[2*65536:])
	if output, _, problem := s.last(stream); problem != nil || !bytes.Equal(output, body) {
		t.Fatal(len(output), problem)
	}
	if output, _, problem := s.last(s.send(s.sign(s.signer, request), 99_999)); problem != nil || !bytes.Equal(output, body[99_999:]) || s.runs.Load() != 1 {
		t.Fatal(len(output), problem, s.runs.Load())
	}
}

func TestWhatIsNoLongerKeptDoesNotRunAgain(t *testing.T) {
	s := newScene(t)
	request := s.request("uncollected", 0, nil)
	s.last(s.send(s.sign(s.signer, request), 0))
	s.provider.Tasks().Sweep(task.Kept - time.Hour)
	if _, _, problem := s.last(s.send(s.sign(s.signer, request), 0)); problem != nil {
		t.Fatal(problem)
	}
	s.provider.Tasks().Sweep(task.Kept + time.Hour)
	if _, _, problem := s.last(s.send(s.sign(s.signer, request), 0)); problem == nil || !problem.Is(protocol.ResultGone) {
		t.Fatal(problem)
	}
	old := s.request("ancient", 0, func(e *ahp.Envelope) { e.Time = time.Now().Add(-task.Kept - time.Hour).Unix() })
	if _, _, problem := s.last(s.send(s.sign(s.signer, old), 0)); problem == nil || !problem.Is(protocol.OutcomeUnknown) || s.runs.Load() != 1 {
		t.Fatal(problem, s.runs.Load())
	}

	submitted, err := s.sender.Submit(t.Context(), task.Request{Request: node.Request{Tool: "echo", Provider: s.provider.Key(), Data: make([]byte, 100_000)}})
	check(t, err)
	_, err = s.sender.Tasks().Wait(t.Context(), nil, submitted.ID, task.Reader{})
	check(t, err)
	s.sender.Tasks().Sweep(task.Kept + time.Hour)
	if _, err := s.sender.Tasks().Status(nil, submitted.ID); !errors.Is(err, protocol.NotFound) {
		t.Fatal(err)
	}
	networktest.Eventually(t, "all room is given back", func() bool { return s.sender.Tasks().Accounts()+s.provider.Tasks().Accounts() == 0 })
}
