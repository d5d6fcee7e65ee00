package task

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"io"
	"strings"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
	p2p "github.com/libp2p/go-libp2p/core/network"

	"github.com/souk/souk/node/call"
	"github.com/souk/souk/node/network"
	"github.com/souk/souk/protocol"
	"github.com/souk/souk/protocol/ahp"
	"github.com/souk/souk/protocol/msg"
	"github.com/souk/souk/protocol/tool"
)

// What passes between a sender and its provider. docs/task-protocol.md describes it.

const (
	taskProtocol = "/souk/task/1"
	maxFrame     = 64 << 10
	keepAlive    = 20 * time.Second
	patience     = 3 * keepAlive // for any one read or write
	releaseWait  = 5 * time.Second
)

// terms is the payload of a task_request between nodes.
type terms struct {
	msg.TaskRequest
	Envelope ahp.Envelope `json:"envelope"`
	Input    input        `json:"input"`
}

func (t *terms) timeout() time.Duration {
	return time.Duration(t.ExecuteTimeout * float64(time.Second))
}

func (t *terms) check(sender, provider protocol.Key) error {
	switch in := t.Input; {
	case t.Envelope.Consumer != sender || t.Envelope.Provider != provider:
		return protocol.EnvelopeMismatch.Errorf("the call's envelope is not from the task's sender to its recipient")
	case !t.Envelope.Once || t.Params != nil || t.Body() != nil || min(in.ParamsSize, in.BodySize) < 0 || in.BodySize > 0 && !in.HasBody:
		return protocol.Malformed.Errorf("a task between nodes is once-only, and states the sizes of its input")
	case in.ParamsSize > ahp.MaxParams || len(t.ContentType) > ahp.MaxContentType || len(t.Capability) > 4*tool.MaxName:
		return protocol.TooLarge.Errorf("the task's parameters, content type or capability are too long")
	case in.BodySize > MaxBytes:
		return errTooLarge("body")
	case t.ExecuteTimeout < 0 || t.ExecuteTimeout > tool.MaxTimeout.Seconds():
		return protocol.Malformed.Errorf("a task's timeout is between 0 and %v", tool.MaxTimeout)
	case strings.ContainsFunc(t.ContentType, protocol.IsControl):
		return protocol.Malformed.Errorf("%.60q is not a content type", t.ContentType)
	}
	if err := t.Envelope.Check(); err != nil {
		return protocol.Malformed.Errorf("the call's envelope: %v", err)
	}
	return nil
}

// A visit is what a sender asks each time that it comes.
type visit struct {
	id       string
	terms    terms
	Cancel   bool
	From     int64 // how much output it has
	Restarts int   // of which run

	device *string // as its record's; it never travels
}

// news is what a provider says of a task. With a Refusal or an Outcome it is the last.
type news struct {
	Running  bool      `json:"running,omitzero"`
	Waiting  string    `json:"waiting,omitempty"`
	Restarts int       `json:"restarts,omitzero"`
	Head     call.Head `json:"head,omitzero"`
	Offset   int64     `json:"offset,omitzero"`

	// These travel in envelopes, or after the frame.
	data     []byte
	estimate time.Time
	progress *tool.Progress
	Refusal  *protocol.Problem `json:"-"` // it has never started, and the provider does not have it
	Outcome  *call.Outcome     `json:"-"` // with no receipt it has a problem
}

// A frame is one message of either side.
type frame struct {
	Messages []jsontext.Value `json:"messages,omitempty"` // signed envelopes
	Need     *int64           `json:"need,omitzero"`      // the input, from this offset
	Size     int              `json:"size,omitzero"`      // of the output that follows
	News     news             `json:",embed"`
}

// A wire is a stream with a deadline on every read and write, whose connection is kept open.
type wire struct {
	stream p2p.Stream
	in     *bufio.Reader
	out    *bufio.Writer
	peer   protocol.Key
	signer *msg.Signer
	close  func()
}

