package main

import (
	"context"
	"crypto/rand"
	"fmt"
	"io"
	"os"
	"strings"

	"github.com/souk/souk/node"
	"github.com/souk/souk/protocol/tool"
)

func openNode(ctx context.Context, s setup) (*node.Node, error) { return node.Open(ctx, nodeConfig(s)) }

// nodeConfig is for a node on disk. Its settings are the defaults, but on loopback.
func nodeConfig(s setup) node.Config {
	return node.Config{
		Dir: s.Dir, Network: "bench", Peers: strings.Fields(s.Peer),
		Listen: []string{"/ip4/127.0.0.1/tcp/0", "/ip4/127.0.0.1/udp/0/quic-v1"},
	}
}

type fillParams struct {
	Bytes int `json:"bytes"`
}

func soukProvider(ctx context.Context, s setup) (player, error) {
	config := nodeConfig(s)
	config.RegisterWith = strings.Fields(os.Getenv(gatewayVariable))
	n, err := node.Open(ctx, config)
	if err != nil {
		return player{}, err
	}
	for name, handler := range map[string]tool.HandlerFunc{"echo": echo, "fill": fill} {
		if err := n.Share(tool.Tool{Name: name, Public: true, Handler: handler}); err != nil {
			return player{}, err
		}
	}
	return player{address: strings.Join(n.Addrs(), " "), close: n.Close}, awaitStall(n, 2)
}

func echo(_ context.Context, w tool.Writer, r *tool.Request) error {
	_, err := io.Copy(w, r.Body)
	return err
}

func fill(_ context.Context, w tool.Writer, r *tool.Request) error {
	var params fillParams
	err := r.Decode(&params)
	for piece := randomText(32 << 10); err == nil && params.Bytes > 0; params.Bytes -= len(piece) {
		_, err = w.Write(piece[:min(len(piece), params.Bytes)])
	}
	return err
}

func soukConsumer(ctx context.Context, s setup) (player, error) {
	n, err := openNode(ctx, s)
	if err != nil {
		return player{}, err
	}
	via := os.Getenv(gatewayVariable)
	return player{
		close: n.Close,
		echo: func(ctx context.Context, text []byte, once bool) ([]byte, error) {
			request := node.Request{Tool: "echo", Anyone: true, Via: via, Data: text}
			if once {
				request.ID = rand.Text()
			}
			result, err := n.Call(ctx, request)
			if err != nil {
				return nil, err
			}
			return result.Data, nil
		},
		stream: func(ctx context.Context, bytes int) error {
			result, err := n.Call(ctx, node.Request{Tool: "fill", Anyone: true, Via: via, Params: fillParams{bytes}, Output: io.Discard})
			if err == nil && result.Receipt.Usage.Out != int64(bytes) {
				err = fmt.Errorf("asked for %d bytes, and got %d", bytes, result.Receipt.Usage.Out)
			}
			return err
		},
	}, nil
}
