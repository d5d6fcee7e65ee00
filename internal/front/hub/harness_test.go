package hub_test

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"os"
	"regexp"
	"sync"
	"testing"
	"time"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/souk/souk/examples/home/device"
	"github.com/souk/souk/internal/config"
	"github.com/souk/souk/internal/daemon"
	"github.com/souk/souk/node"
	"github.com/souk/souk/protocol"
	"github.com/souk/souk/protocol/msg"
)

// A home is a running hub on loopback.
type home struct {
	*daemon.Daemon
	t     *testing.T
	ctx   context.Context
	node  *node.Node
	did   msg.DID
	url   string
	tls   *tls.Config // for devices
	close func() error
}

func startHome(t *testing.T, dir string, s config.Settings) *home {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	t.Cleanup(cancel)
	s.Hub, s.Listen, s.HubAddr, s.AgentAddr = true, []string{"/ip4/127.0.0.1/tcp/0"}, "127.0.0.1:0", "127.0.0.1:0"
	d := must(daemon.Start(ctx, daemon.Options{Dir: dir, Adjust: func(stored *config.Settings) error {
		*stored = s
		return nil
	}}))
	n := d.Session().Node
	h := &home{Daemon: d, t: t, ctx: ctx, node: n, did: msg.DIDOf(n.Key()), url: d.Hub().URLs[0], close: sync.OnceValue(d.Close)}
	t.Cleanup(func() { h.close() })
	return h
}

func trusting(caFile string) *tls.Config {
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM(must(os.ReadFile(caFile)))
	return &tls.Config{RootCAs: roots}
}

func newSigner() *msg.Signer { return msg.Ed25519(protocol.GenerateSigner()) }

var echo = device.Capability{ID: "echo", Run: func(_ context.Context, params jsontext.Value) (any, error) { return params, nil }}

// add starts a device, and approves it.
func (h *home) add(name, url string, capabilities ...device.Capability) *device.Device {
	h.t.Helper()
	d := device.Start(device.Config{Signer: newSigner(), Name: name, URL: url, TLS: h.tls, Capabilities: capabilities})
	h.t.Cleanup(d.Close)
	check(d.Await(h.ctx, device.Pending))
	h.approve()
	check(d.Await(h.ctx, device.Approved))
	return d
}

func (h *home) approve() {
	for _, question := range must(h.node.Approvals().List()) {
		must(h.node.Approvals().Approve(h.ctx, question.ID))
	}
}

// echoes calls a device's echo.
func (h *home) echoes(name string) {
	h.t.Helper()
	result, err := h.node.Call(h.ctx, node.Request{Tool: name + ".echo", Params: []byte(`{"n":1}`)})
	if err != nil || string(result.Data) != `{"n":1}` {
		h.t.Fatalf("%s.echo gave %+v, %v", name, result, err)
	}
}

func (h *home) envelope(from *msg.Signer, typ string, payload any) *msg.Message {
	return must(from.Compose(typ, h.did.Address(), payload))
}

func (h *home) registration(from *msg.Signer, name, transport string) *msg.Message {
	return h.envelope(from, msg.TypeRegister, map[string]any{
		"agent": map[string]any{"did": from.DID(), "name": name}, "endpoint": map[string]any{"protocol": transport},
		"capabilities": []device.Capability{echo},
	})
}

// refused checks that an answer is the hub's refusal of an envelope, and that the log has it.
func (h *home) refused(answer []byte, id string, kind protocol.Kind) {
	h.t.Helper()
	var refusal msg.Refusal
	m, err := msg.Open(answer)
	if err != nil || m.Sender != h.did || m.Type != msg.TypeError || m.Decode(&refusal) != nil || refusal.ReplyTo != id || refusal.Err().Kind() != kind {
		h.t.Fatalf("want %s refused as %s, got %.600s", id, kind, answer)
	}
	if !regexp.MustCompile(`"msg_id":"` + regexp.QuoteMeta(id)).Match(h.log()) {
		h.t.Errorf("%s is not in the log", id)
	}
}

func (h *home) log() []byte { return must(os.ReadFile(daemon.LogPath(h.Dir()))) }

func must[T any](value T, err error) T {
	check(err)
	return value
}

func check(err error) {
	if err != nil {
		panic(err)
	}
}
