package hub

import (
	"context"
	"strings"
	"time"

	"github.com/souk/souk/protocol"
	"github.com/souk/souk/protocol/msg"
)

// A Link is a way to one device. It must be comparable, as a pointer is. A WebSocket is one
// Link from Challenge to Gone. An MQTT link sends to the topic of the envelope's sender. An HTTP
// link is never sent to, since Poll takes its place, and may be nil.
type Link interface {
	// Protocol returns "ws", "mqtt" or "http".
	Protocol() string
	// Send may be called at any time, and must not wait long.
	Send(ctx context.Context, raw []byte) error
}

const (
	overWS   = "ws"
	overMQTT = "mqtt"
	overHTTP = "http"
)

func protocolOf(link Link) string {
	if link == nil {
		return overHTTP
	}
	return link.Protocol()
}

// A socket is a WebSocket that has been greeted. It is nobody's until the challenge is
// answered, so an envelope that was overheard cannot claim it.
type socket struct {
	challenge msg.Challenge
	holder    msg.DID
}

// Challenge returns what a WebSocket is greeted with: the hub's DID, its time and a nonce.
// Gone must follow.
func (h *Hub) Challenge(link Link) []byte {
	challenge := msg.NewChallenge()
	h.mu.Lock()
	h.sockets[link] = &socket{challenge: challenge}
	h.mu.Unlock()
	raw, _ := h.compose(msg.TypeChallenge, msg.Anyone, challenge) // which is small and well formed
	return raw
}

// Holder returns who has answered a WebSocket's challenge, and whether that is an approved device.
func (h *Hub) Holder(link Link) (_ msg.DID, approved bool) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if socket := h.sockets[link]; socket != nil {
		d := h.devices[socket.holder]
		return socket.holder, d != nil && d.approved != nil
	}
	return "", false
}

// Gone says that a link has closed.
func (h *Hub) Gone(link Link) {
	h.mu.Lock()
	defer h.mu.Unlock()
	socket := h.sockets[link]
	if socket == nil {
		return // any other is tried again, until its device times out
	}
	delete(h.sockets, link)
	if d := h.devices[socket.holder]; d != nil && d.link == link {
		if d.link = nil; time.Until(d.until) > closedGrace {
			d.until = time.Now().Add(closedGrace)
		}
	}
}

// Time returns the hub's signed time, for a device with no clock.
func (h *Hub) Time(nonce string) ([]byte, error) {
	if nonce == "" || len(nonce) > msg.MaxID || strings.ContainsFunc(nonce, func(r rune) bool { return r <= ' ' || r > '~' }) {
		return nil, protocol.Malformed.Errorf("a nonce is 1 to %d printable ASCII characters, with no space", msg.MaxID)
	}
	return h.compose(msg.TypeTime, msg.Anyone, msg.Challenge{Nonce: nonce})
}

// greet handles a challenge_response.
func (h *Hub) greet(s *stay, m *msg.Message, link Link) (any, error) {
	h.mu.Lock()
	var err error
	if socket := h.sockets[link]; socket == nil {
		err = protocol.Unauthorized.Errorf("no challenge was sent on this link")
	} else if err = socket.challenge.Check(m, h.DID()); err == nil && socket.holder != "" && socket.holder != m.Sender {
		err = errOthersSocket()
	} else if err == nil {
		socket.holder = m.Sender
	}
	d := h.devices[m.Sender]
	declares := d != nil && d.declared().Endpoint.Protocol == overWS
	if err == nil && declares {
		d.link = nil // an older socket gives way
	}
	h.mu.Unlock()
	if err == nil && declares {
		h.heard(s, d, link)
	}
	return msg.Reply{ReplyTo: m.ID}, err
}

func errOthersSocket() error { return protocol.Mismatch.Errorf("this connection is another DID's") }

// checkSocket refuses what comes on a WebSocket that its sender has not shown to be its own.
func (h *Hub) checkSocket(m *msg.Message, link Link) error {
	if protocolOf(link) != overWS {
		return nil
	}
	switch holder, _ := h.Holder(link); holder {
	case m.Sender:
		return nil
	case "":
		return protocol.Unauthorized.Errorf("answer the challenge first, with a %s", msg.TypeResponse)
	}
	return errOthersSocket()
}

// checkTransport holds a device to the transport that it signed for, so that an envelope that
// was overheard on one cannot move it to another. Nothing is sent back later on HTTP.
func checkTransport(d *Declaration, link Link) error {
	if used := protocolOf(link); used != overHTTP && used != d.Endpoint.Protocol {
		return protocol.Mismatch.Errorf("the envelope came by %s, and the device's endpoint.protocol is %s", used, d.Endpoint.Protocol)
	}
	return nil
}

// heard notes that a fresh envelope, which is no replay, has come from a device.
func (h *Hub) heard(s *stay, d *device, link Link) {
	h.mu.Lock()
	back := !d.online()
	d.seen = time.Now()
	d.until, h.unsaved = d.seen.Add(onlineFor), h.unsaved || d.approved != nil
	switch used := protocolOf(link); {
	case used != d.declared().Endpoint.Protocol || d.ctx.Err() != nil:
	case used == overMQTT:
		d.link, back = link, back || d.link == nil
	case used == overWS && d.link == nil && h.sockets[link] != nil:
		d.link, back = link, true
	}
	approved := d.approved != nil
	h.mu.Unlock()
	h.reshelve(s, d)
	if back && approved {
		d.back.Fire()
		s.Mail.Retry()
	}
}

// send gives an envelope to a device's link, once. On HTTP it replaces any that waits under the id.
func (h *Hub) send(ctx context.Context, d *device, id string, raw []byte) error {
	h.mu.Lock()
	link, name, online, polls := d.link, d.name(), d.online(), d.declared().Endpoint.Protocol == overHTTP
	h.mu.Unlock()
	switch {
	case !online || link == nil && !polls:
		return protocol.Unreachable.Errorf("the device %q is not connected", name)
	case polls:
		return d.box.put(id, raw)
	}
	// A WebSocket closes if a write is cancelled, so one caller's leaving must not reach it.
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), sendWait)
	defer cancel()
	return link.Send(ctx, raw)
}

// tell sends what needs no answer, and may be lost.
func (h *Hub) tell(ctx context.Context, d *device, typ string, payload any) {
	m, err := h.signer.Compose(typ, d.did.Address(), payload)
	if err == nil {
		err = h.send(ctx, d, m.ID, m.Bytes())
	}
	if err != nil {
		h.log.Debug("a device was not told", "did", d.did, "type", typ, "error", err)
	}
}

func (h *Hub) compose(typ string, to msg.Address, payload any) ([]byte, error) {
	m, err := h.signer.Compose(typ, to, payload)
	if err != nil {
		return nil, err
	}
	return m.Bytes(), nil
}
