package discovery

import (
	"bytes"
	"cmp"
	"context"
	"log/slog"
	"slices"
	"sync/atomic"
	"time"

	lru "github.com/hashicorp/golang-lru/v2"
	dht "github.com/libp2p/go-libp2p-kad-dht"
	pb "github.com/libp2p/go-libp2p-kad-dht/pb"
	"github.com/libp2p/go-libp2p-kad-dht/records"
	kbucket "github.com/libp2p/go-libp2p-kbucket"
	record "github.com/libp2p/go-libp2p-record"
	p2p "github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/libp2p/go-libp2p/core/peerstore"
	ma "github.com/multiformats/go-multiaddr"
	"golang.org/x/time/rate"
	"google.golang.org/protobuf/proto"

	"github.com/souk/souk/node/network"
	"github.com/souk/souk/protocol"
	"github.com/souk/souk/protocol/ahp"
	"github.com/souk/souk/store"
)

const (
	kadPrefix  = "/souk"
	kadID      = kadPrefix + "/kad/1.0.0"
	bucketSize = 20
	recordLife = 48 * time.Hour

	manifestNamespace = "manifest"
	receiptNamespace  = "receipt"

	maxStoredManifest = 64 << 10

	// What the node stores for others, and what one peer may add over a recordLife.
	valueSpace, valueAllowance = 256 << 20, 32 << 20 // bytes
	providerSpace              = 64 << 20            // bytes
	providerAllowance          = 4 * maxProviderKeys // records
)

// valueKey returns the DHT key of a manifest or a sealed receipt.
func valueKey(namespace string, key protocol.Key) string {
	return "/" + namespace + "/" + string(key[:])
}

// providerKey returns the DHT key of those who offer a name or a word: a multihash.
func providerKey(purpose, text string) string {
	hash := protocol.Derive(purpose, text)
	return "\x12\x20" + string(hash[:])
}

func nameKey(folded string) string { return providerKey("tool name", folded) }
func wordKey(stem string) string   { return providerKey("search word", stem) }

// kad is the node's part in the DHT: its routing table, and what it stores for others.
type kad struct {
	*dht.IpfsDHT
	values     *records.ValueStore // the DHT has its own, over the same data
	allowances *lru.Cache[peer.ID, allowance]
	// providers keeps the addresses that came with provider records. libp2p
	// forgets them soon after their peer disconnects.
	providers *lru.Cache[peer.ID, []ma.Multiaddr]

	log            *slog.Logger
	awaitNewcomers func()
	ready          atomic.Bool
}

type allowance struct{ values, providers *rate.Limiter }

func openKad(n *network.Network, st *store.Store, log *slog.Logger, awaitNewcomers func()) (_ *kad, err error) {
	warnings := &rate.Sometimes{First: 10, Interval: time.Minute}
	validator := record.NamespacedValidator{
		manifestNamespace: rule{checkStoredManifest, replacesManifest, log, warnings},
		receiptNamespace:  rule{checkSealed, bytes.Equal, log, warnings}, // the first one stored stands
	}
	values := st.Cache("dht-values-"+n.ID(), valueSpace)
	k := &kad{
		values:     records.NewValueStore(values, validator, recordLife),
		allowances: newCache[peer.ID, allowance](), providers: newCache[peer.ID, []ma.Multiaddr](),
		log: log, awaitNewcomers: awaitNewcomers,
	}
	k.IpfsDHT, err = dht.New(kadHost{n.Host()},
		dht.ProtocolPrefix(kadPrefix),
		dht.Mode(dht.ModeServer), // by itself it would never serve on a LAN
		dht.BucketSize(bucketSize),
		dht.Validator(validator),
		dht.MaxRecordAge(recordLife),
		dht.ValueDatastore(values),
		dht.ProviderDatastore(st.Cache("dht-providers-"+n.ID(), providerSpace)),
		dht.DisableAutoRefresh(), // in a small network it would refresh every two minutes
		dht.OnRequestHook(k.inspect),
	)
	k.ready.Store(err == nil)
	return k, err
}

// Close stops serving the DHT.
func (k *kad) Close() error {
	k.ready.Store(false)
	k.Host().RemoveStreamHandler(kadID)
	return k.IpfsDHT.Close()
}

// small reports whether the node may well know the whole network.
func (k *kad) small() bool { return k.RoutingTable().Size() <= bucketSize }

// depth is how many leading bits the node shares with all its nearest peers. It
// grows by one when the network doubles.
func (k *kad) depth() int {
	self := kbucket.ConvertPeerID(k.PeerID())
	nearest := k.RoutingTable().NearestPeers(self, bucketSize)
	if len(nearest) < bucketSize {
		return 0
	}
	return kbucket.CommonPrefixLen(self, kbucket.ConvertPeerID(nearest[bucketSize-1]))
}

