package main

import (
	"context"
	"fmt"
	"os"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/souk/souk/discovery"
	"github.com/souk/souk/internal/sim"
	"github.com/souk/souk/node"
)

const (
	queriers      = 31
	fewerQueriers = 5 // for what has no target, and is slow to simulate

	targetSize = 1000 // of the network for which the targets are set

	manyTools      = 200
	requestsByTool = 4 * 50 // the budget for sharing manyTools at once: 50 for each of a tool's keys
)

// unspread is the requests that would be left if brief connections spread no records.
var unspread = []string{sim.Dial, "/hello/", "/ipfs/id/", "/kad/", "/manifest/"}

var networkSizes = []int{100, targetSize}

// discoverySuite searches and shares on simulated networks, beside kad-dht's own lookups.
func discoverySuite(l *lab) (rows []row) {
	for _, size := range networkSizes {
		if size < 100 {
			l.check(fmt.Errorf("a network of %d nodes is too small: the least is 100", size))
		}
		for _, r := range l.simulate("discovery", size) {
			if r.Name = fmt.Sprintf("%d nodes, %s", size, r.Name); size != targetSize {
				r = report(r.Name, r.Unit, r.Ours, r.Baseline)
			}
			rows = append(rows, r)
		}
	}
	return rows
}

func simulateDiscovery(t *testing.T, net *sim.Net, size int) (rows []row) {
	b := newBazaar(t, net, size)
	for i, measure := range []func() []row{b.searches, b.newTools, b.manyTools, b.newcomers} {
		fmt.Fprintf(os.Stderr, "%d nodes: part %d of 4\n", size, i+1)
		rows = append(rows, measure()...)
	}
	return rows
}

// find counts the providers that Find lists with the tool that is sought, or with any.
func find(n *sim.Node, query, name string) func(context.Context) int {
	return func(ctx context.Context) int {
		listings, _ := n.Find(ctx, query) // a failure finds nobody
		return len(slices.DeleteFunc(listings, func(l discovery.Listing) bool { return name != "" && l.Name != name }))
	}
}

func tuned(n *sim.Node) func(context.Context) int {
	return func(ctx context.Context) int { return tunedSearch(ctx, n.Discovery().DHT(), soughtOne) }
}

func stock(n *sim.Node) func(context.Context) int {
	return func(ctx context.Context) int { return stockSearch(ctx, n.Discovery().DHT(), soughtOne) }
}

func (b *bazaar) searches() []row {
	var healthy, dying struct{ ours, tuned, stock trials }
	var common, several, quickest, leanest, wary trials
	for i, n := range b.others[:queriers] {
		s := b.seat(n)
		add := func(to *trials, dead []*sim.Node, search func(context.Context) int) {
			s.resume(b.t.Context())
			*to = append(*to, b.try(n, dead, search))
		}
		add(&healthy.ours, nil, find(n, soughtOne, soughtOne))
		add(&healthy.tuned, nil, tuned(n))
		add(&quickest, nil, b.floor(n, offerers))
		add(&leanest, nil, b.floor(n, wanted))
		add(&wary, nil, b.floor(n, wanted*5/4)) // asking more only after a silence would take round trips that the target lacks
		if i < fewerQueriers {
			add(&common, nil, find(n, commonWord, ""))
			add(&several, nil, find(n, severalWords, soughtOne))
			add(&healthy.stock, nil, stock(n))
		}
		add(&dying.ours, b.doomed, find(n, soughtOne, soughtOne))
		if i < fewerQueriers {
			add(&dying.tuned, b.doomed, tuned(n))
			add(&dying.stock, b.doomed, stock(n))
		}
		b.hangUp()
	}
	ours := healthy.ours
	for _, baseline := range []trials{healthy.tuned, healthy.stock, dying.tuned, dying.stock} {
		if baseline.fewestFound() < wanted {
			fmt.Fprintf(os.Stderr, "a baseline once ended with only %v manifests\n", baseline.fewestFound())
		}
	}
	return []row{
		report("fewest providers found, against those wanted", "providers", min(ours.fewestFound(), dying.ours.fewestFound()), wanted).atLeast(1),
		report("search, against tuned", "ms", ours.millis(), healthy.tuned.millis()).atMost(0.5),
		report("the floor of a search, against tuned", "ms", quickest.millis(), healthy.tuned.millis()),
		report("search, against stock", "ms", ours.millis(), healthy.stock.millis()),
		report("slowest search, against tuned's", "ms", slices.Max(ours.times()), slices.Max(healthy.tuned.times())),
		report("all requests, against tuned", "requests", ours.requests(), healthy.tuned.requests()).atMost(0.25),
		report("the floor of all requests, if none may be dead, against tuned", "requests", leanest.requests(), healthy.tuned.requests()),
		report("the floor of all requests, if a fifth may be, against tuned", "requests", wary.requests(), healthy.tuned.requests()),
		report("requests but for gossip and catch-up, against tuned's", "requests", ours.requests(unspread...), healthy.tuned.requests(unspread...)),
		report("all requests, against stock", "requests", ours.requests(), healthy.stock.requests()),
		report("querier's DHT and manifest requests, against tuned's DHT requests", "requests", ours.ownRequests("/kad/", "/manifest/"), healthy.tuned.ownRequests("/kad/")).atMost(0.25),
		report("querier's DHT and manifest requests, against stock's DHT requests", "requests", ours.ownRequests("/kad/", "/manifest/"), healthy.stock.ownRequests("/kad/")),
		report("all requests, against tuned's dials, identify and DHT", "requests", ours.requests(), healthy.tuned.requests(sim.Dial, "/ipfs/id/", "/kad/")),
		report("dials, against tuned", "dials", ours.requests(sim.Dial), healthy.tuned.requests(sim.Dial)),
		report("querier's traffic, against tuned", "kB", ours.kilobytes(), healthy.tuned.kilobytes()),
		report("a fifth dead, against healthy", "ms", dying.ours.millis(), ours.millis()).atMost(1.25),
		report("a fifth dead, against tuned", "ms", dying.ours.millis(), dying.tuned.millis()),
		report("a fifth dead, against stock", "ms", dying.ours.millis(), dying.stock.millis()),
		report("a fifth dead, slowest search, against healthy", "ms", slices.Max(dying.ours.times()), slices.Max(ours.times())),
		report("a word of half the nodes, against the plain search", "ms", common.millis(), ours.millis()),
		report("a word of half the nodes, all requests", "requests", common.requests(), ours.requests()),
		report("a word of half the nodes, traffic", "kB", common.kilobytes(), ours.kilobytes()),
		report("a word of half the nodes, fewest found", "providers", common.fewestFound(), wanted),
		report("four words, against the plain search", "ms", several.millis(), ours.millis()),
		report("four words, all requests", "requests", several.requests(), ours.requests()),
		report("four words, fewest found that have all four", "providers", several.fewestFound(), wanted),
	}
}

