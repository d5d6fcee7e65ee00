package main

import (
	"context"
	"sync"

	"github.com/ipfs/go-cid"
	dht "github.com/libp2p/go-libp2p-kad-dht"
	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/souk/souk/protocol"
	"github.com/souk/souk/protocol/ahp"
)

// The baselines use kad-dht's own lookups, on the records that docs/discovery.md
// describes. Each returns how many verified manifests it got, as soon as it has
// wanted or can get no more. What it still has under way ends with ctx.

// stockSearch is FindProviders, and then GetValue for all of them at once.
func stockSearch(ctx context.Context, kad *dht.IpfsDHT, name string) int {
	found, _ := kad.FindProviders(ctx, nameCID(name)) // a failure finds nobody
	providers := make(chan peer.AddrInfo, len(found))
	for _, info := range found {
		providers <- info
	}
	close(providers)
	return gatherManifests(providers, func(key string) []byte {
		value, _ := kad.GetValue(ctx, key)
		return value
	})
}

// tunedSearch is FindProvidersAsync, and for each provider as it comes, the first
// result of SearchValue.
func tunedSearch(ctx context.Context, kad *dht.IpfsDHT, name string) int {
	return gatherManifests(kad.FindProvidersAsync(ctx, nameCID(name), 0), func(key string) []byte {
		ctx, cancel := context.WithCancel(ctx)
		defer cancel()
		values, err := kad.SearchValue(ctx, key)
		if err != nil {
			return nil
		}
		return <-values
	})
}

func nameCID(name string) cid.Cid {
	hash := protocol.Derive("tool name", name)
	return cid.NewCidV1(cid.Raw, append([]byte{0x12, 0x20}, hash[:]...))
}

func gatherManifests(providers <-chan peer.AddrInfo, get func(key string) []byte) (got int) {
	verified, over := make(chan struct{}), make(chan struct{})
	defer close(over)
	go func() {
		defer close(verified)
		var getting sync.WaitGroup
		defer getting.Wait()
		seen := map[protocol.Key]bool{}
		for info := range providers {
			key, _ := protocol.PeerKey(info.ID)
			if seen[key] {
				continue
			}
			seen[key] = true
			getting.Go(func() {
				if m, err := ahp.OpenManifest(get("/manifest/" + string(key[:]))); err == nil && m.Principal == key {
					select {
					case verified <- struct{}{}:
					case <-over:
					}
				}
			})
		}
	}()
	for range verified {
		if got++; got == wanted {
			break
		}
	}
	return got
}