// held returns the value that the node itself stores under key, or nil.
func (k *kad) held(ctx context.Context, key string) []byte {
	rec, _ := k.values.Get(ctx, key) // the store reports its own failure
	return rec.GetValue()
}

// heldProviders returns the providers of key that the node itself stores.
func (k *kad) heldProviders(ctx context.Context, key string) []peer.AddrInfo {
	providers, _ := k.ProviderStore().GetProviders(ctx, []byte(key)) // fails only when closing
	for i, p := range providers {
		if addrs, ok := k.providers.Get(p.ID); ok && len(p.Addrs) == 0 {
			providers[i].Addrs = addrs
			k.Host().Peerstore().AddAddrs(p.ID, addrs, peerstore.TempAddrTTL)
		}
	}
	return providers
}

// inspect sees each request before the DHT does. The DHT has no way to refuse
// one, but it fails a request that has no key.
func (k *kad) inspect(ctx context.Context, s p2p.Stream, request *pb.Message) {
	if !k.ready.Load() {
		request.Key = nil
		return
	}
	from, key := s.Conn().RemotePeer(), string(request.GetKey())
	within := true
	switch request.GetType() {
	case pb.Message_PUT_VALUE:
		// Only growth is charged, so republishing is free.
		old, _ := k.values.Get(ctx, key)
		growth := proto.Size(request.GetRecord()) - proto.Size(old)
		within = growth <= 0 || k.allowanceOf(from).values.AllowN(time.Now(), growth)
	case pb.Message_ADD_PROVIDER:
		held := k.heldProviders(ctx, key)
		within = slices.ContainsFunc(held, func(p peer.AddrInfo) bool { return p.ID == from }) ||
			len(held) < maxLeads && k.allowanceOf(from).providers.Allow()
		if named := request.GetProviderPeers(); within && len(named) > 0 && peer.ID(named[0].GetId()) == from {
			addrs := named[0].Addresses()
			k.providers.Add(from, addrs[:min(len(addrs), ahp.MaxAddrs)])
		}
	case pb.Message_GET_PROVIDERS:
		k.heldProviders(ctx, key) // puts their addresses where the DHT will look
		fallthrough
	default:
		if k.small() {
			k.awaitNewcomers()
		}
	}
	if !within {
		k.log.Debug("a peer is over its allowance of DHT records", "peer", from)
		request.Key = nil
	}
}

func (k *kad) allowanceOf(id peer.ID) allowance {
	if a, ok := k.allowances.Get(id); ok {
		return a
	}
	perLife := func(n int) *rate.Limiter { return rate.NewLimiter(rate.Limit(float64(n)/recordLife.Seconds()), n) }
	fresh := allowance{perLife(valueAllowance), perLife(providerAllowance)}
	earlier, _, _ := k.allowances.PeekOrAdd(id, fresh)
	return cmp.Or(earlier, fresh)
}

// A rule says which values of one namespace are stored. It checks no clock, since
// that of the storing node may be wrong: readers do.
type rule struct {
	check    func(owner protocol.Key, value []byte) error
	replaces func(value, old []byte) bool
	log      *slog.Logger
	warnings *rate.Sometimes
}

// Validate implements record.Validator.
func (r rule) Validate(key string, value []byte) error {
	_, owner, err := record.SplitKey(key)
	if err != nil || len(owner) != len(protocol.Key{}) {
		err = protocol.Malformed.Errorf("its key does not end in a public key")
	} else {
		err = r.check(protocol.Key([]byte(owner)), value)
	}
	if err != nil {
		r.warnings.Do(func() { r.log.Warn("a DHT record was refused", "error", err) })
	}
	return err
}

// Select implements record.Validator. The DHT gives the new value first.
func (r rule) Select(_ string, values [][]byte) (best int, _ error) {
	for i := 1; i < len(values); i++ {
		if !r.replaces(values[best], values[i]) {
			best = i
		}
	}
	return best, nil
}

func openStoredManifest(owner protocol.Key, value []byte) (*ahp.Manifest, error) {
	if len(value) > maxStoredManifest {
		return nil, protocol.TooLarge.Errorf("a manifest of %d bytes is over the DHT's limit of %d", len(value), maxStoredManifest)
	}
	return openManifestOf(owner, protocol.Key{}, value)
}

func checkStoredManifest(owner protocol.Key, value []byte) error {
	_, err := openStoredManifest(owner, value)
	return err
}

func replacesManifest(value, old []byte) bool {
	var a, b struct {
		Seq     int64 `json:"seq"`
		Expires int64 `json:"expires"`
	}
	if protocol.Decode(value, &a) != nil || protocol.Decode(old, &b) != nil {
		return false
	}
	return cmp.Or(cmp.Compare(a.Seq, b.Seq), cmp.Compare(a.Expires, b.Expires)) >= 0
}
