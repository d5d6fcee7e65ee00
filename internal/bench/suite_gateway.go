package main

import (
	"context"
	"errors"
	"log/slog"
	"net"
	"os"
	"strings"
	"time"

	"github.com/souk/souk/internal/front/ahpserver"
	"github.com/souk/souk/internal/front/serve"
	"github.com/souk/souk/node"
	"github.com/souk/souk/node/gateway"
	"github.com/souk/souk/reputation"
)

// gatewayVariable is the key or URL of the gateway that a provider registers with, or a consumer calls through.
const gatewayVariable = "SOUK_BENCH_GATEWAY"

// The sizes of suite gateway, which -small cuts.
var gatewayMillis, largeResult = 1500, 200_000_000

// A relay is a gateway, with a consumer that calls a provider through it. Each is a process.
type relay struct{ gateway, consumer *worker }

func startRelay(l *lab, webSocket bool) relay {
	g := l.start("souk-gateway", "")
	places := strings.SplitN(g.address, " ", 3)
	via, peers := places[1], places[2]
	if webSocket {
		via, peers = places[0], ""
	}
	l.start("souk-provider", peers, gatewayVariable+"="+via)
	return relay{g, l.start("souk-consumer", peers, gatewayVariable+"="+via)}
}

// gatewaySuite times free calls through a gateway, beside plain MCP and beside direct calls.
func gatewaySuite(l *lab) (rows []row) {
	carriers := []string{"WebSocket", "libp2p"}
	compare := func(j job, callers ...*worker) []float64 {
		var contenders []func() float64
		for _, w := range callers {
			w.do(j) // warm up
			contenders = append(contenders, func() float64 { return w.do(j).PerSecond })
		}
		return inTurn(contenders...)
	}
	socket, stream := startRelay(l, true).consumer, startRelay(l, false).consumer
	small := compare(job{Callers: 32, Bytes: 200, Millis: gatewayMillis}, socket, stream, l.start("mcp-client", l.start("mcp-server", "").address))
	large := compare(job{Stream: true, Bytes: largeResult}, socket, stream, l.start("souk-consumer", l.start("souk-provider", "").address))
	for i, carrier := range carriers {
		rows = append(rows,
			report(carrier+", 200 B, 32 callers, against plain MCP", "calls/s", small[i], small[2]).atLeast(0.4),
			report(carrier+", a large result, against a direct call", "MB/s", large[i]/1e6, large[2]/1e6).atLeast(1.0/3),
		)
	}
	for i, carrier := range carriers {
		fresh := startRelay(l, i == 0)
		peakAfter := func(bytes int) float64 {
			fresh.consumer.do(job{Stream: true, Bytes: bytes})
			return fresh.gateway.do(job{}).Memory.Peak
		}
		if before := peakAfter(10_000_000); before > 0 {
			rows = append(rows, report(carrier+", the gateway's peak memory for 1 GB, against 10 MB", "MiB", peakAfter(1_000_000_000), before).atMost(1.5))
		}
	}
	return rows
}

// soukGateway is at a URL, a key, and that key's addresses.
func soukGateway(ctx context.Context, s setup) (player, error) {
	config := nodeConfig(s)
	config.Gateway = &gateway.Settings{}
	n, err := node.Open(ctx, config)
	if err != nil {
		return player{}, err
	}
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return player{}, err
	}
	url := "http://" + listener.Addr().String()
	handler := ahpserver.New(ahpserver.Config{Node: n, Policy: reputation.DefaultAHP(), Local: true, Owns: func(origin string) bool { return origin == url }})
	serve.Start(listener, nil, handler, slog.New(slog.DiscardHandler))
	return player{address: strings.Join(append([]string{url, n.Key().String()}, n.Addrs()...), " "), close: n.Close}, nil
}

// awaitStall returns when a provider's tools are listed at its gateway, if it has one.
func awaitStall(n *node.Node, tools int) error {
	for began := time.Now(); os.Getenv(gatewayVariable) != ""; time.Sleep(10 * time.Millisecond) {
		if status := n.Stalls()[0]; len(status.Tools) == tools {
			break
		} else if time.Since(began) > 30*time.Second {
			return errors.New("not registered with the gateway: " + status.Problem)
		}
	}
	return nil
}
