package network

import (
	"context"

	"github.com/libp2p/go-libp2p/core/host"
	p2p "github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/peer"
	p2pproto "github.com/libp2p/go-libp2p/core/protocol"
	circuit "github.com/libp2p/go-libp2p/p2p/protocol/circuitv2/proto"
)

// Host returns the libp2p host as the node's parts and their libraries may use
// it: no stream passes, in or out, until its peer is admitted.
func (n *Network) Host() host.Host { return gatedHost{n.host, n} }

type gatedHost struct {
	host.Host
	n *Network
}

func (h gatedHost) SetStreamHandler(id p2pproto.ID, handler p2p.StreamHandler) {
	h.Host.SetStreamHandler(id, h.gated(handler))
}

func (h gatedHost) SetStreamHandlerMatch(id p2pproto.ID, match func(p2pproto.ID) bool, handler p2p.StreamHandler) {
	h.Host.SetStreamHandlerMatch(id, match, h.gated(handler))
}

// gated waits rather than refuses, since GossipSub gives up on a peer whose first
// stream fails.
func (h gatedHost) gated(handler p2p.StreamHandler) p2p.StreamHandler {
	return func(s p2p.Stream) {
		err := h.n.await(h.n.ctx, s.Conn())
		if err == errVisitor && s.Protocol() == circuit.ProtoIDv2Hop {
			err = nil // the relay lets it reach its inviter, and nobody else
		}
		if err != nil || !h.n.tasks.Enter() {
			s.Reset()
			return
		}
		defer h.n.tasks.Done()
		handler(s)
	}
}

func (h gatedHost) NewStream(ctx context.Context, id peer.ID, protocols ...p2pproto.ID) (p2p.Stream, error) {
	s, err := h.Host.NewStream(ctx, id, protocols...)
	if err != nil {
		return nil, err
	}
	if err := h.n.await(ctx, s.Conn()); err != nil {
		s.Reset()
		return nil, err
	}
	return s, nil
}

func (h gatedHost) Connect(ctx context.Context, info peer.AddrInfo) error {
	h.Peerstore().AddAddrs(info.ID, info.Addrs, hearsayTTL)
	conn, err := h.Network().DialPeer(ctx, info.ID)
	if err != nil {
		return err
	}
	return h.n.await(ctx, conn)
}