func (b *Board) newWire(ctx context.Context, s p2p.Stream) *wire {
	w := &wire{stream: s, peer: network.Remote(s), signer: b.signer}
	w.in, w.out = bufio.NewReader(w), bufio.NewWriter(w)
	conns := b.path.Network.Host().ConnManager()
	conns.Protect(s.Conn().RemotePeer(), s.ID())
	untie := context.AfterFunc(ctx, func() { s.Reset() })
	w.close = func() {
		untie()
		conns.Unprotect(s.Conn().RemotePeer(), s.ID())
		s.Close()
	}
	return w
}

func (w *wire) Read(p []byte) (int, error) {
	w.stream.SetReadDeadline(time.Now().Add(patience))
	return w.stream.Read(p)
}

func (w *wire) Write(p []byte) (int, error) {
	w.stream.SetWriteDeadline(time.Now().Add(patience))
	return w.stream.Write(p)
}

// sign adds an envelope to a frame. An empty id is a new one.
func (w *wire) sign(f *frame, id, typ string, payload any) error {
	raw, err := json.Marshal(payload)
	if err != nil {
		return err
	}
	m, err := w.signer.Sign(msg.Body{ID: id, Type: typ, Recipient: msg.DIDOf(w.peer).Address(), Payload: raw})
	if err == nil {
		f.Messages = append(f.Messages, m.Bytes())
	}
	return err
}

// open checks an envelope, which only the peer itself may have signed.
func (w *wire) open(raw []byte) (*msg.Message, error) {
	m, err := msg.Accept(raw, w.signer.DID(), time.Now())
	if err == nil && m.Sender != msg.DIDOf(w.peer) {
		return nil, protocol.Forbidden.Errorf("the message is from %s, and was brought by another", m.Sender.Short())
	}
	return m, err
}

func (w *wire) send(f *frame) error {
	f.Size = len(f.News.data)
	if err := network.WriteJSON(w.out, f); err != nil {
		return err
	}
	w.out.Write(f.News.data) // Flush reports a failure
	return w.out.Flush()
}

// readFrame reads a frame, and the output after it.
func readFrame(r io.Reader) (*frame, error) {
	f := new(frame)
	if err := network.ReadJSON(r, maxFrame, f); err != nil {
		return nil, err
	}
	n := &f.News
	if f.Size < 0 || f.Size > chunkSize || len(f.Messages) > 3 || n.Offset < 0 || n.Restarts < 0 || f.Need != nil && *f.Need < 0 {
		return nil, protocol.Malformed.Errorf("a task's frame has a number out of range")
	}
	n.Waiting, n.Head.ContentType = protocol.Printable(n.Waiting, 1000), protocol.Printable(n.Head.ContentType, ahp.MaxContentType)
	n.data = make([]byte, f.Size)
	if _, err := io.ReadFull(r, n.data); err != nil {
		return nil, err
	}
	return f, nil
}

func (b *Board) dial(ctx context.Context, provider protocol.Key) (*wire, error) {
	opening, cancel := context.WithTimeout(ctx, 15*time.Second)
	defer cancel()
	s, err := b.path.Network.Host().NewStream(opening, provider.PeerID(), taskProtocol)
	if err != nil {
		return nil, b.errLost(provider, err)
	}
	return b.newWire(ctx, s), nil
}

// errLost is Unreachable only if the provider's return will be noticed.
func (b *Board) errLost(provider protocol.Key, err error) error {
	kind := protocol.Unreachable
	if b.isNear(provider) {
		kind = protocol.Unavailable
	}
	return kind.Errorf("lost touch with %s: %v", provider.Short(), err)
}

