package hub_test

import (
	"bytes"
	"context"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"encoding/base64"
	"errors"
	"log/slog"
	"net/url"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/souk/souk/internal/sim"
	"github.com/souk/souk/node"
	"github.com/souk/souk/node/hub"
	"github.com/souk/souk/node/network"
	"github.com/souk/souk/protocol/msg"
	"github.com/souk/souk/protocol/tool"
)

// A home is a hub on a simulated network, in virtual time, whose log can be searched.
type home struct {
	*sim.Node
	t      *testing.T
	net    *sim.Net
	config node.Config

	mu     sync.Mutex
	logged bytes.Buffer
}

func inHome(t *testing.T, config node.Config, test func(*testing.T, *home)) {
	sim.Run(t, func(t *testing.T, net *sim.Net) {
		h := &home{t: t, net: net, config: config}
		h.config.Hub, h.config.Log = true, slog.New(slog.NewTextHandler(h, nil))
		h.Node = net.Add(h.config)
		test(t, h)
	})
}

func (h *home) Write(text []byte) (int, error) {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.logged.Write(text)
}

func (h *home) hasLogged(words ...string) bool {
	h.mu.Lock()
	defer h.mu.Unlock()
	return slices.ContainsFunc(strings.Split(h.logged.String(), "\n"), func(line string) bool {
		return !slices.ContainsFunc(words, func(word string) bool { return !strings.Contains(line, word) })
	})
}

func (h *home) restart() {
	h.is(h.Close(), nil)
	h.Node = h.net.Add(h.config)
}

func (h *home) is(err, want error) {
	h.t.Helper()
	if !errors.Is(err, want) {
		h.t.Fatalf("want %v, got %v", want, err)
	}
}

