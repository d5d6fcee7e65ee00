package hub

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"hash/maphash"
	"log/slog"
	"net/url"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/eclipse/paho.golang/autopaho"
	"github.com/eclipse/paho.golang/paho"
	"github.com/go-json-experiment/json"
	"golang.org/x/time/rate"

	"github.com/souk/souk/internal/config"
	"github.com/souk/souk/node/hub"
	"github.com/souk/souk/protocol"
	"github.com/souk/souk/protocol/msg"
)

// Limits on what comes from a broker. What does not fit is refused, and its sender retries.
const (
	lanes       = 16 // handled side by side. Each device keeps to one, and so to its order
	laneLength  = 256
	maxQueued   = 16 << 20 // bytes in all lanes
	maxRefused  = 4096     // refusals that wait to be sent. Past that, an envelope gets none
	maxTopicDID = 128

	timesPerSecond, timeBurst = 200, 1000
)

// A Bridge is a hub's connection to an MQTT broker.
type Bridge struct {
	hub    *hub.Hub
	broker config.Broker
	log    *slog.Logger

	conn    *autopaho.ConnectionManager
	stop    context.CancelFunc
	running sync.WaitGroup
	tried   chan struct{}

	seed          maphash.Seed
	lanes         [lanes]chan *paho.Publish
	refused       chan refusal
	queued        atomic.Int64
	times, losses *rate.Limiter

	mu      sync.Mutex
	trouble error
}

// A refusal is what is kept of an envelope that found no room.
type refusal struct {
	link topic
	id   string
}

var errConnecting = errors.New("it has not answered yet")

// Connect keeps the hub of the node self connected to a broker until Close. It does
// not wait for the broker. secure is used if the broker has TLS, and may be nil.
func Connect(h *hub.Hub, self protocol.Key, broker config.Broker, secure *tls.Config, log *slog.Logger) (*Bridge, error) {
	ctx, stop := context.WithCancel(context.Background())
	b := &Bridge{
		hub: h, broker: broker, log: log.With("broker", broker.String()), stop: stop, tried: make(chan struct{}), trouble: errConnecting,
		refused: make(chan refusal, maxRefused),
		seed:    maphash.MakeSeed(), times: rate.NewLimiter(timesPerSecond, timeBurst), losses: rate.NewLimiter(refusalsPerSecond, refusalBurst),
	}
	for i := range b.lanes {
		b.lanes[i] = make(chan *paho.Publish, laneLength)
	}
	server := &url.URL{Scheme: "mqtt", Host: broker.Addr}
	if broker.TLS {
		server.Scheme = "mqtts"
	}
	id, endSession := self.String(), func() {}
	var err error
	b.conn, err = autopaho.NewConnection(ctx, autopaho.ClientConfig{
		ServerUrls: []*url.URL{server}, TlsCfg: secure, ConnectUsername: broker.User, ConnectPassword: []byte(broker.Password),
		KeepAlive: 20, CleanStartOnInitialConnection: true,
		ReconnectBackoff: backoff(),
		ConnectPacketBuilder: func(p *paho.Connect, _ *url.URL) (*paho.Connect, error) {
			p.Properties = &paho.ConnectProperties{ReceiveMaximum: new(uint16(64)), MaximumPacketSize: new(uint32(maxRead)), RequestProblemInfo: true}
			return p, nil
		},
		OnConnectionUp: func(conn *autopaho.ConnectionManager, _ *paho.Connack) {
			session, end := context.WithCancel(ctx)
			endSession = end
			b.running.Go(func() { b.subscribe(session, conn) })
		},
		OnConnectionDown: func() bool {
			endSession()
			b.note(ctx, errors.New("the connection was lost"))
			return true
		},
		OnConnectError: func(err error) { b.note(ctx, explain(err)) },
		ClientConfig: paho.ClientConfig{
			ClientID:          "souk" + id[len(id)-19:], // every broker takes 23 letters and digits
			OnPublishReceived: []func(paho.PublishReceived) (bool, error){b.queue},
		},
	})
	if err != nil {
		stop()
		return nil, err
	}
	for _, lane := range b.lanes {
		b.running.Go(func() { b.drain(ctx, lane) })
	}
	return b, nil
}

// backoff waits a little before every connection but the very first, so that a broker
// which takes the hub and drops it is not hammered.
func backoff() func(attempt int) time.Duration {
	first := true
	return func(attempt int) time.Duration {
		if first {
			first = false
			return 0
		}
		return 100 * time.Millisecond << min(attempt, 5)
	}
}

// explain words a failure to connect.
func explain(err error) error {
	refused, ok := errors.AsType[*autopaho.ConnackError](err)
	switch {
	case !ok:
		return errors.New(protocol.Printable(errors.Unwrap(err).Error(), 200))
	case refused.ReasonCode == 0x86 || refused.ReasonCode == 0x87:
		return errors.New("it refuses the user name or password")
	}
	return fmt.Errorf("it refuses an MQTT 5 connection, with code %#x", refused.ReasonCode)
}

