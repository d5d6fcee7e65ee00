package network

import (
	"context"
	"slices"
	"time"

	p2p "github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/p2p/protocol/holepunch"
)

// libp2p tries for a direct path once, as a relayed connection comes in, and not at
// all if the node has only just learnt its public address. The side that dialled
// never does, though a relay may merely have won the race. So both try again.
const (
	firstUpgrade = 2 * time.Second
	upgradeSlows = 8 // each wait is this many times the last
	maxUpgrade   = 4 * time.Hour
	maxPunches   = 2 // they cost more traffic than dials
)

// seekDirect tries for a direct connection beside a relayed one, while that lasts.
func (n *Network) seekDirect(v *visit) {
	for try, wait := 0, firstUpgrade; ; try, wait = try+1, min(upgradeSlows*wait, maxUpgrade) {
		select {
		case <-time.After(wait):
		case <-v.ended:
			return
		case <-n.ctx.Done():
			return
		}
		if n.Path(v.key) != Relayed {
			continue
		}
		// The puncher blocks for good until it has a public address, when it takes up its protocol.
		if try < maxPunches && v.conn.Stat().Direction == p2p.DirInbound && slices.Contains(n.host.Mux().Protocols(), holepunch.Protocol) {
			if err := n.puncher.DirectConnect(v.conn.RemotePeer()); err != nil {
				n.log.Debug("no hole punched", "peer", v.key, "error", err)
			}
			continue
		}
		ctx, cancel := context.WithTimeout(p2p.WithForceDirectDial(n.ctx, "relayed"), probeTimeout)
		n.host.Network().DialPeer(ctx, v.conn.RemotePeer()) // the gate does the rest
		cancel()
	}
}
