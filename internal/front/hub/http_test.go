package hub_test

import (
	"bytes"
	"context"
	"encoding/base64"
	"io"
	"log/slog"
	"net"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/go-json-experiment/json"

	"github.com/souk/souk/examples/home/device"
	"github.com/souk/souk/internal/config"
	"github.com/souk/souk/internal/front/hub"
	"github.com/souk/souk/internal/front/serve"
	"github.com/souk/souk/internal/interop"
	"github.com/souk/souk/node"
	"github.com/souk/souk/protocol"
	"github.com/souk/souk/protocol/msg"
)

// do makes a request, which must get this status. Headers are names and values in turn.
func (h *home) do(status int, method, target string, body []byte, headers ...string) []byte {
	h.t.Helper()
	r := must(http.NewRequestWithContext(h.ctx, method, h.url+target, bytes.NewReader(body)))
	for i := 0; i < len(headers); i += 2 {
		r.Header.Set(headers[i], headers[i+1])
	}
	r.Host = r.Header.Get("Host")
	response := must(http.DefaultClient.Do(r))
	defer response.Body.Close()
	answer := must(io.ReadAll(response.Body))
	if response.StatusCode != status {
		h.t.Fatalf("%s %s %v: %s: %.600s", method, target, headers, response.Status, answer)
	}
	return answer
}

func oversized(id string) []byte {
	return []byte(`{"msg_id":"` + id + `","payload":{"text":"` + strings.Repeat("x", msg.MaxSize) + `"}}`)
}

func TestADeviceOnPlainHTTP(t *testing.T) {
	t.Parallel()
	h, me := startHome(t, t.TempDir(), config.Settings{}), newSigner()
	if m := must(msg.Open(h.do(200, "GET", "/time?nonce=n7", nil))); m.Sender != h.did || !bytes.Contains(m.Payload, []byte(`"n7"`)) {
		t.Fatalf("the time is %s", m.Bytes())
	}
	registration := h.registration(me, "lamp", "http")
	h.do(200, "POST", "/register", registration.Bytes())
	h.refused(h.do(409, "POST", "/register", registration.Bytes()), registration.ID, protocol.Replay)
	h.refused(h.do(413, "POST", "/messages", oversized("big")), "big", protocol.TooLarge)
	stranger := h.envelope(newSigner(), msg.TypePoll, struct{}{})
	h.refused(h.do(401, "POST", "/poll", stranger.Bytes()), stranger.ID, protocol.Unauthorized)
	h.approve()

	for _, target := range []string{"/discover?id=ECHO", "/agents", "/agents/" + string(me.DID())} {
		query := h.envelope(me, msg.TypeQuery, map[string]string{"method": "GET", "target": target})
		got := h.do(200, "GET", target, nil, "Authorization", "Bearer "+base64.RawURLEncoding.EncodeToString(query.Bytes()))
		if !bytes.Contains(got, []byte(`"lamp.echo"`)) || !bytes.Contains(got, []byte(h.url+"/messages")) {
			t.Errorf("%s gave %s", target, got)
		}
	}
	if got := h.do(200, "GET", "/agents", nil); bytes.Contains(got, []byte("lamp")) {
		t.Errorf("a stranger sees %s", got)
	}
	h.do(404, "GET", "/agents/"+string(me.DID()), nil)
	h.do(400, "GET", "/agents/lamp", nil)
	h.do(404, "GET", "/register", nil)

	called := make(chan string, 1)
	go func() {
		if result, err := h.node.Call(h.ctx, node.Request{Tool: "lamp.echo"}); err != nil {
			called <- err.Error()
		} else {
			called <- string(result.Data)
		}
	}()
	for served := false; !served; {
		var waiting []*msg.Message
		check(json.Unmarshal(h.do(200, "POST", "/poll", h.envelope(me, msg.TypePoll, struct{}{}).Bytes()), &waiting))
		for _, m := range waiting {
			if m.Type == msg.TypeTaskRequest {
				served = true
				h.do(200, "POST", "/messages", h.envelope(me, msg.TypeTaskResult, msg.TaskResult{ReplyTo: m.ID, Result: []byte(`"lit"`)}).Bytes())
			}
		}
	}
	if got := <-called; got != "lit" {
		t.Errorf("the call gave %q", got)
	}
}

