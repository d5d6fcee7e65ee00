package network

import (
	"net/netip"
	"time"

	"github.com/libp2p/go-libp2p"
	"github.com/libp2p/go-libp2p/core/peer"
	p2pproto "github.com/libp2p/go-libp2p/core/protocol"
	rcmgr "github.com/libp2p/go-libp2p/p2p/host/resource-manager"
	"github.com/libp2p/go-libp2p/p2p/net/connmgr"
	circuit "github.com/libp2p/go-libp2p/p2p/protocol/circuitv2/proto"
	"github.com/libp2p/go-libp2p/p2p/protocol/circuitv2/relay"
	"github.com/libp2p/go-libp2p/p2p/protocol/identify"
	"github.com/libp2p/go-libp2p/x/rate"
)

// Limits on connections. libp2p's own depend on the machine's size, and on a
// small one refuse connections before any idle one is closed.
const (
	connsKept    = 128 // connections with no call open are closed down to this many
	connsTrimmed = 192 // once there are more than this
	maxConns     = 512

	// Many nodes share an address: agents on one machine, machines behind one NAT.
	connsPerAddress    = 256
	newConnsPerAddress = 50 // a second

	// MaxStreams is how many streams of one protocol a peer may have open.
	MaxStreams = 256
)

// limitResources is the option that sets the resource manager and the connection manager,
// unless a simulation has brought its own.
func (n *Network) limitResources(config *libp2p.Config) error {
	if config.ResourceManager != nil {
		return nil
	}
	base := rcmgr.DefaultLimits
	libp2p.SetDefaultServiceLimits(&base)
	room := func(conns, streams int, memory int64) rcmgr.ResourceLimits {
		c, s := rcmgr.LimitVal(conns), rcmgr.LimitVal(streams)
		return rcmgr.ResourceLimits{
			Conns: c, ConnsInbound: c, ConnsOutbound: c, FD: c,
			Streams: 2 * s, StreamsInbound: s, StreamsOutbound: s,
			Memory: rcmgr.LimitVal64(memory),
		}
	}
	// Each total has room for all that shares allows, so that no peer is refused for others' sake.
	streams := maxConns*floor.streams + strangersPool.streams + knownPool.streams
	total := room(0, streams, 1<<30)
	limits := rcmgr.PartialLimitConfig{
		// The relay's own limits are sized for brief, thin circuits, and four peers can fill identify's.
		Service:             map[string]rcmgr.ResourceLimits{relay.ServiceName: total, identify.ServiceName: total},
		ServicePeer:         map[string]rcmgr.ResourceLimits{relay.ServiceName: room(0, MaxStreams, 128<<20)},
		Protocol:            map[p2pproto.ID]rcmgr.ResourceLimits{circuit.ProtoIDv2Hop: total, circuit.ProtoIDv2Stop: total, identify.ID: total, identify.IDPush: total},
		ProtocolPeer:        map[p2pproto.ID]rcmgr.ResourceLimits{circuit.ProtoIDv2Hop: room(0, MaxStreams, 128<<20), circuit.ProtoIDv2Stop: room(0, MaxStreams, 128<<20)},
		System:              room(maxConns, streams, 2<<30),
		Transient:           room(maxConns/2, streams, 256<<20),
		ProtocolDefault:     total,
		PeerDefault:         room(8, 2*MaxStreams, 256<<20),
		ProtocolPeerDefault: room(0, MaxStreams, 128<<20),
	}.Build(base.Scale(0, 0))

	perAddress := rate.Limit{RPS: newConnsPerAddress, Burst: 2 * connsPerAddress}
	manager, err := rcmgr.NewResourceManager(rcmgr.NewFixedLimiter(limits),
		rcmgr.WithMetricsDisabled(),
		rcmgr.WithLimitPerSubnet(
			[]rcmgr.ConnLimitPerSubnet{{PrefixLength: 32, ConnCount: connsPerAddress}},
			[]rcmgr.ConnLimitPerSubnet{{PrefixLength: 56, ConnCount: connsPerAddress}},
		),
		rcmgr.WithConnRateLimiters(&rate.Limiter{
			NetworkPrefixLimits: []rate.PrefixLimit{ // no limit
				{Prefix: netip.MustParsePrefix("127.0.0.0/8")},
				{Prefix: netip.MustParsePrefix("::1/128")},
			},
			SubnetRateLimiter: rate.SubnetLimiter{
				IPv4SubnetLimits: []rate.SubnetLimit{{PrefixLength: 32, Limit: perAddress}},
				IPv6SubnetLimits: []rate.SubnetLimit{{PrefixLength: 56, Limit: perAddress}},
				GracePeriod:      time.Minute,
			},
		}),
	)
	if err != nil {
		return err
	}
	trimmer, err := connmgr.NewConnManager(connsKept, connsTrimmed, connmgr.WithGracePeriod(20*time.Second))
	if err != nil {
		manager.Close()
		return err
	}
	shared := &shares{ResourceManager: manager, knows: n.knows, holdings: map[peer.ID]*holding{}}
	return config.Apply(libp2p.ResourceManager(shared), libp2p.ConnectionManager(trimmer))
}
