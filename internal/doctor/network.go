package doctor

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	manet "github.com/multiformats/go-multiaddr/net"

	"github.com/souk/souk/protocol"
)

// maxSkew is how far apart two clocks may be before one's ratings have to wait.
const maxSkew = 5 * time.Minute

const (
	fixByAddress = "run `souk connect ADDR`, with an address that `souk status` shows on a node of the network"
	fixNetwork   = "compare `souk network` on both nodes; to bring one over, run `souk invite` on the other"
)

func (s signs) checkPeers() Check {
	switch {
	case s.peers > 0:
		return pass("connected to %d", s.peers)
	case !s.lonely():
		return pass("none: this node is alone in its private network, until `souk invite` or `souk join`")
	case !s.unexplained():
		return fail("no peers", "see the network check")
	case s.others > 0:
		return fail(fmt.Sprintf("no peers, though the network has other members (%d); they may all be away", s.others),
			"start one of them, and see to the other checks that failed; if its address has changed, "+fixByAddress)
	}
	return fail("no peers", "see to the other checks that failed, or "+fixByAddress)
}

// failures returns the dials that were refused, or else those that found nobody,
// and whether they are in the way. Peers that were only remembered come and go.
func (s signs) failures(refused bool) (_ []error, inTheWay bool) {
	pick := func(all []error) []error {
		return slices.DeleteFunc(slices.Clone(all), func(err error) bool { return errors.Is(err, protocol.Forbidden) != refused })
	}
	if named := pick(s.named); len(named) > 0 {
		return named, true
	}
	return pick(s.remembered), s.lonely()
}

// unexplained reports whether the node is lonely, with no refusal to account for it.
// Only then is what merely might be the cause a failure.
func (s signs) unexplained() bool {
	refusals, _ := s.failures(true)
	return s.lonely() && !s.barred && len(refusals)+len(s.forks) == 0
}

func (s signs) checkNetwork() Check {
	here := "a private network"
	if s.name != "" {
		here = fmt.Sprintf("the open network %q", s.name)
	}
	switch refusals, inTheWay := s.failures(true); {
	case s.barred:
		return fail("this node's key was kicked from its network, or revoked",
			"after a kick, `souk network leave`; to come back, or after a revocation, start a node with another --dir and have it invited")
	case len(s.forks) > 0:
		founder := s.forks[0].Founder
		return advise(s.lonely(), fmt.Sprintf("%s has forked this network, and others may have followed", founder.Short()),
			"to go there too: souk network follow "+founder.String())
	case len(refusals) > 0:
		return advise(inTheWay, fmt.Sprintf("this node is in %s, and was refused: %s", here, some(refusals)),
			"if the two should be together, "+fixNetwork+"; if they have parted for good, `souk kick` a member, or take its address out of the peers setting")
	case len(s.TurnedAway) > 0:
		return advise(s.lonely(), fmt.Sprintf("this node is in %s, and lately turned others away: %s", here, some(s.TurnedAway)),
			"if they should be with you, "+fixNetwork)
	case s.peers == 0 && len(s.LAN.Foreign) > 0:
		return advise(s.lonely(), fmt.Sprintf("this node is in %s, and the LAN has nodes of another network (%d), which may be the one that you meant", here, len(s.LAN.Foreign)),
			"if so, "+fixNetwork)
	}
	return pass("this node is in %s, and has seen no sign of a wrong one", here)
}

func (s signs) checkDials() Check {
	failures, inTheWay := s.failures(false)
	if len(failures) == 0 {
		return pass("no address that this node dials is known to be unreachable")
	}
	return advise(inTheWay, "away, or at an unreachable address: "+some(failures),
		"if that node is running, compare the address with its `souk status`, and open the port in its firewall; or have it dial this one with `souk connect`")
}

func (s signs) checkListening() Check {
	switch {
	case s.LoopbackOnly:
		return advise(s.unexplained(), "this node listens only on loopback, so it meets only nodes on this machine",
			"if it should meet others: `souk config unset listen`, then `souk up --detach`")
	case s.DialledIn:
		return pass("a peer has reached this node directly")
	case len(s.Relays) > 0:
		return pass("no peer has dialled this node directly, but they can reach it through %s", s.Relays[0].Short())
	}
	return advise(false, "no peer has dialled this node yet, so whether one could is unknown",
		"if others cannot, open or forward its port, and give the outside address with `souk up --detach --announce ADDR`")
}

