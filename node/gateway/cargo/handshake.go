package cargo

import (
	"github.com/flynn/noise"
	"github.com/go-json-experiment/json"

	"github.com/souk/souk/node/gateway/link"
	"github.com/souk/souk/protocol"
	"github.com/souk/souk/protocol/ahp"
)

// What Noise adds to the payloads of the two handshake messages.
const (
	firstOverhead  = 32 + 32 + 2*tagSize
	secondOverhead = 32 + tagSize
)

// A handshake is Noise_IK_25519_ChaChaPoly_BLAKE2s under way.
type handshake struct {
	*noise.HandshakeState
	curve
}

// newHandshake starts the consumer's half if it is given the provider's key.
func newHandshake(envelope *ahp.SignedEnvelope, own *Static, provider []byte) (*handshake, error) {
	prologue, err := protocol.Canonical(envelope.Bytes())
	if err != nil {
		return nil, err
	}
	h := &handshake{curve: curve{own, map[ahp.EncryptKey][]byte{}}}
	h.HandshakeState, err = noise.NewHandshakeState(noise.Config{
		CipherSuite:   noise.NewCipherSuite(h.curve, noise.CipherChaChaPoly, noise.HashBLAKE2s),
		Pattern:       noise.HandshakeIK,
		Initiator:     provider != nil,
		Prologue:      prologue,
		StaticKeypair: noise.DHKey{Private: own.private[:], Public: own.Binding.Encrypt[:]},
		PeerStatic:    provider,
		Random:        own.random,
	})
	return h, err
}

func errHandshake() error {
	return protocol.Mismatch.Errorf("the handshake failed: the provider's key is not the one that the consumer holds, or the envelope or a message was changed on the way")
}

// Initiate starts the consumer's end. It sends the first handshake message, behind whatever
// has been written to s, and does not wait for the answer: see Handshake.
func Initiate(s *link.Session, envelope *ahp.SignedEnvelope, own Static, provider ahp.EncryptKey) (*Conn, error) {
	h, err := newHandshake(envelope, &own, provider[:])
	if err != nil {
		return nil, err
	}
	binding, err := json.Marshal(own.Binding)
	if err != nil {
		return nil, err
	}
	first, _, _, err := h.WriteMessage(make([]byte, 0, classes[0]), pad(nil, binding, firstOverhead))
	if err != nil {
		return nil, err
	}
	if s.WriteCargo(first) == nil {
		s.Flush() // if either fails, Handshake reads why
	}
	c := &Conn{session: s}
	c.pending.Store(h)
	return c, nil
}

// Handshake waits until the provider has proved its key. If a control message comes first
// it returns a *ControlError, and can be called again. Read and Write call it if need be.
func (c *Conn) Handshake() error {
	if c.pending.Load() == nil {
		return nil
	}
	c.shaking.Lock()
	defer c.shaking.Unlock()
	h := c.pending.Load()
	if h == nil {
		return nil
	} else if c.readErr != nil {
		return c.readErr
	}
	second, err := readCargo(c.session)
	if err != nil {
		return err
	}
	if _, c.sealer, c.opener, err = h.ReadMessage(nil, second); err != nil {
		c.readErr = errHandshake()
		return c.readErr
	}
	provider := ahp.EncryptKey(h.PeerStatic())
	h.own.peers.ContainsOrAdd(provider, peer{shared: h.shared[provider]})
	c.pending.Store(nil)
	return nil
}

// Respond is the provider's end: it reads the first handshake message and answers it. The
// binding that it returns is signed by the envelope's consumer, and is of the key that made
// the handshake. Whether it has expired or been revoked is for the caller to check.
//
// The first message can be a replay, so nothing may be done until a request has been read.
func Respond(s *link.Session, envelope *ahp.SignedEnvelope, own Static) (*Conn, ahp.Binding, error) {
	h, err := newHandshake(envelope, &own, nil)
	if err != nil {
		return nil, ahp.Binding{}, err
	}
	first, err := readCargo(s)
	if err != nil {
		return nil, ahp.Binding{}, err
	}
	payload, _, _, err := h.ReadMessage(nil, first)
	if err != nil {
		return nil, ahp.Binding{}, errHandshake()
	}
	binding, err := h.openBinding(payload, envelope.Consumer)
	if err != nil {
		return nil, ahp.Binding{}, err
	}
	c := &Conn{session: s}
	var second []byte
	if second, c.opener, c.sealer, err = h.WriteMessage(make([]byte, 0, classes[0]), pad(nil, nil, secondOverhead)); err == nil {
		err = s.WriteCargo(second)
	}
	if err == nil {
		err = s.Flush()
	}
	if err != nil {
		return nil, ahp.Binding{}, err
	}
	return c, binding, nil
}

// openBinding reads and verifies a binding only if it is new for its key.
func (h *handshake) openBinding(payload []byte, consumer protocol.Key) (_ ahp.Binding, err error) {
	if payload, err = unpad(payload); err != nil {
		return ahp.Binding{}, err
	}
	key := ahp.EncryptKey(h.PeerStatic())
	known, _ := h.own.peers.Peek(key)
	fresh := known.text == "" || known.text != string(payload)
	if fresh {
		known = peer{shared: h.shared[key], text: string(payload)}
		if err := protocol.Decode(payload, &known.binding); err != nil {
			return ahp.Binding{}, err
		}
	}
	if known.binding.Sign != consumer || known.binding.Encrypt != key {
		return ahp.Binding{}, protocol.Mismatch.Errorf("the handshake was not made with a key that the envelope's consumer has bound")
	} else if fresh {
		if err := known.binding.Verify(); err != nil {
			return ahp.Binding{}, err
		} else if len(payload) < classes[0] {
			h.own.peers.Add(key, known)
		}
	}
	return known.binding, nil
}
