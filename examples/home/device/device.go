// Package device is a small client of a hub, over WebSocket or MQTT, as docs/hub.md describes one.
package device

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/souk/souk/protocol/msg"
)

// Config describes a device.
type Config struct {
	Signer       *msg.Signer
	Name         string
	Capabilities []Capability
	Groups       []string
	// Message gets each message once, in order. It must not wait for the hub.
	Message func(*msg.Message)

	URL string // as Dial takes it
	TLS *tls.Config
	Hub msg.DID // if empty, whoever answers first
}

// A Capability is something that a device does.
type Capability struct {
	ID      string            `json:"id"`
	Type    string            `json:"type,omitempty"`
	Summary string            `json:"summary,omitempty"`
	Input   map[string]string `json:"input_schema,omitempty"`
	Safe    bool              `json:"safe,omitzero"`

	// Run returns any value that encodes as JSON.
	Run func(ctx context.Context, params jsontext.Value) (any, error) `json:"-"`
}

// What a hub says of a device.
const (
	Pending  = "pending"
	Approved = "approved"
)

// A Device stays connected and registered, and serves its capabilities, until Close.
type Device struct {
	config  Config
	life    context.Context
	stop    context.CancelFunc
	running sync.WaitGroup

	mu      sync.Mutex
	changed chan struct{} // closed and replaced when session or status changes
	session *session      // nil until registered
	status  string
	trouble error // that ended the last session
	hub     msg.DID
	skew    time.Duration                // of the hub's clock from this one
	asked   map[string]chan *msg.Message // by msg_id
	handled memory
}

// A session is a link, with a context that ends when it is lost.
type session struct {
	*Link
	ctx context.Context
}

// Start starts a device. It does not wait for the hub.
func Start(config Config) *Device {
	d := &Device{config: config, hub: config.Hub, changed: make(chan struct{}), asked: map[string]chan *msg.Message{}}
	d.life, d.stop = context.WithCancel(context.Background())
	d.running.Go(func() {
		for pause := time.Duration(0); sleep(d.life, pause); {
			err := d.connect()
			d.change(func() {
				if d.session != nil {
					pause = 0
				}
				d.session, d.trouble = nil, err
			})
			pause = min(2*pause+50*time.Millisecond, 15*time.Second)
		}
	})
	return d
}

// Close disconnects the device, and ends its tasks.
func (d *Device) Close() {
	d.stop()
	d.running.Wait()
}

// DID returns the device's.
func (d *Device) DID() msg.DID { return d.config.Signer.DID() }

// Hub returns the hub's DID, once the device has heard from it.
func (d *Device) Hub() msg.DID {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.hub
}

// Await returns when the device is connected, and is Pending or Approved as given.
func (d *Device) Await(ctx context.Context, status string) error {
	_, err := d.await(ctx, func() bool { return d.status == status })
	return err
}

func (d *Device) await(ctx context.Context, holds func() bool) (*session, error) {
	for {
		d.mu.Lock()
		s, changed, trouble := d.session, d.changed, d.trouble
		ready := s != nil && s.ctx.Err() == nil && holds()
		d.mu.Unlock()
		if ready {
			return s, nil
		}
		select {
		case <-changed:
		case <-d.life.Done():
			return nil, errors.New("the device is closed")
		case <-ctx.Done():
			return nil, errors.Join(fmt.Errorf("%s waits for its hub: %w", d.config.Name, ctx.Err()), trouble)
		}
	}
}

func (d *Device) change(do func()) {
	d.mu.Lock()
	defer d.mu.Unlock()
	do()
	close(d.changed)
	d.changed = make(chan struct{})
}

// connect runs one session, and returns why it ended.
func (d *Device) connect() error {
	ctx, end := context.WithCancelCause(d.life)
	defer end(nil)
	slow := time.AfterFunc(30*time.Second, func() { end(errors.New("the hub does not answer")) })
	defer slow.Stop()
	link, err := Dial(ctx, d.config.URL, d.config.TLS, d.DID())
	if err != nil {
		return err
	}
	defer link.Close()
	s := &session{link, ctx}
	hello, err := d.meet(s)
	if err != nil {
		return err
	}
	d.running.Go(func() {
		for {
			raw, err := link.Receive(ctx)
			if err != nil {
				end(err)
				return
			}
			d.receive(s, raw)
		}
	})

	tell := func(typ string, payload any) error {
		ctx, cancel := context.WithTimeout(ctx, time.Minute)
		defer cancel()
		_, err := d.ask(ctx, s, typ, hello.Sender.Address(), payload)
		return err
	}
	if hello.Type == msg.TypeChallenge {
		if err := tell(msg.TypeResponse, hello.Payload); err != nil {
			return err
		}
	}
	err = tell(msg.TypeRegister, map[string]any{
		"agent": map[string]any{"did": d.DID(), "name": d.config.Name}, "endpoint": map[string]any{"protocol": link.Protocol},
		"capabilities": d.config.Capabilities, "groups": d.config.Groups,
	})
	if err != nil {
		return err
	}
	slow.Stop()
	d.change(func() { d.session = s })
	for sleep(ctx, 30*time.Second) {
		if err := tell(msg.TypeHeartbeat, struct{}{}); err != nil {
			return err
		}
	}
	return context.Cause(ctx)
}

// meet learns the hub's DID and time, from its challenge or by asking.
func (d *Device) meet(s *session) (*msg.Message, error) {
	nonce := msg.NewID()
	if s.askTime != nil {
		asking, stop := context.WithCancel(s.ctx)
		defer stop()
		d.running.Go(func() {
			for pause := time.Duration(0); sleep(asking, pause); pause = 2*pause + 100*time.Millisecond {
				s.askTime(s.ctx, nonce)
			}
		})
	}
	for {
		raw, err := s.Receive(s.ctx)
		if err != nil {
			return nil, err
		}
		var said msg.Challenge
		m, err := msg.Open(raw)
		if hub := d.Hub(); err != nil || m.Decode(&said) != nil || hub != "" && m.Sender != hub {
			continue
		}
		if m.Type == msg.TypeTime && said.Nonce == nonce || m.Type == msg.TypeChallenge && s.askTime == nil {
			d.change(func() { d.hub, d.skew = m.Sender, time.Until(m.Created()) })
			return m, nil
		}
	}
}

// now returns the hub's time.
func (d *Device) now() time.Time {
	d.mu.Lock()
	defer d.mu.Unlock()
	return time.Now().Add(d.skew)
}

// sleep reports whether the time passed before ctx ended.
func sleep(ctx context.Context, d time.Duration) bool {
	select {
	case <-time.After(d):
	case <-ctx.Done():
	}
	return ctx.Err() == nil
}