func (s signs) checkAnnounced() Check {
	const fix = "forward that port to this node and open it in the firewall, or correct the address with `souk up --detach --announce ADDR`"
	var dead, skipped []string
	certain := false
	for _, p := range s.probes {
		if p.skipped {
			skipped = append(skipped, p.addr.String())
		} else if p.err != nil {
			dead = append(dead, fmt.Sprintf("%s (%v)", p.addr, p.err))
			certain = certain || errors.Is(p.err, errImpostor) || manet.IsIPLoopback(p.addr)
		}
	}
	switch {
	case certain:
		return fail("the node announces an unreachable address: "+some(dead), fix)
	case len(dead) > 0:
		return advise(!s.DialledIn, "the node announces an address that is unreachable from here: "+some(dead)+
			"; it may yet work from outside, since some routers do not let a machine reach its own", fix)
	case len(skipped) > 0:
		return pass("not tried, since this node sends nothing beyond loopback: %s", some(skipped))
	case len(s.probes) > 0:
		return pass("the node answers at each address that it announces")
	}
	return pass("no address is set")
}

func (s signs) checkMulticast() Check {
	const fix = "to find nodes on the LAN, allow multicast and UDP port 5353 in the firewall and on the Wi-Fi; or do without, and " + fixByAddress
	switch on := strings.Join(s.LAN.Interfaces, ", "); {
	case s.LoopbackOnly:
		return pass("not used, since this node listens only on loopback")
	case s.LAN.Trouble != "":
		return advise(s.unexplained(), "multicast is blocked or missing: "+s.LAN.Trouble, fix)
	case len(s.LAN.Seen)+len(s.LAN.Foreign) > 0:
		return pass("other nodes are heard on %s", on)
	default:
		detail := fmt.Sprintf("no other node is heard on %s: either the LAN has none, or multicast is blocked", on)
		if s.unexplained() {
			return fail(detail, fix)
		}
		return pass("%s", detail)
	}
}

func (s signs) checkClock() Check {
	var off []string
	for _, key := range slices.SortedFunc(maps.Keys(s.Skews), protocol.Key.Compare) {
		if skew := s.Skews[key]; skew > maxSkew {
			off = append(off, fmt.Sprintf("%s is %s ahead", key.Short(), roughly(skew)))
		} else if skew < -maxSkew {
			off = append(off, fmt.Sprintf("%s is %s behind", key.Short(), roughly(skew)))
		}
	}
	const fix = "on the machine whose `date` is wrong, turn on network time, as with `timedatectl set-ntp true`"
	switch {
	case len(s.Skews) == 0:
		return pass("there is no peer to compare it with")
	case len(off) == 0:
		return pass("it is within %s of every peer's", roughly(maxSkew))
	case len(s.Skews) == 1:
		return fail("clock skew, and which of the two clocks is wrong cannot be told from here: "+some(off), fix)
	case 2*len(off) > len(s.Skews):
		return fail("clock skew against most peers, so this machine's clock is probably wrong: "+some(off), fix)
	}
	return advise(false, "clock skew, probably not this machine's, since other peers agree with it: "+some(off), fix)
}

func roughly(d time.Duration) string {
	switch d = d.Abs(); {
	case d >= 48*time.Hour:
		return fmt.Sprintf("%.0f days", d.Hours()/24)
	case d >= 2*time.Hour:
		return fmt.Sprintf("%.0f hours", d.Hours())
	}
	return fmt.Sprintf("%.0f minutes", d.Minutes())
}

func (s signs) checkRecords() Check {
	switch r := s.records; {
	case s.peers == 0 && r.QueuedReceipts > 0:
		return advise(s.lonely(), fmt.Sprintf("there is no peer to store records, and receipts that nobody stored are waiting (%d)", r.QueuedReceipts),
			"they go out by themselves once this node has a peer")
	case s.peers == 0:
		return pass("there is no peer to store them yet")
	case r.ManifestStored == 0:
		return fail("nobody stored this node's manifest, so only the peers that it is connected to can find its tools",
			"the node tries again by itself; if this lasts, run `souk doctor` on its peers, whose disks may be full or whose clocks may differ")
	default:
		return pass("peers that stored the manifest: %d; receipts waiting their turn: %d", r.ManifestStored, r.QueuedReceipts)
	}
}