// newcomers search as soon as they have started, knowing one address.
func (b *bazaar) newcomers() []row {
	var ours, theirs trials
	join := func(i int, search func(*sim.Node) func(context.Context) int) trial {
		n := b.Add(node.Config{Network: sim.OpenNetwork, Peers: b.others[i].Addrs()})
		defer b.hangUp()
		defer n.Close()
		for n.Discovery().Status().RoutingTable == 0 { // before which kad-dht fails at once
			time.Sleep(time.Millisecond)
		}
		return b.try(n, nil, search(n))
	}
	for i := range fewerQueriers {
		ours = append(ours, join(i, func(n *sim.Node) func(context.Context) int { return find(n, soughtOne, soughtOne) }))
		theirs = append(theirs, join(i, tuned))
	}
	return []row{
		report("freshly joined, against tuned", "ms", ours.millis(), theirs.millis()),
		report("freshly joined, all requests with the join's, against tuned", "requests", ours.requests(), theirs.requests()),
		report("freshly joined, fewest found", "providers", ours.fewestFound(), wanted),
	}
}

// newTools has nodes share a tool. A second later, nodes with no connection
// look for it, as a call by name does.
func (b *bazaar) newTools() (rows []row) {
	const lookers, limit = 5, 2000
	unused := b.others
	for _, dead := range [][]*sim.Node{nil, b.doomed} {
		var all trials
		for range fewerQueriers {
			turn := unused[len(unused)-1-lookers:]
			unused = unused[:len(unused)-1]
			sharer, name := turn[lookers], fmt.Sprint("novelty", len(unused))
			b.seat(sharer).resume(b.t.Context())
			all = append(all, b.try(sharer, dead, func(ctx context.Context) int {
				b.share(sharer, name, "Brand new")
				time.Sleep(time.Second)
				var looking sync.WaitGroup
				for _, n := range turn[:lookers] {
					looking.Go(func() {
						n.Passive.Store(false)
						anyone := func(discovery.Listing) bool { return true }
						for tries := 0; len(n.Discovery().Lookup(ctx, name, anyone)) == 0; tries++ {
							if tries == 10 {
								b.t.Errorf("%s was never found", name)
								return
							}
						}
					})
				}
				looking.Wait()
				return 1
			}))
			b.hangUp()
		}
		label := fmt.Sprintf("from sharing until the last has found it, %d dead, against the limit", len(dead))
		rows = append(rows, report(label, "ms", slices.Max(all.times()), limit).atMost(1))
	}
	return rows
}

// manyTools counts what sharing one tool costs, and then manyTools at once. Each has
// a name and three words of its own, and so four keys.
func (b *bazaar) manyTools() (rows []row) {
	for i, count := range []int{1, manyTools} {
		sharer := b.Nodes[len(b.Nodes)-2-i] // which has no tools yet
		b.seat(sharer).resume(b.t.Context())
		name := func(j int) string { return fmt.Sprintf("batch%dtool%d", count, j) }
		done := trials{b.try(sharer, nil, func(context.Context) int {
			for j := range count {
				b.share(sharer, name(j), name(j)+"a "+name(j)+"b")
			}
			for sim.Count([]*sim.Node{sharer}, func() { time.Sleep(time.Second) }).Total("/kad/") > 0 {
			}
			return count
		})}
		stored := 0
		for j := range count {
			if b.holders(name(j)) >= wanted/2 {
				stored++
			}
		}
		b.hangUp()
		label := fmt.Sprintf("sharing %d at once, ", count)
		requests := report(label+"all requests, against the budget for as many", "requests", done.requests(), float64(count*requestsByTool))
		if count == manyTools {
			requests = requests.atMost(1)
		}
		rows = append(rows, requests,
			report(label+"DHT requests, against all", "requests", done.requests("/kad/"), done.requests()),
			report(label+"traffic, against the tools", "kB", done.kilobytes(), float64(count)),
			report(label+"names that ten nodes hold, against all", "names", float64(stored), float64(count)).atLeast(1),
		)
	}
	return rows
}

// holders counts the nodes that store a provider of name.
func (b *bazaar) holders(name string) (count int) {
	for _, n := range b.Nodes {
		held, _ := n.Discovery().DHT().ProviderStore().GetProviders(b.t.Context(), nameCID(name).Hash()) // fails if it has closed
		count += min(len(held), 1)
	}
	return count
}
