package hub

import (
	"bufio"
	"cmp"
	"context"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"net/netip"
	"runtime/debug"
	"time"

	"github.com/coder/websocket"
	"golang.org/x/time/rate"

	"github.com/souk/souk/protocol"
	"github.com/souk/souk/protocol/msg"
)

// Limits on a WebSocket, past which it is closed.
const (
	greetingWait = 30 * time.Second // for the first envelope that the hub takes
	silenceWait  = 5 * time.Minute  // for each later one
	sendWait     = 3 * time.Second  // for the device, or the broker, to take one

	refusalsPerSecond, refusalBurst = 10, 100
)

// A socket is the link of a device on WebSocket.
type socket struct{ conn *websocket.Conn }

func (*socket) Protocol() string { return "ws" }

func (s *socket) Send(ctx context.Context, raw []byte) error {
	// A context that ends during a write closes the connection, so only the device's slowness may.
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), sendWait)
	defer cancel()
	if err := s.conn.Write(ctx, websocket.MessageText, raw); err != nil {
		return protocol.Unreachable.Errorf("write to the device: %w", err)
	}
	return nil
}

// socket accepts a WebSocket and returns, so that the server lets go of the request, its
// buffers and its stack, which weigh more than all else that a device costs.
func (s *server) socket(w http.ResponseWriter, r *http.Request) error {
	from := party(r)
	unlink, err := s.links.Enter(from)
	if err != nil {
		return err
	}
	leave, err := s.greetings.Enter(from)
	if err != nil {
		unlink()
		return err
	}
	// checkSite has judged the origin.
	taken := &lean{ResponseWriter: w}
	conn, err := websocket.Accept(taken, r, &websocket.AcceptOptions{InsecureSkipVerify: true})
	if err != nil {
		leave()
		unlink()
		return nil // Accept has answered
	}
	ctx, logf := surroundings(r)
	raw := taken.conn
	context.AfterFunc(r.Context(), func() {
		defer unlink()
		defer func() {
			if cause := recover(); cause != nil { // as the server does for a request
				logf("panic serving %v: %v\n%s", from, cause, debug.Stack())
			}
		}()
		raw.SetDeadline(time.Time{}) // the server set one as the request ended
		s.converse(ctx, conn, from, leave)
	})
	return nil
}

// surroundings returns the context and the log of a request's server, which outlast the request.
func surroundings(r *http.Request) (ctx context.Context, logf func(string, ...any)) {
	server := r.Context().Value(http.ServerContextKey).(*http.Server)
	if ctx = context.Background(); server.BaseContext != nil {
		ctx = server.BaseContext(nil)
	}
	return ctx, cmp.Or(server.ErrorLog, log.Default()).Printf
}

// lean gives a WebSocket a read buffer that fits a usual envelope. A larger one is read past it.
type lean struct {
	http.ResponseWriter
	conn net.Conn
}

func (w *lean) Hijack() (net.Conn, *bufio.ReadWriter, error) {
	conn, buffers, err := http.NewResponseController(w.ResponseWriter).Hijack()
	if w.conn = conn; err == nil && buffers.Reader.Buffered() == 0 {
		buffers.Reader = bufio.NewReaderSize(conn, 1<<10)
	}
	return conn, buffers, err
}

// converse serves a WebSocket until it closes. leave takes it out of the greetings.
func (s *server) converse(ctx context.Context, conn *websocket.Conn, from netip.Addr, leave func()) {
	at := s.greetings // the gate that the connection is counted in, until its device is approved
	defer func() {
		if at != nil {
			leave()
		}
	}()
	defer conn.CloseNow()
	conn.SetReadLimit(maxRead)
	link := &socket{conn}
	defer s.hub.Gone(link)

	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	silence := time.AfterFunc(greetingWait, cancel)
	defer silence.Stop()
	refusals := rate.NewLimiter(refusalsPerSecond, refusalBurst)
	var answer []byte
	aside(func() { answer = s.hub.Challenge(link) })
	for answer == nil || link.Send(ctx, answer) == nil {
		_, frame, err := conn.Reader(ctx)
		if err != nil {
			break
		}
		raw, err := readEnvelope(frame, msg.MaxSize)
		switch {
		case err == nil:
			aside(func() { answer, err = s.hub.Receive(ctx, raw, link) })
		case len(raw) > msg.MaxSize:
			link.Send(ctx, s.hub.Refuse(msg.IDOf(raw), err))
			if _, err := io.Copy(io.Discard, frame); err != nil {
				return
			}
			answer = nil
		default:
			return
		}
		if err != nil {
			if refusals.Allow() {
				continue
			}
			conn.Close(websocket.StatusPolicyViolation, "too many envelopes were refused")
			break
		}
		silence.Reset(silenceWait)
		if at == nil {
			continue
		}
		if _, approved := s.hub.Holder(link); approved {
			leave()
			at = nil
		} else if at == s.greetings {
			leave()
			if leave, err = s.unapproved.Enter(from); err != nil {
				at = nil
				conn.Close(websocket.StatusTryAgainLater, "too many devices that are not approved are connected")
				break
			}
			at = s.unapproved
		}
	}
}

// aside runs deep work on a stack of its own, and waits. That of a connection, which is idle
// nearly always, would stay as large as signatures and the store have made it.
func aside(work func()) {
	panicked := make(chan string, 1)
	go func() {
		defer close(panicked)
		defer func() {
			if cause := recover(); cause != nil {
				panicked <- fmt.Sprintf("%v\n%s", cause, debug.Stack())
			}
		}()
		work()
	}()
	if cause, did := <-panicked; did {
		panic(cause)
	}
}

// readEnvelope returns what it read also with an error, so that the refusal can name the msg_id.
func readEnvelope(r io.Reader, limit int) ([]byte, error) {
	raw, err := io.ReadAll(io.LimitReader(r, int64(limit)+1))
	if len(raw) > limit {
		return raw, protocol.TooLarge.Errorf("the envelope is over the limit of %d bytes", limit)
	} else if err != nil && protocol.ProblemOf(err).Kind() == protocol.Internal {
		return raw, protocol.Malformed.Errorf("read the envelope: %w", err)
	}
	return raw, err
}
