// Floor is a peer made of Souk's main libraries and nothing else. It runs libp2p, its DHT,
// GossipSub and Pebble. Suite idle holds a node's memory against its.
//
//	floor FOLDER [PEER]
//
// It prints its address, and then its number of peers for each line that it reads.
package main

import (
	"bufio"
	"context"
	"fmt"
	"log"
	"os"
	"runtime"

	pebbleds "github.com/ipfs/go-ds-pebble"
	"github.com/libp2p/go-libp2p"
	dht "github.com/libp2p/go-libp2p-kad-dht"
	pubsub "github.com/libp2p/go-libp2p-pubsub"
	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/libp2p/go-libp2p/p2p/muxer/yamux"
	"github.com/libp2p/go-libp2p/p2p/security/noise"
	quic "github.com/libp2p/go-libp2p/p2p/transport/quic"
	"github.com/libp2p/go-libp2p/p2p/transport/tcp"
	"github.com/libp2p/go-libp2p/p2p/transport/websocket"
)

func main() {
	defer runtime.KeepAlive(linked)
	ctx := context.Background()
	data := must(pebbleds.NewDatastore(os.Args[1]))
	host := must(libp2p.New(
		libp2p.ListenAddrStrings("/ip4/127.0.0.1/tcp/0"), libp2p.DisableMetrics(),
		libp2p.Transport(tcp.NewTCPTransport), libp2p.Transport(quic.NewTransport), libp2p.Transport(websocket.New),
		libp2p.Security(noise.ID, noise.New), libp2p.Muxer(yamux.ID, yamux.DefaultTransport),
	))
	must(dht.New(host, dht.ProtocolPrefix("/floor"), dht.Mode(dht.ModeServer), dht.ValueDatastore(data), dht.ProviderDatastore(data)))
	must(must(must(pubsub.NewGossipSub(ctx, host)).Join("floor")).Relay())
	for _, addr := range os.Args[2:] {
		if err := host.Connect(ctx, *must(peer.AddrInfoFromString(addr))); err != nil {
			log.Fatal(err)
		}
	}
	fmt.Printf("%s/p2p/%s\n", host.Addrs()[0], host.ID())
	for lines := bufio.NewScanner(os.Stdin); lines.Scan(); {
		fmt.Println(len(host.Network().Peers()))
	}
}

func must[T any](value T, err error) T {
	if err != nil {
		log.Fatal(err)
	}
	return value
}
