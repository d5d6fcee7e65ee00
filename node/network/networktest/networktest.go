// Package networktest makes real networks on loopback, for testing the parts of
// a node that stand on one.
package networktest

import (
	"log/slog"
	"testing"
	"time"

	"github.com/souk/souk/node/network"
	"github.com/souk/souk/store"
)

// Loopback is a listen address that reaches nothing beyond the machine.
const Loopback = "/ip4/127.0.0.1/tcp/0"

// Log returns a logger that writes warnings to the test's output.
func Log(t testing.TB) *slog.Logger {
	return slog.New(slog.NewTextHandler(t.Output(), &slog.HandlerOptions{Level: slog.LevelWarn}))
}

// Store returns a store in memory with a fresh key, closed when the test ends.
func Store(t testing.TB) *store.Store {
	t.Helper()
	st, err := store.OpenMemory(nil, store.Options{})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { st.Close() })
	return st
}

// Open returns a host in the open network "test" that will dial the given peers
// once started. It is closed when the test ends.
func Open(t testing.TB, st *store.Store, peers ...*network.Network) *network.Network {
	t.Helper()
	config := network.Config{Name: "test", Listen: []string{Loopback}}
	for _, peer := range peers {
		config.Peers = append(config.Peers, peer.DialAddrs()...)
	}
	n, err := network.Open(config, st, Log(t))
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { n.Close() })
	return n
}

// Eventually waits for what other goroutines or processes bring about, and fails
// the test if it has not come in two minutes, which a starved machine may need.
func Eventually(t testing.TB, what string, done func() bool) {
	t.Helper()
	for deadline := time.Now().Add(2 * time.Minute); !done(); time.Sleep(5 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("timed out waiting until %s", what)
		}
	}
}
