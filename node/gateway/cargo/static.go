package cargo

import (
	"crypto/rand"
	"io"
	"sync/atomic"

	"github.com/flynn/noise"
	lru "github.com/hashicorp/golang-lru/v2"
	"github.com/oasisprotocol/curve25519-voi/primitives/x25519"

	"github.com/souk/souk/node/network"
	"github.com/souk/souk/protocol/ahp"
)

// maxPeers is of how many others a Static remembers what need not be worked out again.
const maxPeers = 1024

// A Static is a party's X25519 key with its binding. Keep it between calls: it makes
// further handshakes with the same peer quicker.
type Static struct {
	Binding ahp.Binding

	private [32]byte
	peers   *lru.Cache[ahp.EncryptKey, peer]
	random  io.Reader // of ephemeral keys
}

// A peer is another static key with which a handshake has succeeded.
type peer struct {
	shared  []byte      // by the two static keys
	binding ahp.Binding // verified; zero for a provider
	text    string      // that the binding was read from
}

// NewStatic returns the Static of a private key, and of the binding of its PublicKey.
func NewStatic(private [32]byte, binding ahp.Binding) Static {
	peers, _ := lru.New[ahp.EncryptKey, peer](maxPeers)
	return Static{Binding: binding, private: private, peers: peers, random: rand.Reader}
}

// PublicKey returns the public half of an X25519 key.
func PublicKey(private [32]byte) (public ahp.EncryptKey) {
	x25519.ScalarBaseMult((*[32]byte)(&public), &private)
	return public
}

// A Keyring keeps a node's Static from call to call. Its zero value is ready for use.
type Keyring struct{ last atomic.Pointer[Static] }

// Static returns the node's key as it is now.
func (k *Keyring) Static(n *network.Network) (Static, error) {
	private, binding, err := n.EncryptionKey()
	if err != nil {
		return Static{}, err
	}
	if last := k.last.Load(); last != nil && last.Binding == binding {
		return *last, nil
	}
	own := NewStatic(private, binding)
	k.last.Store(&own)
	return own, nil
}

// curve is X25519 for one handshake. The library's own derives a public key at every
// exchange, which doubles its cost, and repeats that of the two static keys.
type curve struct {
	own    *Static
	shared map[ahp.EncryptKey][]byte // what own's key gave in this handshake
}

func (curve) DHLen() int     { return x25519.PointSize }
func (curve) DHName() string { return "25519" }

func (curve) GenerateKeypair(random io.Reader) (noise.DHKey, error) {
	var private [32]byte
	_, err := io.ReadFull(random, private[:])
	public := PublicKey(private)
	return noise.DHKey{Private: private[:], Public: public[:]}, err
}

func (c curve) DH(private, public []byte) (shared []byte, err error) {
	if &private[0] != &c.own.private[0] {
		return x25519.X25519(private, public)
	}
	if known, found := c.own.peers.Get(ahp.EncryptKey(public)); found {
		shared = known.shared
	} else if shared, err = x25519.X25519(private, public); err != nil {
		return nil, err
	}
	c.shared[ahp.EncryptKey(public)] = shared
	return shared, nil
}
