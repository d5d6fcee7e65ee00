// Hello shares a Go function on one node and calls it from another.
package main

import (
	"bytes"
	"context"
	"fmt"

	"github.com/souk/souk/node"
	"github.com/souk/souk/protocol/tool"
)

func main() {
	ctx, local := context.Background(), []string{"/ip4/127.0.0.1/tcp/0"}
	upper := tool.Func(func(_ context.Context, text []byte) ([]byte, error) { return bytes.ToUpper(text), nil })
	a := must(node.Open(ctx, node.Config{InMemory: true, Network: "hello", Listen: local}))
	defer a.Close()
	must(a, a.Share(tool.Tool{Name: "upper", Public: true, Handler: upper}))
	b := must(node.Open(ctx, node.Config{InMemory: true, Network: "hello", Listen: local, Peers: a.Addrs()}))
	defer b.Close()
	fmt.Println(string(must(b.Call(ctx, node.Request{Tool: "upper", Provider: a.Key(), Data: []byte("hello")})).Data))
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}
