package main

import (
	"fmt"
	"os"
	"path/filepath"
	"time"

	"github.com/go-json-experiment/json"

	"github.com/souk/souk/node"
	"github.com/souk/souk/node/network"
	"github.com/souk/souk/protocol/ahp"
	"github.com/souk/souk/protocol/member"
)

// A size is how much a node has seen.
type size struct{ rows, ratings, tools int }

var (
	largeSize, newSize = size{1_000_000, catchUpRatings, toolsInReach}, size{rows: rareRows}

	keptFolder string // of the flag -keep
)

// stalls returns how many peers it takes to offer the tools.
func (s size) stalls() int { return (s.tools + ahp.MaxCapabilities - 1) / ahp.MaxCapabilities }

// A world is a folder with one private network in it: the "node" that is timed, the "partner"
// that it deals with, and the stalls, which only offer tools. All hold the same ratings.
type world struct {
	lab  *lab
	name string
	size
}

func (w world) path(name string) string { return filepath.Join(w.lab.dir, w.name, name) }

func (w world) open(name string) *node.Node {
	config := nodeConfig(setup{Dir: w.path(name)})
	config.Network = ""
	n, err := node.Open(w.lab.ctx, config)
	w.lab.check(err)
	w.lab.cleanUps = append(w.lab.cleanUps, func() { n.Close() })
	return n
}

// prepare builds the world, or copies the one that was kept.
func (w world) prepare() (known facts) {
	l, kept := w.lab, filepath.Join(keptFolder, fmt.Sprint(w.rows, "-rows"))
	if text, err := os.ReadFile(kept + ".json"); keptFolder != "" && err == nil {
		l.check(json.Unmarshal(text, &known))
		l.check(os.CopyFS(w.path(""), os.DirFS(kept)))
		return known
	}
	began := time.Now()
	known = w.build()
	fmt.Fprintf(os.Stderr, "built a node with %d rows in %.0f s\n", w.rows, time.Since(began).Seconds())
	if keptFolder != "" {
		l.check(os.CopyFS(kept, os.DirFS(w.path(""))))
		l.check(os.WriteFile(kept+".json", sure(json.Marshal(known)), 0o600))
	}
	return known
}

// build adds to the facts of the ledger a provider that was $RATED, if any was.
func (w world) build() facts {
	l := w.lab
	known := l.fillLedger(w.path("node"), w.rows)
	nodes := []*node.Node{w.open("node"), w.open("partner")}
	for i := range w.stalls() {
		nodes = append(nodes, w.open(fmt.Sprint("stall", i)))
	}
	for _, n := range nodes[1:] {
		token, err := nodes[0].Network().Invite(network.Invitation{Role: member.Member, Uses: 1, Expires: time.Hour})
		l.check(err)
		l.check(n.Join(l.ctx, token.String(), node.JoinOptions{}))
	}
	known["RATED"] = known["KEY"]
	if w.ratings > 0 {
		b := newBacklog(l, w.ratings)
		b.giveTo(l, nodes[1])
		for _, n := range nodes {
			b.awaitAt(l, n)
		}
		for provider := range b.counts {
			known["RATED"] = provider.String()
		}
	}
	for _, n := range nodes {
		l.check(n.Close())
	}
	return known
}

// openStalls returns the stalls, with the world's tools on offer.
func (w world) openStalls() (stalls []*node.Node) {
	for i := range w.tools {
		if i%ahp.MaxCapabilities == 0 {
			stalls = append(stalls, w.open(fmt.Sprint("stall", len(stalls))))
		}
		w.lab.check(stalls[len(stalls)-1].Share(listedTool(i)))
	}
	return stalls
}