// visit is the host's attend, at another node.
func (b *Board) visit(ctx context.Context, provider protocol.Key, v *visit, input *spool, hear func(*news) error) error {
	w, err := b.dial(ctx, provider)
	if err != nil {
		return err
	}
	defer w.close()
	f := &frame{News: news{Offset: v.From, Restarts: v.Restarts}}
	if err = w.sign(f, v.id, msg.TypeTaskRequest, &v.terms); err == nil && v.Cancel {
		err = w.sign(f, "", msg.TypeTaskCancel, msg.Reply{ReplyTo: v.id})
	}
	if err != nil {
		return &breach{err}
	}
	err = w.send(f)
	for asked := false; err == nil; {
		if f, err = readFrame(w.in); err != nil {
			break
		} else if f.Need != nil && asked {
			return &breach{protocol.Malformed.Errorf("the provider asked twice for the input")}
		} else if f.Need != nil {
			asked = true
			_, err = io.Copy(w, input.from(*f.Need))
			continue
		}
		for _, raw := range f.Messages {
			if err := w.decode(raw, v.id, &f.News); err != nil {
				b.log.Warn("a task's message is refused", "msg_id", msg.IDOf(raw), "task", v.id, "peer", provider, "cause", err)
				return err
			}
		}
		if err := hear(&f.News); err != nil || f.News.Refusal != nil || f.News.Outcome != nil {
			return err
		}
	}
	return b.errLost(provider, err)
}

// decode adds what one of a provider's envelopes says to its news.
func (w *wire) decode(raw []byte, id string, n *news) error {
	m, err := w.open(raw)
	if err != nil {
		return err
	}
	var reply msg.Refusal
	if err := m.Decode(&reply); err != nil {
		return err
	} else if m.Type == msg.TypeError {
		return reply.Err()
	} else if reply.ReplyTo != id {
		return protocol.Mismatch.Errorf("the provider answered about another task")
	}
	switch m.Type {
	case msg.TypeTaskReject:
		n.Refusal = reply.Err()
	case msg.TypeTaskAccept:
		var accept msg.TaskAccept
		// JSON has no years past 9999.
		if err = m.Decode(&accept); accept.EstimatedFinish > 0 && accept.EstimatedFinish < time.Now().AddDate(100, 0, 0).UnixMilli() {
			n.estimate = time.UnixMilli(accept.EstimatedFinish)
		}
	case msg.TypeTaskProgress:
		var p msg.TaskProgress
		err = m.Decode(&p)
		p.Message = protocol.Printable(p.Message, tool.MaxProgressMessage)
		n.progress = &p.Progress
	case msg.TypeTaskResult:
		var result msg.TaskResult
		err = m.Decode(&result)
		if n.Outcome = (&call.Outcome{Receipt: result.Receipt, Settlement: result.Settlement}); result.Problem != nil || len(result.Receipt) == 0 {
			n.Outcome.Problem = reply.Err()
		}
	}
	return err
}

// release tells a provider that a task's end is on disk here. If that is lost, the provider keeps it for longer.
func (b *Board) release(provider protocol.Key, id string) {
	ctx, cancel := context.WithTimeout(b.ctx, releaseWait)
	defer cancel()
	var err error
	if provider == b.self {
		err = b.host.release(ctx, provider, id)
	} else if w, failure := b.dial(ctx, provider); failure != nil {
		err = failure
	} else {
		defer w.close()
		f := new(frame)
		if err = w.sign(f, "", msg.TypeAck, msg.Reply{ReplyTo: id}); err == nil {
			err = w.send(f)
		}
		w.in.ReadByte() // the provider closes the stream when it is done
	}
	if err != nil && b.ctx.Err() == nil {
		b.log.Info("a provider was not told to drop a task", "task", id, "error", err)
	}
}

