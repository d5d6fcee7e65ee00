package node_test

import (
	"context"
	"errors"
	"io"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/souk/souk/node"
	"github.com/souk/souk/node/network/networktest"
	"github.com/souk/souk/protocol"
	"github.com/souk/souk/protocol/tool"
	"github.com/souk/souk/store"
)

const loopbackQUIC = "/ip4/127.0.0.1/udp/0/quic-v1"

// start opens a node on loopback, in memory unless config has a folder.
func start(t *testing.T, config node.Config, peers ...*node.Node) *node.Node {
	t.Helper()
	config.Network = "test"
	return startPrivate(t, config, peers...)
}

// startPrivate is start for a node that is told no network.
func startPrivate(t *testing.T, config node.Config, peers ...*node.Node) *node.Node {
	t.Helper()
	config.InMemory = config.Dir == ""
	if config.Listen == nil {
		config.Listen = []string{networktest.Loopback}
	}
	if config.Log == nil {
		config.Log = networktest.Log(t)
	}
	for _, peer := range peers {
		config.Peers = append(config.Peers, peer.Addrs()...)
	}
	n, err := node.Open(t.Context(), config)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { n.Close() })
	return n
}

// pair returns a provider, and a consumer that trusts it.
func pair(t *testing.T, listen ...string) (provider, consumer *node.Node) {
	t.Helper()
	provider = start(t, node.Config{Listen: listen})
	consumer = start(t, node.Config{Listen: listen}, provider)
	trust(t, consumer, provider)
	return provider, consumer
}

// everyWay runs a test over TCP, over QUIC, and from a node to itself.
func everyWay(t *testing.T, test func(t *testing.T, provider, consumer *node.Node)) {
	for name, listen := range map[string]string{"tcp": networktest.Loopback, "quic": loopbackQUIC} {
		t.Run(name, func(t *testing.T) {
			provider, consumer := pair(t, listen)
			test(t, provider, consumer)
		})
	}
	t.Run("self", func(t *testing.T) {
		n := start(t, node.Config{})
		test(t, n, n)
	})
}

func trust(t *testing.T, n *node.Node, others ...*node.Node) {
	t.Helper()
	for _, other := range others {
		if err := n.Reputation().Trust(other.Key(), ""); err != nil {
			t.Fatal(err)
		}
	}
}

// share shares a tool, with everyone unless it says otherwise.
func share(t *testing.T, n *node.Node, shared tool.Tool, handler tool.HandlerFunc) {
	t.Helper()
	shared.Public, shared.Handler = len(shared.To) == 0, handler
	if err := n.Share(shared); err != nil {
		t.Fatal(err)
	}
}

func echo(_ context.Context, w tool.Writer, r *tool.Request) error {
	_, err := io.Copy(w, r.Body)
	return err
}

// counted echoes, and counts its runs.
func counted(runs *atomic.Int32) tool.HandlerFunc {
	return func(ctx context.Context, w tool.Writer, r *tool.Request) error {
		runs.Add(1)
		return echo(ctx, w, r)
	}
}

func call(t *testing.T, n *node.Node, r node.Request) *node.Result {
	t.Helper()
	result, err := n.Call(t.Context(), r)
	if err != nil {
		t.Fatalf("call %s: %v", r.Tool, err)
	}
	return result
}

// failing makes a call that must fail with a problem of this kind, which says these words.
func failing(t *testing.T, n *node.Node, r node.Request, kind protocol.Kind, words string) *node.Result {
	t.Helper()
	result, err := n.Call(t.Context(), r)
	if !errors.Is(err, kind) || !strings.Contains(err.Error(), words) {
		t.Fatalf("call %s: want %s saying %q, got %+v", r.Tool, kind, words, protocol.ProblemOf(err))
	}
	return result
}

// inBackground makes a call, and gives its error.
func inBackground(ctx context.Context, n *node.Node, r node.Request) <-chan error {
	done := make(chan error, 1)
	go func() {
		_, err := n.Call(ctx, r)
		done <- err
	}()
	return done
}

func rows(t *testing.T, n *node.Node) (all []*store.Row) {
	t.Helper()
	for row, err := range n.Ledger().Rows(store.Filter{}) {
		if err != nil {
			t.Fatal(err)
		}
		all = append(all, row)
	}
	return all
}

// awaitListed waits until the consumer's catalogue has the tool from each provider.
func awaitListed(t *testing.T, consumer *node.Node, name string, providers ...*node.Node) {
	t.Helper()
	networktest.Eventually(t, name+" is listed", func() bool {
		var listed []protocol.Key
		for _, l := range consumer.Discovery().Known(name) {
			listed = append(listed, l.Provider)
		}
		return len(listed) == len(providers) &&
			!slices.ContainsFunc(providers, func(p *node.Node) bool { return !slices.Contains(listed, p.Key()) })
	})
}

var awaitThat = networktest.Eventually
