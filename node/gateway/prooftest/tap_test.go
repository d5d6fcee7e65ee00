package prooftest

import (
	"bytes"
	"encoding/binary"
	"io"
	"log/slog"
	"net"
	"net/http"
	"net/http/httptest"
	"path"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/souk/souk/node"
	"github.com/souk/souk/node/gateway"
	"github.com/souk/souk/node/gateway/link"
	"github.com/souk/souk/node/network"
	"github.com/souk/souk/node/pay"
	"github.com/souk/souk/protocol"
	"github.com/souk/souk/protocol/tool"
	"github.com/souk/souk/store"
)

const sat = protocol.Sat

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func await(t *testing.T, what string, holds func() bool) {
	t.Helper()
	for tick, end := time.Tick(5*time.Millisecond), time.Now().Add(time.Minute); !holds(); <-tick {
		if time.Now().After(end) {
			t.Fatalf("it never came about that %s", what)
		}
	}
}

// A tape keeps each write.
type tape struct {
	mu    sync.Mutex
	parts [][]byte
}

func (r *tape) Write(p []byte) (int, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.parts = append(r.parts, bytes.Clone(p))
	return len(p), nil
}

func (r *tape) all() [][]byte {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.parts
}

// An edit returns what a dishonest gateway sends in place of a message, head included.
// Cargo is numbered from 1 in its session and direction, and control is 0.
type edit func(to link.Role, nth int, message []byte) [][]byte

// A world is three nodes. All that reaches or leaves the gateway passes a tap.
type world struct {
	gateway, provider, consumer *node.Node
	buyer                       *protocol.Signer // the consumer's
	url, dir                    string           // the gateway's

	received, logged tape
	edit             atomic.Pointer[edit]
}

func open(t *testing.T, config node.Config) *node.Node {
	config.InMemory, config.Listen = config.Dir == "", []string{"/ip4/127.0.0.1/tcp/0"}
	n := must(node.Open(t.Context(), config))
	t.Cleanup(func() { n.Close() })
	return n
}

func newWorld(t *testing.T) *world {
	w := &world{dir: t.TempDir()}
	log := slog.New(slog.NewTextHandler(&w.logged, &slog.HandlerOptions{Level: slog.LevelDebug}))
	w.gateway = open(t, node.Config{Dir: w.dir, Gateway: &gateway.Settings{}, Log: log})
	server := httptest.NewServer(http.HandlerFunc(func(rw http.ResponseWriter, r *http.Request) {
		outer, err := link.Upgrade(rw, r)
		if err != nil {
			return
		}
		role := link.Role(path.Base(r.URL.Path))
		near, far := net.Pipe()
		go pump(near, outer, 1, &w.received, func(_ int, message []byte) [][]byte { return [][]byte{message} })
		go pump(outer, near, 2, io.Discard, func(nth int, message []byte) [][]byte {
			if edit := w.edit.Load(); edit != nil {
				return (*edit)(role, nth, message)
			}
			return [][]byte{message}
		})
		w.gateway.Gateway().Serve(t.Context(), far, role, func(origin string) bool { return origin == "http://"+r.Host })
	}))
	t.Cleanup(server.Close)
	w.url = server.URL

	dir := t.TempDir()
	st := must(store.Open(dir, store.Options{}))
	w.buyer = st.Signer()
	check(t, st.Close())
	w.provider = open(t, node.Config{Network: "test", RegisterWith: []string{w.url}})
	w.consumer = open(t, node.Config{Network: "test", Dir: dir, Peers: w.provider.Addrs()})
	check(t, w.gateway.Wallet().SetCredit(pay.OneKey(w.consumer.Key()), 1000*sat))
	for _, scope := range []pay.Scope{pay.Node, pay.Strangers} {
		check(t, w.consumer.Wallet().SetBudget(scope, pay.Limits{Total: new(1000 * sat)}))
	}
	return w
}

// pump copies one direction of a link: its greetings, and then yamux's frames, of which it
// puts each session's messages together again. Those it records and passes through change.
func pump(dst, src net.Conn, greetings int, record io.Writer, change func(int, []byte) [][]byte) {
	defer src.Close()
	defer dst.Close()
	for range greetings {
		greeting, err := network.ReadMessage(src, 1<<20)
		if record.Write(greeting); err != nil || network.WriteMessage(dst, greeting) != nil {
			return
		}
	}
	partial, count := map[uint32][]byte{}, map[uint32]int{}
	for head := make([]byte, 12); ; {
		if _, err := io.ReadFull(src, head); err != nil {
			return
		}
		var out []byte
		if id := binary.BigEndian.Uint32(head[4:]); head[1] == 0 { // data
			data := make([]byte, binary.BigEndian.Uint32(head[8:]))
			if _, err := io.ReadFull(src, data); err != nil {
				return
			}
			for data = append(partial[id], data...); len(data) >= 4; {
				size, nth := 4+int(binary.BigEndian.Uint32(data)&0xffffff), 0
				if len(data) < size {
					break
				} else if data[0] == 0 {
					count[id]++
					nth = count[id]
				}
				record.Write(data[:size])
				out, data = append(out, bytes.Join(change(nth, bytes.Clone(data[:size])), nil)...), data[size:]
			}
			partial[id] = data
			binary.BigEndian.PutUint32(head[8:], uint32(len(out)))
		}
		if _, err := dst.Write(append(head[:12:12], out...)); err != nil {
			return
		}
	}
}

// offer shares a tool, and returns a request for it once the gateway lists it.
func (w *world) offer(t *testing.T, name string, price protocol.Amount, handler tool.HandlerFunc) node.Request {
	check(t, w.provider.Share(tool.Tool{Name: name, Public: true, Pricing: tool.Pricing{Price: price}, Handler: handler}))
	await(t, name+" is listed", func() bool {
		found, err := w.consumer.FindVia(t.Context(), w.url, name)
		return err == nil && len(found) == 1
	})
	return node.Request{Tool: name, Provider: w.provider.Key(), Via: w.url}
}