func (h *home) equal(got []string, want ...string) {
	h.t.Helper()
	if !slices.Equal(got, want) {
		h.t.Fatalf("want %q, got %q", want, got)
	}
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func pass(d time.Duration) {
	time.Sleep(d)
	synctest.Wait()
}

func invitation(from *sim.Node) string {
	return must(from.Network().Invite(network.Invitation{})).String()
}

func (h *home) member() *sim.Node {
	n := h.net.Add(node.Config{})
	h.is(n.Join(h.t.Context(), invitation(h.Node), node.JoinOptions{}), nil)
	pass(5 * time.Second)
	return n
}

// question returns the id of the approval that a device waits for, or "".
func (h *home) question(d *device) string {
	for _, a := range must(h.Approvals().List()) {
		if a.Subject == string(d.DID()) {
			return a.ID
		}
	}
	return ""
}

func (h *home) approve(d *device) error {
	_, err := h.Approvals().Approve(h.t.Context(), h.question(d))
	synctest.Wait()
	d.take()
	return err
}

// working returns the names of the tools that the hub's node lists.
func (h *home) working() (names []string) {
	for _, c := range h.Shelf().Offered(h.Key()) {
		names = append(names, c.Name)
	}
	return names
}

// says returns a tool that answers with its name.
func says(name string) tool.Tool {
	return tool.Tool{Name: name, Handler: tool.HandlerFunc(func(_ context.Context, w tool.Writer, _ *tool.Request) error {
		_, err := w.Write([]byte(name))
		return err
	})}
}

// A wire is a link that keeps what it is sent.
type wire struct {
	protocol string
	mu       sync.Mutex
	sent     []*msg.Message
}

func (w *wire) Protocol() string { return w.protocol }

func (w *wire) Send(_ context.Context, raw []byte) error {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.sent = append(w.sent, must(msg.Open(raw)))
	return nil
}

// take returns what has been sent since it was last asked.
func (w *wire) take() []*msg.Message {
	synctest.Wait()
	w.mu.Lock()
	defer w.mu.Unlock()
	sent := w.sent
	w.sent = nil
	return sent
}

// A device does only what its test tells it to.
type device struct {
	*msg.Signer
	*wire
	h        *home
	declared hub.Declaration
}

func (h *home) newDevice(name, protocol string, ids ...string) *device {
	d := &device{Signer: must(msg.P256(must(ecdsa.GenerateKey(elliptic.P256(), rand.Reader)))), wire: &wire{protocol: protocol}, h: h}
	d.declared = hub.Declaration{Agent: hub.Identity{DID: d.DID(), Name: name}, Endpoint: hub.Endpoint{Protocol: protocol}}
	for _, id := range ids {
		d.declared.Capabilities = append(d.declared.Capabilities, hub.Capability{ID: id})
	}
	return d
}

// approved returns a device on MQTT.
func (h *home) approved(name string, ids ...string) *device {
	return h.newDevice(name, "mqtt", ids...).enrol()
}

func (d *device) enrol() *device {
	d.h.t.Helper()
	d.say(msg.TypeRegister, d.declared)
	d.h.is(d.h.approve(d), nil)
	return d
}

func (d *device) toHub(typ string, payload any) *msg.Message {
	return must(d.Compose(typ, d.h.Hub().DID().Address(), payload))
}

func (d *device) retry(m *msg.Message) *msg.Message {
	body := m.Body
	body.CreatedAt = 0
	return must(d.Sign(body))
}

// send returns the hub's answer, if there is one.
func (d *device) send(m *msg.Message) *msg.Message {
	d.h.t.Helper()
	answer, err := d.h.Hub().Receive(d.h.t.Context(), m.Bytes(), d.wire)
	if d.h.is(err, nil); answer == nil {
		return nil
	}
	return must(msg.Open(answer))
}

func (d *device) say(typ string, payload any) *msg.Message {
	d.h.t.Helper()
	return d.send(d.toHub(typ, payload))
}

func (d *device) beat() hub.Standing {
	d.h.t.Helper()
	return payloadOf[hub.Standing](d.say(msg.TypeHeartbeat, struct{}{}))
}

func (d *device) ack(m *msg.Message) { d.say(msg.TypeAck, msg.Reply{ReplyTo: m.ID}) }

func (d *device) refused(m *msg.Message, kind error) {
	d.h.t.Helper()
	d.h.refused(m.Bytes(), m.ID, d.wire, kind)
}

// refused checks that the sender is told the cause, and that the log has it with the msg_id.
func (h *home) refused(raw []byte, id string, link hub.Link, kind error) {
	h.t.Helper()
	answer, err := h.Hub().Receive(h.t.Context(), raw, link)
	h.is(err, kind)
	told := payloadOf[msg.Refusal](must(msg.Open(answer)))
	if h.is(told.Err(), kind); told.ReplyTo != id || told.Problem.Detail == "" || !h.hasLogged("msg_id="+id, string(told.Problem.Kind())) {
		h.t.Fatalf("%s was not logged, or its answer is %s", id, answer)
	}
}

// gets returns the envelope of a type that comes within a second, in which nothing else may come.
func (d *device) gets(typ string) *msg.Message {
	d.h.t.Helper()
	pass(900 * time.Millisecond)
	sent := d.take()
	if len(sent) == 0 || slices.ContainsFunc(sent, func(m *msg.Message) bool { return m.Type != typ || m.ID != sent[0].ID }) {
		d.h.t.Fatalf("want one %s, got %s", typ, texts(sent))
	}
	return sent[0]
}

func (d *device) getsNothing(within time.Duration) {
	d.h.t.Helper()
	pass(within)
	d.h.equal(texts(d.take()))
}

func texts(all []*msg.Message) (texts []string) {
	for _, m := range all {
		texts = append(texts, m.Type+" "+string(m.Payload))
	}
	return texts
}

func payloadOf[T any](m *msg.Message) (payload T) {
	return must(payload, m.Decode(&payload))
}

func (d *device) bearer(target string) string {
	return "Bearer " + base64.RawURLEncoding.EncodeToString(d.toHub(msg.TypeQuery, map[string]string{"method": "GET", "target": target}).Bytes())
}

// finds returns the tools that a signed GET gives.
func (d *device) finds(query string) []string {
	target := "/discover?" + query
	asker := must(d.h.Hub().Asker(d.bearer(target), "GET", target))
	return toolsOf(must(d.h.Hub().Discover(asker, must(url.ParseQuery(query)))))
}

func toolsOf(entries []hub.Entry) (names []string) {
	for _, e := range entries {
		for _, c := range e.Capabilities {
			names = append(names, c.Tool)
		}
	}
	slices.Sort(names)
	return names
}
