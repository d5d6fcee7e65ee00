package lan

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"net"
	"net/netip"
	"slices"
	"sync"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"
	ma "github.com/multiformats/go-multiaddr"
	"golang.org/x/net/ipv4"
	"golang.org/x/net/ipv6"
	"golang.org/x/time/rate"
)

const (
	sendGap  = time.Second     // between a link's sends, however often it is asked (RFC 6762, section 6)
	greeting = 3               // times that a new link asks and announces, in case packets are lost
	echoWait = 2 * time.Second // for the link to hear its own packet
	hopLimit = 255             // RFC 6762, section 11; routers never forward these groups
)

// A link asks and answers in one place.
type link struct {
	place
	s                         *Service
	conn                      *net.UDPConn // nil if it could not be opened
	group                     *net.UDPAddr
	question, answer, goodbye []byte
	search, asked             chan struct{}
	direct                    *rate.Limiter // of answers to one asker alone
	stop                      context.CancelFunc
	running                   sync.WaitGroup

	mu      sync.Mutex
	err     error     // from opening, or from the last send
	unheard time.Time // of the first send since anything was heard
}

func (s *Service) openLink(p place) *link {
	ctx, stop := context.WithCancel(context.Background())
	l := &link{place: p, s: s, stop: stop, search: make(chan struct{}, 1), asked: make(chan struct{}, 1), direct: rate.NewLimiter(20, 100)}
	if l.err = l.open(); l.err == nil {
		l.running.Go(l.receive)
		l.running.Go(func() { l.speak(ctx) })
	}
	return l
}

// pack makes the packets that the link sends.
func (l *link) pack() error {
	var errs [3]error
	if o := l.s.cfg.offer; o != nil {
		l.answer, errs[0] = o.pack(l.listen, recordTTL, nil)
		l.goodbye, errs[1] = o.pack(l.listen, 0, nil)
		return errors.Join(errs[:]...)
	}
	self := announcement{AddrInfo: peer.AddrInfo{ID: l.s.cfg.Self, Addrs: l.listen}, network: l.s.cfg.Network}
	l.question, errs[0] = packQuestion()
	l.answer, errs[1] = self.pack()
	self.leaving = true
	l.goodbye, errs[2] = self.pack()
	return errors.Join(errs[:]...)
}

func (l *link) open() error {
	if err := l.pack(); err != nil {
		return err
	}

	network, group := "udp6", "ff02::fb"
	if l.v4 {
		network, group = "udp4", "224.0.0.251"
	}
	l.group = &net.UDPAddr{IP: net.ParseIP(group), Port: 5353}
	conn, err := net.ListenMulticastUDP(network, &l.Interface, l.group)
	if err != nil {
		return err
	}
	// Loopback is how nodes on one machine hear each other.
	if l.v4 {
		c := ipv4.NewPacketConn(conn)
		err = errors.Join(c.SetMulticastLoopback(true), c.SetMulticastTTL(hopLimit))
	} else {
		c := ipv6.NewPacketConn(conn)
		err = errors.Join(c.SetMulticastLoopback(true), c.SetMulticastHopLimit(hopLimit))
	}
	if err != nil {
		return errors.Join(err, conn.Close())
	}
	l.conn = conn
	return nil
}

func (l *link) close() {
	l.stop()
	if l.conn != nil {
		l.conn.Close()
	}
	l.running.Wait()
}

// speak greets the LAN, and then answers when asked. It asks when told to
// search, and when nobody has asked for a round: all hear the answers to anyone's question.
func (l *link) speak(ctx context.Context) {
	quiet := time.NewTimer(0)
	defer quiet.Stop()
	for greet := greeting; ; {
		packets := [][]byte{l.answer, l.question}
		select {
		case <-quiet.C:
		case <-l.search:
		case <-l.asked:
			if greet == 0 {
				packets = packets[:1]
			}
		case <-ctx.Done():
			return
		}
		if l.send(packets...) {
			greet = max(greet-1, 0)
		} else {
			greet = greeting
		}
		if round := l.s.heard.round(); greet == 0 {
			quiet.Reset(round + rand.N(round/4))
		} else {
			quiet.Reset(0)
		}
		select {
		case <-time.After(sendGap):
		case <-ctx.Done():
			return
		}
	}
}

// send multicasts packets, and reports whether the system took them.
func (l *link) send(packets ...[]byte) bool {
	if l.conn == nil {
		return false
	}
	l.mu.Lock()
	if l.unheard.IsZero() {
		l.unheard = time.Now()
	}
	l.mu.Unlock()
	err := l.conn.SetWriteDeadline(time.Now().Add(sendGap))
	for _, p := range packets {
		if err == nil && p != nil {
			_, err = l.conn.WriteToUDP(p, l.group)
		}
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	l.err = err
	return err == nil
}

func (l *link) receive() {
	buf := make([]byte, maxPacket)
	for {
		n, from, err := l.conn.ReadFromUDPAddrPort(buf)
		if errors.Is(err, net.ErrClosed) {
			return
		}
		// Windows fails the read of a packet that is too long.
		if err == nil && l.isLocal(from.Addr()) {
			l.hear(buf[:n], from)
		}
	}
}

// isLocal reports whether a sender is on this link. The socket also gets
// other interfaces' packets, and those sent straight to its port from anywhere.
func (l *link) isLocal(from netip.Addr) bool {
	return from.Zone() == l.Name || l.reaches(from.Unmap())
}

func (l *link) hear(packet []byte, from netip.AddrPort) {
	l.mu.Lock()
	l.unheard = time.Time{}
	l.mu.Unlock()

	if o := l.s.cfg.offer; o != nil {
		l.answerFor(o, packet, from)
		return
	}
	switch asks, a := parse(packet); {
	case asks:
		signal(l.asked)
	case a == nil || a.ID == l.s.cfg.Self:
	case a.leaving:
		l.s.heard.remove(a.ID)
	default:
		a.Addrs = slices.DeleteFunc(a.Addrs, func(addr ma.Multiaddr) bool { return !l.reaches(ipOf(addr)) })
		s := Sighting{Peer: a.AddrInfo, Foreign: a.network != l.s.cfg.Network}
		if len(a.Addrs) > 0 && l.s.heard.add(s) {
			s.Peer.Addrs = slices.Clone(a.Addrs)
			l.s.cfg.Found(s)
		}
	}
}

// trouble says why the link does not work, if it can tell.
func (l *link) trouble() string {
	l.mu.Lock()
	defer l.mu.Unlock()
	if err := l.err; err != nil {
		for errors.Unwrap(err) != nil {
			err = errors.Unwrap(err)
		}
		return fmt.Sprintf("multicast cannot be sent on %s (%v)", l.Name, err)
	}
	if !l.unheard.IsZero() && time.Since(l.unheard) > echoWait {
		return fmt.Sprintf("multicast does not arrive on %s, not even the node's own", l.Name)
	}
	return ""
}
