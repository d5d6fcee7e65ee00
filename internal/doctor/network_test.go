package doctor

import (
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"
	ma "github.com/multiformats/go-multiaddr"

	"github.com/souk/souk/node/network"
	"github.com/souk/souk/node/network/lan"
	"github.com/souk/souk/protocol"
)

// The command's scripts make the causes that loopback allows. These are the others,
// each beside the like case that must raise no alarm.
func TestVerdicts(t *testing.T) {
	skews := func(all ...time.Duration) network.Health {
		health := network.Health{Skews: map[protocol.Key]time.Duration{}}
		for _, skew := range all {
			health.Skews[protocol.GenerateSigner().Key()] = skew
		}
		return health
	}
	const year = 365 * 24 * time.Hour
	blocked := network.Health{LAN: lan.Status{Trouble: "sending is refused"}}
	foreign := network.Health{LAN: lan.Status{Foreign: []peer.ID{"x"}}}
	away := []error{protocol.Unreachable.Errorf("cannot reach x")}
	outside := []probe{{addr: ma.StringCast("/ip4/192.0.2.1/tcp/7685"), err: errors.New("refused")}}

	for name, c := range map[string]struct {
		check func(signs) Check
		signs signs
		ok    bool
		says  string
	}{
		"blocked multicast":            {signs.checkMulticast, signs{Health: blocked, others: 1}, false, "sending is refused"},
		"blocked, but with peers":      {signs.checkMulticast, signs{Health: blocked, others: 1, peers: 1}, true, "sending is refused"},
		"a silent LAN":                 {signs.checkMulticast, signs{name: "bazaar"}, false, "either"},
		"a silent LAN, alone":          {signs.checkMulticast, signs{}, true, "either"},
		"another network nearby":       {signs.checkNetwork, signs{Health: foreign, name: "bazar"}, false, "may be"},
		"another nearby, alone":        {signs.checkNetwork, signs{Health: foreign}, true, "may be"},
		"every member away":            {signs.checkDials, signs{remembered: away, others: 1}, false, "cannot reach x"},
		"one member away":              {signs.checkDials, signs{remembered: away, others: 2, peers: 1}, true, "cannot reach x"},
		"a named peer away":            {signs.checkDials, signs{named: away, peers: 1}, false, "cannot reach x"},
		"an outside address":           {signs.checkAnnounced, signs{probes: outside}, false, "may yet work"},
		"outside, but dialled":         {signs.checkAnnounced, signs{probes: outside, Health: network.Health{DialledIn: true}}, true, "may yet work"},
		"two clocks differ":            {signs.checkClock, signs{Health: skews(-year)}, false, "365 days behind"},
		"our clock is wrong":           {signs.checkClock, signs{Health: skews(time.Hour, time.Hour, 0)}, false, "this machine's clock"},
		"one peer's clock is wrong":    {signs.checkClock, signs{Health: skews(time.Hour, 0, 0)}, true, "60 minutes ahead"},
		"clocks nearly agree":          {signs.checkClock, signs{Health: skews(time.Minute)}, true, "within"},
		"peers that store no manifest": {signs.checkRecords, signs{peers: 2}, false, "nobody stored"},
	} {
		got := c.check(c.signs)
		if got.OK != c.ok || !strings.Contains(got.Detail, c.says) || !got.OK && got.Fix == "" {
			t.Errorf("%s: got %+v, want ok=%v and %q", name, got, c.ok, c.says)
		}
	}
}
