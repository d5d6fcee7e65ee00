package nettest

import "testing"

// libp2p by default lets one address have 8 connections, and a new one every 5 s.
// The test takes both cores, so it is not parallel.
func TestFiftyNodesBehindOneAddress(t *testing.T) {
	const crowd = 50
	internet := newInternet(t)
	public := internet.machine("public", 10).node().up("--network", "bazaar")
	public.share("--public")
	addr := "/ip4/" + internet.ip(10) + "/tcp/7685/p2p/" + public.status().PeerID

	server := internet.home(20, friendly).machine("server", 2)
	var nodes []*node
	for range crowd {
		nodes = append(nodes, server.node().up("--network", "bazaar", "--peer", addr))
	}
	eventually(t, "all are connected at once", func() bool { return len(public.status().Peers) == crowd })
	for _, n := range nodes {
		n.calls(public)
	}
}
