// Package link is the connection from a provider or consumer to a gateway: a WebSocket or
// a libp2p stream, on which both have proved their keys, and which carries many sessions.
// It knows nothing of calls or money. docs/gateway-protocol.md specifies it.
package link

import (
	"context"
	"io"
	"net"
	"sync/atomic"
	"time"

	p2pprotocol "github.com/libp2p/go-libp2p/core/protocol"
	"github.com/libp2p/go-yamux/v5"

	"github.com/souk/souk/protocol"
)

// A Role is what a party opens a link for.
type Role string

// On either kind of link the party opens sessions. On a provider's, so does the gateway.
const (
	RoleRegister Role = "register" // a provider's
	RoleSession  Role = "session"  // a consumer's
)

// Path returns where a gateway takes WebSockets for the role.
func (r Role) Path() string { return "/gateway/" + string(r) }

// Protocol returns the libp2p protocol of the role.
func (r Role) Protocol() p2pprotocol.ID { return p2pprotocol.ID("/souk/gateway/" + r + "/1") }

const (
	// MaxSessions is how many sessions can be open on a link.
	MaxSessions = 512
	// Window is the most of a session that waits unread, in bytes. It starts at a quarter of
	// this, and grows only while the reader keeps up.
	Window = 1 << 20
	// AskWithin is how long Ask waits if its context has no deadline.
	AskWithin = time.Minute

	// backlog is how many sessions wait to be accepted, each with its first window. An end
	// opens no more than that ahead of the other.
	backlog = 32

	keepAlive = 15 * time.Second
	stalled   = 30 * time.Second // a link that takes no bytes or answers no ping for this long is closed
)

// A Link is safe for use by many goroutines.
type Link struct {
	Hello Hello        // the gateway's, with this link's challenge
	Peer  protocol.Key // the other end, which has proved its key
	Role  Role

	// Arriving counts the bytes of large messages that are on their way in. Links that are given
	// the same one, before their first session, share its limit.
	Arriving *atomic.Int64

	mux        *yamux.Session
	maxControl int // that this end reads
}

func (l *Link) start(conn net.Conn, dialled bool) (err error) {
	config := yamux.DefaultConfig()
	config.LogOutput = io.Discard
	config.KeepAliveInterval, config.ConnectionWriteTimeout = keepAlive, stalled
	config.MaxStreamWindowSize, config.MaxMessageSize, config.ReadBufSize = Window, 128<<10, 16<<10
	// Open keeps to MaxSessions. The slack is for sessions whose end is still on its way.
	config.AcceptBacklog, config.MaxIncomingStreams = backlog, MaxSessions+64
	l.maxControl, l.Arriving = MaxControl, new(atomic.Int64)
	begin := yamux.Server
	switch {
	case dialled && l.Role == RoleSession:
		begin, config.MaxIncomingStreams = yamux.Client, 0
	case dialled:
		begin = yamux.Client
	case l.Role == RoleSession:
		l.maxControl = MaxQuestion
	}
	batched := newBatcher(conn)
	if l.mux, err = begin(batched, config, nil); err != nil {
		batched.Close()
	}
	return err
}

// Open starts a session. It waits for the other end only if that is far behind.
func (l *Link) Open(ctx context.Context) (*Session, error) {
	if l.mux.NumStreams() >= MaxSessions {
		return nil, protocol.LimitReached("sessions", time.Second, "at most %d sessions can be open on a link to a gateway", MaxSessions)
	}
	stream, err := l.mux.OpenStream(ctx)
	switch {
	case err == nil:
		return &Session{link: l, stream: stream}, nil
	case ctx.Err() != nil:
		return nil, ctx.Err()
	case err == yamux.ErrStreamsExhausted:
		l.Close() // so that it is dialled again
	}
	return nil, l.broken(err)
}

// Accept waits for a session that the other end opens. It fails once the link has ended.
func (l *Link) Accept() (*Session, error) {
	stream, err := l.mux.AcceptStream()
	if err != nil {
		return nil, l.broken(err)
	}
	return &Session{link: l, stream: stream}, nil
}

// Ask sends a question in a session of its own, and returns the answer. An answer
// that is an Abort comes as its problem.
func (l *Link) Ask(ctx context.Context, question *Control) (*Control, error) {
	if _, bounded := ctx.Deadline(); !bounded {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, AskWithin)
		defer cancel()
	}
	s, err := l.Open(ctx)
	if err != nil {
		return nil, err
	}
	defer s.Close()
	defer context.AfterFunc(ctx, func() { s.Reset() })()
	if err := s.WriteControl(question); err != nil && s.Flush() == nil {
		return nil, err // it could not be encoded
	}
	s.Flush() // if this fails, the reason is there to be read
	answer, err := s.ReadControl()
	switch {
	case err != nil && ctx.Err() != nil:
		return nil, ctx.Err()
	case err == io.EOF:
		return nil, l.broken(io.ErrUnexpectedEOF)
	case err != nil:
		return nil, err
	case answer.Type == TypeAbort:
		return nil, answer.Err()
	}
	return answer, nil
}

// RTT returns the link's smoothed round trip, or 0 if none has been measured yet.
func (l *Link) RTT() time.Duration { return l.mux.RTT() }

// Sessions returns how many sessions are open.
func (l *Link) Sessions() int { return l.mux.NumStreams() }

// Close ends the link and all its sessions at once. What has not left yet is lost.
func (l *Link) Close() error { return l.mux.Close() }

// Done is closed when the link has ended.
func (l *Link) Done() <-chan struct{} { return l.mux.CloseChan() }

// IsClosed reports whether the link has ended.
func (l *Link) IsClosed() bool { return l.mux.IsClosed() }

func (l *Link) broken(cause error) error {
	return protocol.Unreachable.Errorf("the link with %s broke: %w", l.Peer.Short(), cause)
}