// subscribe tries for as long as one connection lasts.
func (b *Bridge) subscribe(ctx context.Context, conn *autopaho.ConnectionManager) {
	for {
		// Without RetainAsPublished, a retained message is marked only if it was there before the hub.
		_, err := conn.Subscribe(ctx, &paho.Subscribe{Subscriptions: []paho.SubscribeOptions{
			{Topic: b.broker.Prefix + "/in/+", QoS: 1, RetainAsPublished: true},
			{Topic: b.broker.Prefix + "/time/+", QoS: 1, RetainAsPublished: true},
		}})
		if err == nil {
			b.note(ctx, nil)
			return
		}
		b.note(ctx, fmt.Errorf("it does not let the hub subscribe: %s", protocol.Printable(err.Error(), 200)))
		select {
		case <-time.After(5 * time.Second):
		case <-ctx.Done():
			return
		}
	}
}

// note records how the connection is, unless the news is from one that has ended, and logs a change.
func (b *Bridge) note(ctx context.Context, trouble error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if ctx.Err() != nil {
		return
	}
	if trouble == nil {
		b.log.Info("the hub is connected to its broker")
	} else if b.trouble == nil || b.trouble == errConnecting {
		b.log.Warn("the hub is not connected to its broker, and keeps trying", "error", trouble)
	}
	if b.trouble == errConnecting {
		close(b.tried)
	}
	b.trouble = trouble
}

// Tried returns a channel that is closed once the first try to connect has ended.
func (b *Bridge) Tried() <-chan struct{} { return b.tried }

// Err says why devices cannot reach the hub through the broker now.
func (b *Bridge) Err() error {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.trouble
}

// Close leaves the broker.
func (b *Bridge) Close() {
	b.stop()
	<-b.conn.Done()
	b.running.Wait()
}

// queue never waits: the connection would stop reading the acknowledgements that answers wait for.
func (b *Bridge) queue(received paho.PublishReceived) (bool, error) {
	p := received.Packet
	if b.queued.Add(weight(p)) <= maxQueued {
		select {
		case b.lanes[maphash.String(b.seed, p.Topic)%lanes] <- p:
			return true, nil
		default:
		}
	}
	b.queued.Add(-weight(p))
	if kind, link := b.route(p); kind == "in" {
		r := refusal{link, msg.IDOf(p.Payload)}
		select {
		case b.refused <- r:
		default:
			if b.losses.Allow() {
				b.log.Warn("an envelope is dropped, since too many wait", "msg_id", r.id)
			}
		}
	}
	return true, nil
}

// route returns the kind of a message's topic, or "" if it is to be ignored, and its device's link.
func (b *Bridge) route(p *paho.Publish) (kind string, _ topic) {
	kind, did, _ := strings.Cut(strings.TrimPrefix(p.Topic, b.broker.Prefix+"/"), "/")
	// An empty retained message is how a retained one is removed.
	if len(did) > maxTopicDID || p.Retain && len(p.Payload) == 0 {
		return "", topic{}
	}
	return kind, topic{b, did}
}

func weight(p *paho.Publish) int64 { return int64(len(p.Topic) + len(p.Payload)) }

func (b *Bridge) drain(ctx context.Context, lane <-chan *paho.Publish) {
	for {
		select {
		case p := <-lane:
			b.handle(ctx, p)
			b.queued.Add(-weight(p))
		case r := <-b.refused:
			r.link.Send(ctx, b.hub.Refuse(r.id, protocol.LimitReached("queued_envelopes", time.Second,
				"the hub holds up to %d envelopes of a device that it has yet to handle, and %d MiB of all", laneLength, maxQueued>>20)))
		case <-ctx.Done():
			return
		}
	}
}

func (b *Bridge) handle(ctx context.Context, p *paho.Publish) {
	kind, link := b.route(p)
	var answer []byte
	var err error
	switch {
	case kind == "":
	case p.Retain:
		err = protocol.Forbidden.Errorf("the message is retained, so the broker would deliver it again and again").WithHint("publish without the retain flag")
	case kind == "time":
		if b.times.Allow() {
			answer, err = b.hub.Time(string(p.Payload))
		}
	default:
		if err = checkTopic(link.did, p.Payload); err == nil {
			answer, _ = b.hub.Receive(ctx, p.Payload, link)
		}
	}
	if err != nil {
		answer = b.hub.Refuse(msg.IDOf(p.Payload), err)
	}
	if answer != nil {
		link.Send(ctx, answer) // if it is lost, the device asks again
	}
}

// checkTopic refuses an envelope on another's topic. One that names no sender is the hub's to refuse.
func checkTopic(did string, raw []byte) error {
	var claim struct {
		Sender msg.DID `json:"sender"`
	}
	if len(raw) > msg.MaxSize || json.Unmarshal(raw, &claim) != nil || claim.Sender == "" {
		return nil
	}
	if owner, err := msg.ParseDID(did); err != nil || owner != claim.Sender {
		return protocol.Mismatch.Errorf("the envelope is from %s, but the topic is that of %.80q", claim.Sender, did)
	}
	return nil
}

// A topic is the link of a device on MQTT. Equal values are the same link.
type topic struct {
	bridge *Bridge
	did    string // as the device spells it
}

func (topic) Protocol() string { return "mqtt" }

func (t topic) Send(ctx context.Context, raw []byte) error {
	ctx, cancel := context.WithTimeout(ctx, sendWait)
	defer cancel()
	if _, err := t.bridge.conn.Publish(ctx, &paho.Publish{Topic: t.bridge.broker.Prefix + "/out/" + t.did, QoS: 1, Payload: raw}); err != nil {
		return protocol.Unreachable.Errorf("publish to the broker: %w", err)
	}
	return nil
}
