package hub_test

import (
	"bytes"
	"context"
	"fmt"
	"log/slog"
	"net"
	"os/exec"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/souk/souk/examples/home/device"
	"github.com/souk/souk/internal/config"
	"github.com/souk/souk/internal/front/hub"
	"github.com/souk/souk/internal/interop"
	"github.com/souk/souk/node"
	"github.com/souk/souk/node/network/networktest"
	"github.com/souk/souk/protocol"
	"github.com/souk/souk/protocol/msg"
)

func TestRefusalsOverMQTT311(t *testing.T) {
	t.Parallel()
	broker, me := interop.StartBroker(t, interop.BrokerOptions{}), newSigner()
	publish := func(kind string, raw []byte, flags ...string) {
		t.Helper()
		host, port, _ := net.SplitHostPort(broker.Addr)
		flags = append(flags, "-h", host, "-p", port, "-V", "mqttv311", "-q", "1", "-s", "-t", "souk/hub/"+kind+"/"+string(me.DID()))
		command := exec.Command("mosquitto_pub", flags...)
		command.Stdin = bytes.NewReader(raw)
		if out, err := command.CombinedOutput(); err != nil {
			t.Fatalf("mosquitto_pub: %v: %s", err, out)
		}
	}
	link := must(device.Dial(t.Context(), broker.URL, nil, me.DID()))
	defer link.Close()
	early := must(me.Compose(msg.TypeHeartbeat, msg.Anyone, struct{}{}))
	publish("in", early.Bytes(), "-r")

	h := startHome(t, t.TempDir(), config.Settings{MQTT: broker.URL})
	next := func() []byte { return must(link.Receive(h.ctx)) }
	h.refused(next(), early.ID, protocol.Forbidden)

	registration := h.registration(me, "lamp", "mqtt")
	publish("in", registration.Bytes(), "-r")
	h.refused(next(), registration.ID, protocol.Forbidden)
	foreign := h.registration(newSigner(), "other", "mqtt")
	publish("in", foreign.Bytes())
	h.refused(next(), foreign.ID, protocol.Mismatch)
	publish("in", oversized("big"))
	h.refused(next(), "big", protocol.TooLarge)
	if waiting := must(h.node.Approvals().List()); len(waiting) > 0 {
		t.Fatalf("these got through: %v", waiting)
	}

	publish("time", []byte("n7"))
	if m := must(msg.Open(next())); m.Type != msg.TypeTime || m.Sender != h.did {
		t.Errorf("the time is %s", m.Bytes())
	}
	registration = h.registration(me, "lamp", "mqtt")
	publish("in", registration.Bytes())
	if answer := next(); !bytes.Contains(answer, []byte(`"pending"`)) {
		t.Errorf("the registration got %s", answer)
	}
	publish("in", registration.Bytes())
	h.refused(next(), registration.ID, protocol.Replay)
}

// A stall is a log that holds up whoever writes of the envelope "stall".
type stall struct{ reached, over chan struct{} }

func (s stall) Enabled(context.Context, slog.Level) bool { return true }
func (s stall) WithAttrs([]slog.Attr) slog.Handler       { return s }
func (s stall) WithGroup(string) slog.Handler            { return s }

func (s stall) Handle(_ context.Context, r slog.Record) error {
	for a := range r.Attrs {
		if a.Key == "msg_id" && a.Value.String() == "stall" {
			close(s.reached)
			<-s.over
		}
	}
	return nil
}

func TestAnEnvelopeThatFindsNoRoomIsToldToRetry(t *testing.T) {
	t.Parallel()
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	broker, s := interop.StartBroker(t, interop.BrokerOptions{}), stall{make(chan struct{}), make(chan struct{})}
	n := must(node.Open(ctx, node.Config{InMemory: true, Hub: true, Listen: []string{networktest.Loopback}, Log: slog.New(s)}))
	defer n.Close()
	bridge := must(hub.Connect(n.Hub(), n.Key(), config.Broker{Addr: broker.Addr, Prefix: "souk/hub"}, nil, slog.New(s)))
	defer bridge.Close()
	defer close(s.over)
	<-bridge.Tried()
	link := must(device.Dial(ctx, broker.URL, nil, newSigner().DID()))
	defer link.Close()

	check(link.Send(ctx, []byte(`{"msg_id":"stall"}`)))
	<-s.reached
	const fit = 256
	for i := range fit + 1 {
		check(link.Send(ctx, fmt.Appendf(nil, `{"msg_id":"%d"}`, i)))
	}
	var refusal msg.Refusal
	check(must(msg.Open(must(link.Receive(ctx)))).Decode(&refusal))
	if refusal.ReplyTo != fmt.Sprint(fit) || !refusal.Err().Is(protocol.Limit) {
		t.Errorf("the answer is %+v", refusal)
	}
}

// Both the device that asks and the one that serves lose the broker, and the result is ready while it is down.
func TestTheBrokerRestartsInMidTask(t *testing.T) {
	t.Parallel()
	broker := interop.StartBroker(t, interop.BrokerOptions{})
	broker.Stop()
	h := startHome(t, t.TempDir(), config.Settings{MQTT: broker.URL})
	connected := func() bool { return h.Hub().BrokerTrouble == "" }
	if connected() {
		t.Fatal("no trouble, with the broker down")
	}
	broker.Start()
	networktest.Eventually(t, "the hub connects", connected)

	var runs atomic.Int32
	finish := make(chan struct{})
	oven := h.add("oven", broker.URL, device.Capability{ID: "bake", Run: func(ctx context.Context, _ jsontext.Value) (any, error) {
		runs.Add(1)
		select {
		case <-finish:
		case <-ctx.Done():
		}
		return "bread", nil
	}})
	cook := h.add("cook", broker.URL, echo)
	var result *msg.TaskResult
	ended := make(chan error, 1)
	go func() {
		var err error
		result, err = cook.Task(h.ctx, oven.DID(), msg.TaskRequest{Capability: "bake"})
		ended <- err
	}()
	networktest.Eventually(t, "the task starts", func() bool { return runs.Load() > 0 })
	broker.Stop()
	networktest.Eventually(t, "the hub notices", func() bool { return !connected() })
	close(finish)
	broker.Start()

	check(<-ended)
	if output, _ := result.Output(); string(output) != "bread" || result.Receipt == nil || runs.Load() != 1 {
		t.Errorf("got %+v after %d runs", result, runs.Load())
	}
}

func TestABrokerWithCredentialsAndTLS(t *testing.T) {
	t.Parallel()
	broker := interop.StartBroker(t, interop.BrokerOptions{User: "hub", Password: "secret/1", TLS: true})
	url := "mqtts://hub:secret%2F1@" + broker.Addr + "/my/home"
	otherCA, _ := interop.Certificate(t)
	for trouble, settings := range map[string]config.Settings{
		"user name or password": {MQTT: "mqtts://hub:secret2@" + broker.Addr, MQTTCA: broker.CAFile},
		"certificate":           {MQTT: url, MQTTCA: otherCA},
		"":                      {MQTT: url, MQTTCA: broker.CAFile},
	} {
		h := startHome(t, t.TempDir(), settings)
		networktest.Eventually(t, "the trouble is "+trouble, func() bool { return strings.Contains(h.Hub().BrokerTrouble, trouble) })
		if trouble == "" {
			h.tls = trusting(broker.CAFile)
			h.add("lamp", url, echo)
			h.echoes("lamp")
		}
		check(h.close())
		if shown := string(h.log()) + h.Hub().Broker + h.Hub().BrokerTrouble; strings.Contains(shown, "secret") {
			t.Errorf("the password is in %s", shown)
		}
	}
}