func TestPagesCannotUseAHub(t *testing.T) {
	t.Parallel()
	h := startHome(t, t.TempDir(), config.Settings{})
	for _, headers := range [][]string{{"Origin", "https://example.org"}, {"Origin", "null"}, {"Sec-Fetch-Site", "cross-site"}, {"Host", "example.org"}} {
		h.do(403, "GET", "/ws", nil, headers...)
		h.do(403, "GET", "/agents", nil, headers...)
		h.do(403, "POST", "/register", h.registration(newSigner(), "page", "http").Bytes(), headers...)
	}
	for _, headers := range [][]string{{"Origin", h.url}, {"Origin", "file://"}, {"Host", "pi"}, {"Host", "Pi.local.:7687"}, {"Host", "[fd00::1]:7687"}} {
		h.do(200, "GET", "/agents", nil, headers...)
	}
}

func TestAWebSocketWithTLSOutlivesARestart(t *testing.T) {
	t.Parallel()
	dir, settings := t.TempDir(), config.Settings{}
	settings.TLSCert, settings.TLSKey = interop.Certificate(t)
	h := startHome(t, dir, settings)
	if h.tls = trusting(settings.TLSCert); !strings.HasPrefix(h.url, "https://") {
		t.Fatalf("the hub is at %s", h.url)
	}
	lamp := h.add("lamp", h.url, echo)
	h.echoes("lamp")
	check(h.close())

	h = startHome(t, dir, settings)
	must(lamp.Ask(h.ctx, msg.TypeHeartbeat, h.did.Address(), struct{}{}))
	h.echoes("lamp")
}

func TestLimitsOnWebSockets(t *testing.T) {
	t.Parallel()
	h, me := startHome(t, t.TempDir(), config.Settings{}), newSigner()
	var link *device.Link
	for range 128 {
		link = must(device.Dial(h.ctx, h.url, nil, me.DID()))
		defer link.Close()
	}
	if _, err := device.Dial(h.ctx, h.url, nil, me.DID()); err == nil || !strings.Contains(err.Error(), "429") {
		t.Fatalf("one more silent connection: %v", err)
	}
	exchange := func(raw []byte) []byte {
		check(link.Send(h.ctx, raw))
		return must(link.Receive(h.ctx))
	}
	challenge := must(msg.Open(must(link.Receive(h.ctx))))
	h.refused(exchange(oversized("big")), "big", protocol.TooLarge)
	if m := must(msg.Open(exchange(h.envelope(me, msg.TypeResponse, challenge.Payload).Bytes()))); m.Type != msg.TypeAck {
		t.Fatalf("the response got %s", m.Bytes())
	}
	must(device.Dial(h.ctx, h.url, nil, me.DID())).Close() // in the place of the one that has answered

	for i := 0; link.Send(h.ctx, []byte("{")) == nil; i++ {
		if _, err := link.Receive(h.ctx); err != nil {
			if i < 99 || !strings.Contains(err.Error(), "too many") {
				t.Errorf("closed after %d refusals: %v", i, err)
			}
			return
		} else if i > 1000 {
			break
		}
	}
	t.Error("the connection was not closed with a reason")
}

// A timedConn is a listener's one connection, and remembers its write deadline.
type timedConn struct {
	net.Conn
	deadline atomic.Value
}

func (c *timedConn) SetDeadline(t time.Time) error {
	c.deadline.Store(t)
	return c.Conn.SetDeadline(t)
}

func (c *timedConn) SetWriteDeadline(t time.Time) error {
	c.deadline.Store(t)
	return c.Conn.SetWriteDeadline(t)
}

type timedListener struct {
	net.Listener
	only *timedConn
}

func (l timedListener) Accept() (net.Conn, error) {
	conn, err := l.Listener.Accept()
	if err != nil {
		return nil, err
	}
	l.only.Conn = conn
	return l.only, nil
}

func TestAWebSocketOutlivesItsRequestButNotItsServer(t *testing.T) {
	t.Parallel()
	h := startHome(t, t.TempDir(), config.Settings{})
	listener := timedListener{must(net.Listen("tcp", "127.0.0.1:0")), new(timedConn)}
	server := serve.Start(listener, nil, hub.Handler(h.node.Hub()), slog.New(slog.DiscardHandler))
	link := must(device.Dial(h.ctx, "http://"+listener.Addr().String(), nil, newSigner().DID()))
	defer link.Close()
	must(link.Receive(h.ctx))
	if deadline := listener.only.deadline.Load().(time.Time); !deadline.IsZero() {
		t.Errorf("writes to the device would fail from %v", deadline)
	}
	server.Close(h.ctx)
	soon, cancel := context.WithTimeout(h.ctx, 10*time.Second)
	defer cancel()
	if _, err := link.Receive(soon); err == nil || soon.Err() != nil {
		t.Errorf("the connection outlasted its server: %v", err)
	}
}
