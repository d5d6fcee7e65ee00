package sim

import (
	"bytes"
	"fmt"
	"runtime"
	"slices"
	"strings"
	"testing"
	"time"

	p2p "github.com/libp2p/go-libp2p/core/network"

	"github.com/souk/souk/node"
	"github.com/souk/souk/node/gateway"
	"github.com/souk/souk/node/network"
	"github.com/souk/souk/protocol/ahp"
)

// The limits that docs/networks.md states.
const (
	streamsOfEach, streamsOfStrangers = 8, 1024
	bytesOfEach, bytesOfStrangers     = 256 << 10, 128 << 20
	bytesOfOne                        = 256 << 20
	connsOfStrangers, connsUnadmitted = 256, 128
)

const (
	callProtocol   = "/souk/call/1"
	kadProtocol    = "/souk/kad/1.0.0"
	gossipProtocol = "/meshsub/1.1.0"
)

// A door is a protocol that a node answers.
type door struct {
	id       string
	largest  int    // first message
	question string // a small one that is in order, if there is such
}

var doors = []door{
	{"", 0, ""}, // a stream that never names its protocol
	{"/souk/hello/1", 8 << 10, "{}"},
	{"/souk/join/1", 8 << 10, "{}"},
	{"/souk/tickets/1", 128 << 10, "[]"},
	{"/souk/manifest/1", 1 << 10, "{}"},
	{"/souk/replica/1", 256 << 10, `{"sums":{}}`},
	{callProtocol, 64 << 10, `{"type":"req_end"}`},
	{"/souk/pay/1", 256 << 10, `{"wallet":{}}`},
	{"/souk/task/1", 64 << 10, "{}"},
	{"/souk/mail/1", 4 << 10, `{"wake":true}`},
	{"/souk/negotiate/1", 2 << 20, "{}"},
	{"/souk/gateway/register/1", 16 << 10, "{}"},
	{"/souk/gateway/session/1", 16 << 10, "{}"},
	{kadProtocol, 128 << 10, "\x08\x04\x12\x01k"}, // FIND_NODE
	{gossipProtocol, 256 << 10, ""},
	{"/ipfs/id/1.0.0", 0, ""},
	{"/ipfs/id/push/1.0.0", 8 << 10, ""},
	{"/libp2p/circuit/relay/0.2.0/hop", 4 << 10, "\x08\x00"}, // RESERVE
	{"/libp2p/circuit/relay/0.2.0/stop", 4 << 10, ""},
}

// A misdeed gives what a rogue sends on each stream. It reads nothing.
type misdeed struct {
	name string
	send func(r *rogue, to *Node, d door) []byte
}

var misdeeds = []misdeed{
	{"stalls in the largest message", func(r *rogue, to *Node, d door) []byte {
		if d.id == callProtocol {
			return largestCall(r, to)
		}
		return append(announce(d.largest), '{')
	}},
	{"says nothing", func(*rogue, *Node, door) []byte { return nil }},
	{"announces 4 MiB", func(*rogue, *Node, door) []byte { return append(announce(4<<20), '{') }},
	{"repeats a question", func(_ *rogue, _ *Node, d door) []byte { return bytes.Repeat(message(d.question), 4) }},
	{"sends rubbish", func(*rogue, *Node, door) []byte { return bytes.Repeat(message("\xff\x00rubbish"), 4) }},
}

// largestCall is the start of a call with the most parameters.
func largestCall(r *rogue, to *Node) []byte {
	header := r.callFrame(to, false, []byte("x"))
	header = header[bytes.IndexByte(header, '{') : len(header)-1]
	return message(strings.Replace(string(header), `"size":1`, fmt.Sprint(`"size":`, ahp.MaxParams), 1))
}

// A fort is a node with every role, and a friend that it knows.
type fort struct {
	subject
	gang
	friend *Node
}

func newFort(t *testing.T, net *Net, name string) *fort {
	f := &fort{subject: net.addSubject(node.Config{Network: name, Gateway: new(gateway.Settings)}), gang: gang{Net: net}}
	f.friend = net.Add(node.Config{Network: name})
	var err error
	if name == "" {
		err = f.friend.Join(t.Context(), must(f.Network().Invite(network.Invitation{})).String(), node.JoinOptions{})
	} else {
		err = f.Reputation().Trust(f.friend.Key(), "")
	}
	if err != nil {
		t.Fatal(err)
	}
	share(t, f.Node, "upper", "")
	share(t, f.friend, "upper", "")
	connect(t, f.friend, f.Node)
	return f
}

// held returns how many streams the rogues have open at the node, and the memory set aside for them.
func (f *fort) held() (streams, bytes int) {
	for _, r := range f.rogues {
		for _, conn := range f.Network().Host().Network().ConnsToPeer(r.LocalPeer()) {
			for _, s := range conn.GetStreams() {
				if s.Stat().Direction == p2p.DirInbound {
					streams++
					bytes += int(s.Scope().Stat().Memory)
				}
			}
		}
	}
	return streams, bytes
}

// holdsOut checks that the honest are served, each on a new connection. An honest stranger can
// count only on a small request.
func (f *fort) holdsOut(t *testing.T) {
	t.Helper()
	f.friend.Network().Host().Network().ClosePeer(f.Key().PeerID())
	connect(t, f.friend, f.Node)
	served(t, "its friend", f.friend, f.Node, map[string]string{"text": strings.Repeat("x", 2*bytesOfEach)})
	served(t, "the node", f.Node, f.friend, nil)
	if f.Network().IsOpen() {
		newcomer := f.Add(node.Config{Network: OpenNetwork, Peers: f.Addrs()})
		served(t, "an honest stranger", newcomer, f.Node, nil)
		f.remove(newcomer)
	}
}