// answer serves a stream from a sender.
func (b *Board) answer(s p2p.Stream) {
	if !b.group.Enter() {
		s.Reset()
		return
	}
	defer b.group.Done()
	w := b.newWire(b.ctx, s)
	defer w.close()
	f, err := readFrame(w.in)
	var id string
	if err == nil {
		if len(f.Messages) > 0 {
			id = msg.IDOf(f.Messages[0])
		}
		err = b.serve(w, f)
	}
	if problem, ok := errors.AsType[*protocol.Problem](err); ok && b.ctx.Err() == nil {
		b.log.Warn("a task's message is refused", "msg_id", id, "peer", w.peer, "cause", err)
		if f := new(frame); w.sign(f, "", msg.TypeError, msg.Refusal{ReplyTo: id, Problem: problem}) == nil {
			w.send(f) // if it is lost, the sender comes again
		}
	}
}

// read returns the visit that a sender's frame asks for, or with none the task that it releases.
func (b *Board) read(w *wire, f *frame) (v *visit, released string, _ error) {
	for _, raw := range f.Messages {
		m, err := w.open(raw)
		if err != nil {
			return nil, "", err
		} else if again, _ := b.host.seen.ContainsOrAdd(protocol.HashOf(raw), true); again {
			return nil, "", protocol.Replay.Errorf("the message is a replay: a retry is signed afresh")
		}
		var reply msg.Reply
		switch err = m.Decode(&reply); {
		case err != nil:
		case v == nil && m.Type == msg.TypeAck:
			return nil, reply.ReplyTo, nil
		case v == nil && m.Type == msg.TypeTaskRequest:
			v = &visit{id: m.ID, From: f.News.Offset, Restarts: f.News.Restarts}
			err = cmp.Or(m.Decode(&v.terms), v.terms.check(w.peer, b.self))
		case v != nil && m.Type == msg.TypeTaskCancel && reply.ReplyTo == v.id:
			v.Cancel = true
		default:
			err = protocol.WrongType.Errorf("a message of type %q has no place here", m.Type)
		}
		if err != nil {
			return nil, "", err
		}
	}
	if v == nil {
		return nil, "", protocol.Malformed.Errorf("a task's stream starts with a task_request or an ack")
	}
	return v, "", nil
}

func (b *Board) serve(w *wire, f *frame) error {
	v, released, err := b.read(w, f)
	if err != nil {
		return err
	}
	ctx, hangUp := context.WithCancel(b.ctx)
	defer hangUp()
	if v == nil {
		defer time.AfterFunc(patience, hangUp).Stop()
		return b.host.release(ctx, w.peer, released)
	}
	fetch := func(from int64) (io.Reader, error) { return w.in, w.send(&frame{Need: &from}) }
	accepted := false
	return b.host.attend(ctx, w.peer, v, fetch, func(n *news) error {
		f, id := &frame{News: *n}, v.id
		if n.Refusal != nil {
			b.log.Info("a task is rejected", "msg_id", id, "peer", w.peer, "cause", n.Refusal)
			return cmp.Or(w.sign(f, "", msg.TypeTaskReject, msg.Refusal{ReplyTo: id, Problem: n.Refusal}), w.send(f))
		}
		var err error
		if !accepted && n.Outcome == nil {
			accepted = true
			err = w.sign(f, "", msg.TypeTaskAccept, msg.TaskAccept{ReplyTo: id, EstimatedFinish: max(n.estimate.UnixMilli(), 0)})
			b.group.Go(func() { // the sender has no more to say, so this ends when it leaves
				w.stream.SetReadDeadline(time.Time{})
				w.stream.Read(make([]byte, 1))
				hangUp()
			})
		}
		if n.progress != nil {
			w.sign(f, "", msg.TypeTaskProgress, msg.TaskProgress{ReplyTo: id, Progress: *n.progress}) // one with no JSON is dropped
		}
		if done := n.Outcome; done != nil && err == nil {
			err = w.sign(f, "", msg.TypeTaskResult, msg.TaskResult{ReplyTo: id, Receipt: done.Receipt, Settlement: done.Settlement, Problem: done.Problem})
		}
		if err != nil {
			return err
		}
		return w.send(f)
	})
}
