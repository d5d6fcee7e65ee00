package sim

import (
	"hash/crc32"
	"net"
	"time"

	"github.com/libp2p/go-libp2p"
	"github.com/libp2p/go-libp2p/p2p/transport/quicreuse"
	"github.com/marcopolo/simnet"
	"github.com/quic-go/quic-go"
	"go.uber.org/fx"
)

const headerBytes = 20 + 8 // of IPv4 and UDP

// latency is from 20 to 30 ms. It comes in whole milliseconds, since every
// distinct instant costs the simulation a step.
func latency(p *simnet.Packet) time.Duration {
	hash := func(addr net.Addr) uint32 { return crc32.ChecksumIEEE(addr.(*net.UDPAddr).IP.To16()) }
	return time.Duration(20+(hash(p.From)+hash(p.To))%11) * time.Millisecond
}

// packets makes a host's UDP sockets simulated ones.
func (n *Net) packets(owner *Node) libp2p.Option {
	return libp2p.QUICReuse(func(life fx.Lifecycle, reset quic.StatelessResetKey, token quic.TokenGeneratorKey) (*quicreuse.ConnManager, error) {
		manager, err := n.sockets(owner, reset, token)
		if err == nil {
			life.Append(fx.StopHook(manager.Close))
		}
		return manager, err
	})
}

func (n *Net) sockets(owner *Node, reset quic.StatelessResetKey, token quic.TokenGeneratorKey) (*quicreuse.ConnManager, error) {
	listen := func(_ string, addr *net.UDPAddr) (net.PacketConn, error) {
		if addr.Port == 0 { // of one that only dials
			addr = &net.UDPAddr{IP: owner.ip, Port: 7685}
		}
		conn := simnet.NewBlockingSimConn(addr)
		conn.SetUpPacketReceiver(&n.router)
		n.router.AddNode(addr, conn)
		return socket{conn, n, owner}, nil
	}
	return quicreuse.NewConnManager(reset, token,
		quicreuse.OverrideListenUDP(listen),
		quicreuse.OverrideSourceIPSelector(func() (quicreuse.SourceIPSelector, error) { return onlyIP(owner.ip), nil }),
	)
}

// onlyIP keeps libp2p from asking the real machine for its routes.
type onlyIP net.IP

func (ip onlyIP) PreferredSourceIPForDestination(*net.UDPAddr) (net.IP, error) {
	return net.IP(ip), nil
}

// A socket counts what it sends, and loses what could not arrive.
type socket struct {
	*simnet.SimConn
	net   *Net
	owner *Node
}

func (s socket) WriteTo(packet []byte, addr net.Addr) (int, error) {
	size := int64(len(packet) + headerBytes)
	s.owner.bytes.Add(size)
	found, _ := s.net.byIP.Load(addr.(*net.UDPAddr).IP.String())
	to, _ := found.(*Node)
	if to == nil || to.dead.Load() || s.owner.dead.Load() || to.side.Load() != s.owner.side.Load() {
		return len(packet), nil
	}
	to.bytes.Add(size)
	return s.SimConn.WriteTo(packet, addr)
}
