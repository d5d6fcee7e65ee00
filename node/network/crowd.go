package network

import (
	"slices"
	"sync"
	"time"

	p2p "github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/souk/souk/protocol"
	"github.com/souk/souk/protocol/member"
)

// Of maxConns, strangers may hold so many. The rest is for the peers that the node knows,
// and for its own dials.
const (
	maxUnadmitted = 128
	maxStrangers  = 256 // that are admitted

	// errand is how long a connection that the node dialled counts as its own.
	errand = time.Minute
)

// Favour gives the keys that trusts reports the same room as members. Call it before Start.
func (n *Network) Favour(trusts func(protocol.Key) bool) { n.trusts = trusts }

// knows reports whether a peer is in the private network, is trusted, or is in the settings.
func (n *Network) knows(id peer.ID) bool {
	key, _ := protocol.PeerKey(id)
	return n.Role(key) != member.None || n.trusts != nil && n.trusts(key) ||
		slices.ContainsFunc(n.peers, func(p peer.AddrInfo) bool { return p.ID == id })
}

// keepRoom closes strangers' connections when there are too many. To refuse new ones instead
// would let whoever came first shut everyone else out.
func (n *Network) keepRoom() {
	for {
		select {
		case <-n.gate.grew:
		case <-n.ctx.Done():
			return
		}
		var closing sync.WaitGroup
		for _, conn := range n.surplus() {
			closing.Go(func() {
				conn.Close()
				n.leave(conn)
			})
		}
		closing.Wait()
	}
}

func (n *Network) surplus() (extra []p2p.Conn) {
	var waiting, admitted []p2p.Conn
	n.gate.mu.Lock()
	for _, v := range n.gate.visits {
		if v.isAdmitted() {
			admitted = append(admitted, v.conn)
		} else {
			waiting = append(waiting, v.conn)
		}
	}
	n.gate.mu.Unlock()

	if len(waiting) > maxUnadmitted {
		waiting = n.ofStrangers(waiting)
		extra = waiting[:max(0, len(waiting)-maxUnadmitted)]
	}
	if len(admitted) > maxStrangers {
		admitted = n.ofStrangers(admitted)
	}
	// The half that came first stays, so that a flood cannot flush it, and the newest get time
	// to do their business. Of those between, one with no call open goes first.
	isIdle := func(conn p2p.Conn) bool { return !n.host.ConnManager().IsProtected(conn.RemotePeer(), "") }
	for len(admitted) > maxStrangers {
		i := maxStrangers/2 + max(0, slices.IndexFunc(admitted[maxStrangers/2:maxStrangers*3/4], isIdle))
		extra = append(extra, admitted[i])
		admitted = slices.Delete(admitted, i, i+1)
	}
	return extra
}

// ofStrangers returns the connections that count against strangers, the oldest first.
func (n *Network) ofStrangers(conns []p2p.Conn) []p2p.Conn {
	conns = slices.DeleteFunc(conns, func(conn p2p.Conn) bool {
		stat := conn.Stat()
		return stat.Direction == p2p.DirOutbound && time.Since(stat.Opened) < errand || n.knows(conn.RemotePeer())
	})
	slices.SortFunc(conns, func(a, b p2p.Conn) int { return a.Stat().Opened.Compare(b.Stat().Opened) })
	return conns
}