// A party is who misbehaves.
type party struct {
	name, network string
	keys          int
	enter         func(*gang, *Node) *rogue
}

var parties = []party{
	{"strangers", OpenNetwork, 6, (*gang).stranger},
	{"a member", "", 1, (*gang).member},
	{"non-members", "", 6, (*gang).connect},
}

// besiege has a party do one thing at some doors, on nearly as many streams as QUIC allows. It
// returns the limits that the node passed, and leaves the rogues connected.
func (f *fort) besiege(p party, m misdeed, doors []door) (passed []string) {
	const each = 247
	for range p.keys {
		p.enter(&f.gang, f.Node)
	}
	time.Sleep(time.Second)
	goroutines, inUse := runtime.NumGoroutine(), heap()
	for _, r := range f.rogues {
		for i := range each {
			d := doors[i%len(doors)]
			r.open(d.id, m.send(r, f.Node, d))
		}
	}
	time.Sleep(time.Second)

	mostStreams, mostBytes := p.keys*streamsOfEach+streamsOfStrangers, p.keys*bytesOfEach+bytesOfStrangers
	if p.keys == 1 {
		mostStreams, mostBytes = each, bytesOfOne
	}
	check := func(what string, got, most int) {
		if got > most {
			passed = append(passed, fmt.Sprintf("%s: %d, over %d", what, got, most))
		}
	}
	streams, bytes := f.held()
	check("streams", streams, mostStreams)
	check("memory set aside", bytes, mostBytes)
	check("goroutines", runtime.NumGoroutine()-goroutines, 2*mostStreams)
	check("heap", heap()-inUse, bytes+mostStreams*(64<<10))
	return passed
}

func TestEveryProtocolIsBesieged(t *testing.T) {
	Run(t, func(t *testing.T, net *Net) {
		for _, id := range newFort(t, net, "").Network().Host().Mux().Protocols() {
			if !slices.ContainsFunc(doors, func(d door) bool { return d.id == string(id) }) && !strings.Contains(string(id), "sub/") {
				t.Errorf("%s is missing from doors", id)
			}
		}
	})
}

func TestStalledAndFloodedStreamsStayWithinLimits(t *testing.T) {
	for _, p := range parties[:sized(3, 1)] {
		t.Run(p.name, func(t *testing.T) {
			Run(t, func(t *testing.T, net *Net) {
				net.Limited = true
				f := newFort(t, net, p.network)
				defer f.leave()
				f.holdsOut(t)
				time.Sleep(2 * time.Minute)
				goroutines, inUse, stored := runtime.NumGoroutine(), heap(), f.stored()

				siege := func(m misdeed, doors []door) {
					for _, limit := range f.besiege(p, m, doors) {
						t.Errorf("%s at %d doors: %s", m.name, len(doors), limit)
					}
					f.holdsOut(t)
					time.Sleep(90 * time.Second)
					if streams, _ := f.held(); streams > len(f.rogues) { // GossipSub's lasts
						t.Errorf("%s: %d streams are still open after 90 s", m.name, streams)
					}
					f.leave()
				}
				for _, m := range misdeeds[:sized(len(misdeeds), 1)] {
					siege(m, doors)
				}
				siege(misdeeds[1], doors[:1])
				siege(misdeeds[0], []door{{id: callProtocol}})

				time.Sleep(2 * time.Minute)
				if now := runtime.NumGoroutine(); now > goroutines+40 { // two for each peer that is redialled
					t.Errorf("goroutines went from %d to %d", goroutines, now)
				}
				if now := heap(); now > inUse+8<<20 {
					t.Errorf("the heap went from %d to %d bytes", inUse, now)
				}
				if now := f.stored(); now > stored+64<<10 {
					t.Errorf("the store went from %d to %d bytes", stored, now)
				}
			})
		})
	}
}

func TestSiegeOverwhelmsANodeWithNoLimits(t *testing.T) {
	Run(t, func(t *testing.T, net *Net) {
		f := newFort(t, net, OpenNetwork)
		defer f.leave()
		nearLimit := misdeed{send: func(r *rogue, to *Node, _ door) []byte {
			return r.callFrame(to, false, make([]byte, ahp.MaxChunk))[:600]
		}}
		passed := strings.Join(f.besiege(parties[0], nearLimit, []door{{id: callProtocol}}), "; ")
		for _, what := range []string{"streams", "goroutines", "heap"} {
			if !strings.Contains(passed, what) {
				t.Errorf("the check of %s cannot fail: %s", what, passed)
			}
		}
	})
}

func TestCrowdOfKeysShutsNobodyOut(t *testing.T) {
	if raceDetector {
		t.Skip("its hundreds of handshakes take too long")
	}
	for _, test := range []struct {
		party
		most int
	}{{parties[0], connsOfStrangers}, {parties[2], connsUnadmitted}} {
		t.Run(test.name, func(t *testing.T) {
			Run(t, func(t *testing.T, net *Net) {
				net.Limited = true
				f := newFort(t, net, test.network)
				defer f.leave()
				for range test.most + 16 {
					// An open call keeps libp2p from closing the connection.
					test.enter(&f.gang, f.Node).open(callProtocol, nil)
				}
				time.Sleep(100 * time.Millisecond)
				if conns := len(f.Network().Host().Network().Conns()) - 1; conns != test.most {
					t.Errorf("they hold %d connections, not %d", conns, test.most)
				}
				f.holdsOut(t)
			})
		})
	}
}
