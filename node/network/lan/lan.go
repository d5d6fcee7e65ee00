// Package lan finds other nodes on the local network by multicast DNS, and
// watches the machine's own addresses.
//
// A node asks for the service _souk._udp.local, and each node answers with a
// TXT record of its peer ID, its network's tag and its addresses. Anyone on the
// LAN can say anything, so a sighting is only a hint of where to dial. A node
// that listens on loopback alone opens no socket here.
//
// Announce tells the LAN of another server, such as a hub, in the same way.
package lan

import (
	"context"
	"log/slog"
	"net/netip"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"
	ma "github.com/multiformats/go-multiaddr"
)

// watchEvery is how often the machine's addresses are read.
const watchEvery = 2 * time.Second

// Config says what to announce, and whom to tell what is heard.
type Config struct {
	Self    peer.ID
	Network string                  // a short tag of the network
	Listen  func() []ma.Multiaddr   // the listen addresses, with real ports and possibly 0.0.0.0 or ::
	Found   func(Sighting)          // must not block; may be called from several goroutines
	Moved   func(lost []netip.Addr) // the machine's own addresses changed
	Log     *slog.Logger

	offer *Offer // announced in place of a node
}

// A Sighting is a node that announced itself, with those of its addresses that
// are on the subnets where it was heard.
type Sighting struct {
	Peer    peer.AddrInfo
	Foreign bool // it is in another network
}

// Status says how the search goes.
type Status struct {
	Interfaces    []string  // on which the node multicasts
	Trouble       string    // why it cannot, if it can on none
	Seen, Foreign []peer.ID // heard lately, in this network and in others
}

// A Service announces a node and listens for others.
type Service struct {
	cfg   Config
	heard *neighbours
	stop  context.CancelFunc
	done  chan struct{}

	mu      sync.Mutex
	machine machine
	links   []*link // replaced, never changed in place
}

// Start starts the service. With no usable interface it waits for one.
func Start(cfg Config) *Service {
	if cfg.Log == nil {
		cfg.Log = slog.New(slog.DiscardHandler)
	}
	ctx, stop := context.WithCancel(context.Background())
	s := &Service{cfg: cfg, heard: newNeighbours(), stop: stop, done: make(chan struct{})}
	s.machine, _ = readMachine() // watch reads it again, and logs a failure
	go s.watch(ctx)
	return s
}

// Close says goodbye to the LAN and stops the service.
func (s *Service) Close() error {
	s.stop()
	<-s.done
	return nil
}

// Search asks who is there, within a second, and reports every node that
// answers, even those reported before. Each node on the LAN answers, so it is
// for when someone waits, not for a timer.
func (s *Service) Search() {
	s.heard.reportAgain()
	_, links := s.now()
	for _, l := range links {
		signal(l.search)
	}
}

// Expand replaces 0.0.0.0 and :: with the machine's present addresses.
func (s *Service) Expand(listen []ma.Multiaddr) []ma.Multiaddr {
	m, _ := s.now()
	return expand(listen, m.addrs())
}

// Status reports where the node multicasts, and whom it has heard.
func (s *Service) Status() Status {
	var st Status
	st.Seen, st.Foreign = s.heard.list()
	_, links := s.now()
	var troubles []string
	for _, l := range links {
		if trouble := l.trouble(); trouble != "" {
			troubles = append(troubles, trouble)
		} else {
			st.Interfaces = append(st.Interfaces, l.Name)
		}
	}
	st.Interfaces = slices.Compact(st.Interfaces)
	switch {
	case len(links) == 0:
		st.Trouble = "the node listens on no interface that can multicast"
	case len(st.Interfaces) == 0:
		st.Trouble = strings.Join(slices.Compact(troubles), "; ")
	}
	return st
}

func (s *Service) now() (machine, []*link) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.machine, s.links
}

func (s *Service) watch(ctx context.Context) {
	defer close(s.done)
	tick := time.NewTicker(watchEvery)
	defer tick.Stop()
	for {
		s.adapt()
		select {
		case <-tick.C:
		case <-ctx.Done():
			_, links := s.now()
			for _, l := range links {
				l.send(l.goodbye)
				l.close()
			}
			return
		}
	}
}

// adapt brings the links into line with the machine's interfaces.
func (s *Service) adapt() {
	m, err := readMachine()
	if err != nil {
		s.cfg.Log.Debug("cannot read the machine's addresses", "err", err)
		return
	}
	before, old := s.now()
	var links []*link
	for _, p := range m.places(s.cfg.Listen()) {
		if i := slices.IndexFunc(old, func(l *link) bool { return l.conn != nil && l.equal(p) }); i >= 0 {
			links = append(links, old[i])
		} else {
			links = append(links, s.openLink(p))
		}
	}
	s.mu.Lock()
	s.machine, s.links = m, links
	s.mu.Unlock()
	for _, l := range old {
		if !slices.Contains(links, l) {
			l.close()
		}
	}

	if was, is := before.addrs(), m.addrs(); !slices.Equal(was, is) {
		s.cfg.Moved(slices.DeleteFunc(was, func(a netip.Addr) bool { return slices.Contains(is, a) }))
		s.Search()
	}
}

// signal wakes whoever waits on c, a channel with room for one.
func signal(c chan<- struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}
