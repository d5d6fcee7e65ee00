package sim

import (
	"context"
	"encoding/binary"
	"errors"
	"io"
	"maps"
	"strings"
	"sync"

	"github.com/libp2p/go-libp2p"
	"github.com/libp2p/go-libp2p/core/connmgr"
	"github.com/libp2p/go-libp2p/core/crypto"
	p2p "github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/libp2p/go-libp2p/core/transport"
	quic "github.com/libp2p/go-libp2p/p2p/transport/quic"
	"github.com/libp2p/go-libp2p/p2p/transport/quicreuse"
	ma "github.com/multiformats/go-multiaddr"
)

// Dial stands in Requests for an attempt to connect.
const Dial = "dial"

// Requests counts requests by libp2p protocol, as they are sent, whether or not
// they arrive. Each dial is one, and so is each stream, except that on the lasting
// streams of the DHT and GossipSub each message of the side that opened it is one.
type Requests map[string]int

// Total sums the protocols that contain any of parts, or with no parts all.
func (r Requests) Total(parts ...string) (total int) {
	for name, count := range r {
		wanted := len(parts) == 0
		for _, part := range parts {
			wanted = wanted || strings.Contains(name, part)
		}
		if wanted {
			total += count
		}
	}
	return total
}

// Count returns the requests that nodes send while during runs.
func Count(nodes []*Node, during func()) Requests {
	sent := Requests{}
	for _, n := range nodes {
		n.requests.addTo(sent, -1)
	}
	during()
	for _, n := range nodes {
		n.requests.addTo(sent, +1)
	}
	maps.DeleteFunc(sent, func(_ string, count int) bool { return count == 0 })
	return sent
}

type tally struct {
	mu   sync.Mutex
	sent Requests
}

func (t *tally) add(name string) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.sent == nil {
		t.sent = Requests{}
	}
	t.sent[name]++
}

func (t *tally) addTo(sum Requests, sign int) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for name, count := range t.sent {
		sum[name] += sign * count
	}
}

// countedQUIC is the host's only transport. Counting there, below libp2p, misses
// nothing that any part of a node sends.
func (n *Node) countedQUIC() libp2p.Option {
	return libp2p.ChainOptions(
		libp2p.DisableIdentifyAddressDiscovery(),
		libp2p.Transport(func(key crypto.PrivKey, conns *quicreuse.ConnManager, gater connmgr.ConnectionGater, limits p2p.ResourceManager) (transport.Transport, error) {
			inner, err := quic.NewTransport(key, conns, nil, gater, limits)
			return countedTransport{inner, n}, err
		}),
	)
}

type countedTransport struct {
	transport.Transport
	owner *Node
}

func (t countedTransport) Dial(ctx context.Context, addr ma.Multiaddr, id peer.ID) (transport.CapableConn, error) {
	if t.owner.Passive.Load() {
		return nil, errors.New("the node is passive")
	}
	t.owner.requests.add(Dial)
	conn, err := t.Transport.Dial(ctx, addr, id)
	if err != nil {
		return nil, err
	}
	return countedConn{conn, &t.owner.requests}, nil
}

func (t countedTransport) Listen(addr ma.Multiaddr) (transport.Listener, error) {
	listener, err := t.Transport.Listen(addr)
	if err != nil {
		return nil, err
	}
	return countedListener{listener, &t.owner.requests}, nil
}

func (t countedTransport) Close() error { return t.Transport.(io.Closer).Close() }

type countedListener struct {
	transport.Listener
	tally *tally
}

func (l countedListener) Accept() (transport.CapableConn, error) {
	conn, err := l.Listener.Accept()
	if err != nil {
		return nil, err
	}
	return countedConn{conn, l.tally}, nil
}

type countedConn struct {
	transport.CapableConn
	tally *tally
}

func (c countedConn) OpenStream(ctx context.Context) (p2p.MuxedStream, error) {
	s, err := c.CapableConn.OpenStream(ctx)
	if err != nil {
		return nil, err
	}
	return &countedStream{MuxedStream: s, tally: c.tally}, nil
}

// A countedStream reads along as its opener writes messages, each after its varint
// length: multistream's greeting, the protocol's name, and then the protocol's own.
type countedStream struct {
	p2p.MuxedStream
	tally *tally

	mu       sync.Mutex
	unread   []byte
	protocol string
	done     bool
}

func (s *countedStream) Write(p []byte) (int, error) {
	s.readAlong(p)
	return s.MuxedStream.Write(p)
}

func (s *countedStream) readAlong(p []byte) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.done {
		return
	}
	for s.unread = append(s.unread, p...); !s.done; {
		size, start := binary.Uvarint(s.unread)
		if start <= 0 || uint64(len(s.unread)-start) < size {
			return
		}
		message := s.unread[start:][:size]
		s.unread = s.unread[start+len(message):]
		if s.protocol != "" {
			s.tally.add(s.protocol)
		} else if name := strings.TrimSpace(string(message)); !strings.HasPrefix(name, "/multistream/") {
			s.protocol = name
			if s.done = !strings.Contains(name, "/kad/") && !strings.HasPrefix(name, "/meshsub/"); s.done {
				s.tally.add(name)
			}
		}
	}
}
