package via

import (
	"context"
	"time"

	lru "github.com/hashicorp/golang-lru/v2"

	"github.com/souk/souk/node/gateway/cargo"
	"github.com/souk/souk/node/gateway/link"
	"github.com/souk/souk/protocol"
	"github.com/souk/souk/protocol/ahp"
)

// throwawayLife is how long the binding of a throwaway key lasts.
const throwawayLife = 48 * time.Hour

// A Gate is a link to a gateway, and who the consumer is on it.
type Gate struct {
	*link.Link
	Place  link.Place // with the key that it has proved
	Signer *protocol.Signer

	pool      *Pool
	throwaway *cargo.Static // nil if the link is the node's own
	listed    *lru.Cache[Query, listed]
	used      bool // lately; guarded by the pool
}

func newGate(p *Pool, l *link.Link, at link.Place, signer *protocol.Signer) *Gate {
	recent, _ := lru.New[Query, listed](maxListed)
	return &Gate{Link: l, Place: at, Signer: signer, pool: p, listed: recent}
}

// Enter returns the pool's link to a gateway, or with an alias a new one under the throwaway key
// that derives from that and the node's secret. It must be left.
func (p *Pool) Enter(ctx context.Context, to link.Place, alias string) (*Gate, error) {
	if alias == "" {
		return p.Gate(ctx, to)
	} else if to.URL == "" {
		return nil, protocol.Malformed.Errorf("an unlinked call needs its gateway's URL, since a libp2p connection names the node")
	}
	seed := p.config.Store.Signer().Seed()
	secret := protocol.Base64.EncodeToString(seed[:])
	signer := protocol.NewSigner(protocol.Derive("throwaway key", secret, alias))
	g, err := p.dial(ctx, to, signer)
	if err != nil {
		return nil, err
	}
	private := protocol.Derive("throwaway encryption key", secret, alias)
	// To the hour, so that it does not tell this node's clock.
	static := cargo.NewStatic(private, ahp.Bind(signer, cargo.PublicKey(private), time.Now().Add(throwawayLife).Truncate(time.Hour)))
	g.throwaway = &static
	return g, nil
}

// Leave closes a throwaway link.
func (g *Gate) Leave() {
	if g.throwaway != nil {
		g.Close()
	}
}

// Call opens a session, ties the envelope to it, and sends that with the first handshake
// message, which is for the provider's key. The caller must close the connection.
func (g *Gate) Call(ctx context.Context, envelope *ahp.Envelope, provider ahp.EncryptKey) (conn *cargo.Conn, err error) {
	own, err := g.static()
	if err != nil {
		return nil, err
	}
	s, err := g.Open(ctx)
	if err != nil {
		return nil, err
	}
	envelope.Gateway, envelope.Session = g.Peer, s.ID()
	signed, err := ahp.SignEnvelope(g.Signer, *envelope)
	if err == nil {
		err = s.WriteControl(&link.Control{Type: link.TypeCall, Envelope: signed.Bytes()})
	}
	if err == nil {
		conn, err = cargo.Initiate(s, signed, own, provider)
	}
	if err != nil {
		s.Reset()
	}
	return conn, err
}

func (g *Gate) static() (cargo.Static, error) {
	if g.throwaway != nil {
		return *g.throwaway, nil
	}
	return g.pool.keyring.Static(g.pool.config.Network)
}
