package discovery

import (
	"slices"
	"sync/atomic"
	"time"

	pb "github.com/libp2p/go-libp2p-kad-dht/pb"

	"github.com/souk/souk/node/work"
	"github.com/souk/souk/protocol"
	"github.com/souk/souk/protocol/ahp"
	"github.com/souk/souk/protocol/tool"
)

const (
	maxProviderKeys = 2048
	maxToolWords    = 24 // published for one tool

	republishEvery = 12 * time.Hour
	refreshEvery   = time.Hour              // of the routing table
	publishGap     = 100 * time.Millisecond // in which changes coalesce
	minRetry       = time.Second            // when nobody stored a record; it doubles
	maxRetry       = 10 * time.Minute
)

// publisher is the state of the node's manifest and provider records in the DHT.
type publisher struct {
	wake           work.Bell
	rejoin         atomic.Bool  // the node had no peers, and must look for its neighbours
	again          atomic.Bool  // everything must be published anew
	depth          atomic.Int32 // the greatest that the network has had
	manifestStored atomic.Int32
	settled        atomic.Pointer[[]ahp.Capability] // the tools that Settle published

	// Only keepPublished uses these.
	manifest *ahp.Manifest   // the last one that a peer stored
	provided map[string]bool // the keys that a peer stored
}

func (p *publisher) init() { p.wake = work.NewBell() }

// welcome takes in a peer that has shown itself to be a node. The DHT hands no
// records to new neighbours, so the node publishes its own again for each while
// the network is small, and after that whenever the network has doubled.
func (d *Discovery) welcome(key protocol.Key, stranger bool) {
	d.kad.RoutingTable().TryAddPeer(key.PeerID(), true, false) // fails when its bucket is full
	p := &d.publisher
	depth := int32(d.kad.depth())
	grown := depth > p.depth.Load()
	if grown {
		p.depth.Store(depth)
	}
	if grown || stranger && d.kad.small() {
		p.again.Store(true)
		d.queue.again.Store(true)
	}
	p.wake.Ring()
	d.queue.wake.Ring()
}

func (d *Discovery) keepPublished() {
	p := &d.publisher
	var retry <-chan time.Time
	refresh := time.After(jitter(refreshEvery))
	// By the wall clock, which unlike timers runs on while a laptop sleeps.
	var republishAt time.Time
	for backoff := minRetry; ; work.Pause(d.ctx, publishGap) {
		select {
		case <-p.wake:
		case <-retry:
		case <-refresh:
			refresh = time.After(jitter(refreshEvery))
			d.kad.RefreshRoutingTable()
		case <-d.ctx.Done():
			return
		}
		if !d.hasPeers() {
			continue
		}
		if tools := p.settled.Load(); tools != nil {
			if p.rejoin.Store(false); slices.EqualFunc(*tools, d.offered(protocol.Key{}), sameOffer) {
				continue
			}
		}
		if p.rejoin.Swap(false) {
			d.meetNeighbours()
		}
		if left := time.Until(republishAt); p.again.Swap(false) || left <= 0 || left > republishEvery {
			p.manifest, p.provided = nil, nil
			republishAt = time.Now().Add(jitter(republishEvery)).Round(0)
		}
		if retry = nil; d.publishOwn() {
			backoff = minRetry
		} else {
			retry, backoff = time.After(jitter(backoff)), min(2*backoff, maxRetry)
		}
	}
}

func (d *Discovery) hasPeers() bool { return d.kad.RoutingTable().Size() > 0 || len(d.net.Peers()) > 0 }

// meetNeighbours connects to the peers closest to the node, which in a small
// network is everyone.
func (d *Discovery) meetNeighbours() {
	r := d.newRound()
	r.walk(pb.Message_FIND_NODE, string(d.self.PeerID()), bucketSize, nil)
	r.run(d.ctx, nil)
	if d.kad.RoutingTable().Size() >= bucketSize {
		d.kad.RefreshRoutingTable()
	}
}

// publishOwn publishes what the DHT lacks, and reports whether all of it was stored.
func (d *Discovery) publishOwn() bool {
	p := &d.publisher
	public, err := d.publicManifest()
	if err == nil && public == p.manifest {
		return true
	}
	var parcels []*parcel
	if err == nil {
		parcels, err = d.parcelsOf(public)
	}
	if err != nil {
		d.config.Log.Error("the node's manifest cannot be made", "error", err)
		return false
	}
	if p.manifest != nil && !slices.Equal(p.manifest.Addrs, public.Addrs) {
		p.manifest, p.provided = nil, nil // provider records carry the addresses
	}

	provided := map[string]bool{}
	parcels = slices.DeleteFunc(parcels, func(parcel *parcel) bool {
		provided[parcel.key] = p.provided[parcel.key]
		return provided[parcel.key]
	})
	d.spread(d.ctx, parcels)

	stored := parcels[0].stored.Load()
	p.manifestStored.Store(stored)
	complete := stored > 0
	for _, parcel := range parcels[1:] {
		provided[parcel.key] = parcel.stored.Load() > 0
		complete = complete && provided[parcel.key]
	}
	if p.provided = provided; complete {
		p.manifest = public
	}
	return complete
}

// parcelsOf returns the node's records: its manifest, and then its provider records.
func (d *Discovery) parcelsOf(public *ahp.Manifest) ([]*parcel, error) {
	short, err := d.signWithin(public.ManifestBody, maxStoredManifest)
	if err != nil {
		return nil, err
	}
	parcels := []*parcel{newParcel(valueKey(manifestNamespace, d.self), short.Bytes())}
	for _, key := range providerKeys(public.Capabilities) {
		parcels = append(parcels, newParcel(key, nil))
	}
	return parcels, nil
}

// providerKeys returns the keys under which tools are found: every name, and then
// each tool's first word, each one's second, and so on while there is room.
func providerKeys(tools []ahp.Capability) []string {
	var keys []string
	taken := map[string]bool{}
	add := func(key string) {
		if !taken[key] && len(keys) < maxProviderKeys {
			keys, taken[key] = append(keys, key), true
		}
	}
	stems := make([][]string, len(tools))
	for i := range tools {
		add(nameKey(tool.Fold(tools[i].Name)))
		for word := range weightedWords(&tools[i]) {
			if s := stem(word); !slices.Contains(stems[i], s) {
				if stems[i] = append(stems[i], s); len(stems[i]) == maxToolWords {
					break
				}
			}
		}
	}
	for turn := range maxToolWords {
		for _, own := range stems {
			if turn < len(own) {
				add(wordKey(own[turn]))
			}
		}
	}
	return keys
}
