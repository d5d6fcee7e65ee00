package hub

import (
	"context"
	"io"
	"net/http"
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

func (s *server) socket(w http.ResponseWriter, r *http.Request) error {
	leave, err := s.greetings.Enter(party(r))
	if err != nil {
		return err
	}
	at := s.greetings // the gate that the connection is counted in, until its device is approved
	defer func() {
		if at != nil {
			leave()
		}
	}()
	// checkSite has judged the origin.
	conn, err := websocket.Accept(w, r, &websocket.AcceptOptions{InsecureSkipVerify: true})
	if err != nil {
		return nil // Accept has answered
	}
	defer conn.CloseNow()
	conn.SetReadLimit(maxRead)
	link := &socket{conn}
	defer s.hub.Gone(link)

	ctx, cancel := context.WithCancel(r.Context())
	defer cancel()
	silence := time.AfterFunc(greetingWait, cancel)
	defer silence.Stop()
	refusals := rate.NewLimiter(refusalsPerSecond, refusalBurst)
	for answer := s.hub.Challenge(link); answer == nil || link.Send(ctx, answer) == nil; {
		_, frame, err := conn.Reader(ctx)
		if err != nil {
			break
		}
		raw, err := readEnvelope(frame, msg.MaxSize)
		switch {
		case err == nil:
			answer, err = s.hub.Receive(ctx, raw, link)
		case len(raw) > msg.MaxSize:
			link.Send(ctx, s.hub.Refuse(raw, err))
			if _, err := io.Copy(io.Discard, frame); err != nil {
				return nil
			}
			answer = nil
		default:
			return nil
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
			if leave, err = s.unapproved.Enter(party(r)); err != nil {
				at = nil
				conn.Close(websocket.StatusTryAgainLater, "too many devices that are not approved are connected")
				break
			}
			at = s.unapproved
		}
	}
	return nil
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
