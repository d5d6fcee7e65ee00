package stall

import (
	"context"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"time"

	"github.com/souk/souk/node/gateway/link"
	"github.com/souk/souk/node/work"
	"github.com/souk/souk/protocol"
	"github.com/souk/souk/protocol/ahp"
)

const (
	// recheckEvery is how soon a change is noticed that nothing announces, such as a renewed binding.
	recheckEvery = 5 * time.Second
	// restBetween lets changes that come together be registered together.
	restBetween = 50 * time.Millisecond
)

// keepRegistered registers whatever has changed, until that fails or the link ends.
func (s *stall) keepRegistered(ctx context.Context, l *link.Link) error {
	var registered []ahp.RegistrationBody
	for {
		changed := s.row.config.Changed.Next()
		bodies, err := s.registrations(l.Hello)
		if err == nil && !reflect.DeepEqual(bodies, registered) {
			err = s.register(ctx, l, bodies)
			work.Pause(ctx, restBetween)
		}
		if err != nil {
			return err
		}
		registered = bodies
		select {
		case <-l.Done():
			return protocol.Unreachable.Errorf("the link to it has ended")
		case <-changed:
		case <-time.After(recheckEvery):
		}
	}
}

// registrations returns one for each audience that the gateway is in, and at least one.
func (s *stall) registrations(hello link.Hello) (bodies []ahp.RegistrationBody, _ error) {
	if s.Reputation.Shuns(hello.Gateway) {
		return nil, protocol.Forbidden.Errorf("%s is blocked, kicked or revoked", hello.Gateway.Short())
	}
	binding, err := s.Network.Binding()
	revocations, failure := s.Network.OwnRevocations()
	body := ahp.RegistrationBody{
		Principal: s.Network.Self(), Name: s.row.config.Name, Keys: binding, Revocations: revocations,
		Gateway: hello.Gateway, Challenge: hello.Challenge, Fee: hello.Fee,
	}
	for _, stock := range s.Shelf.Stock(hello.Gateway) {
		body.Audience, body.Tools = stock.Audience, stock.Tools
		bodies = append(bodies, body)
	}
	if bodies == nil { // it tells nobody that the node is there
		body.Audience = &ahp.Audience{Keys: []protocol.Key{hello.Gateway}}
		bodies = append(bodies, body)
	}
	return bodies, errors.Join(err, failure)
}

// register replaces all that the link has registered. An audience that is beyond the limits is left out.
func (s *stall) register(ctx context.Context, l *link.Link, bodies []ahp.RegistrationBody) error {
	question := &link.Control{Type: link.TypeRegister}
	var names []string
	var leftOut string
	for _, body := range bodies {
		body.Time = max(time.Now().Unix(), 0)
		signed, err := ahp.SignRegistration(s.Store.Signer(), body)
		if err != nil && len(body.Tools) == 0 {
			return err
		} else if err != nil {
			leftOut = fmt.Sprintf("%q and the tools with its audience are left out: %v", body.Tools[0].Name, err)
			continue
		}
		question.Registrations = append(question.Registrations, signed.Bytes())
		for _, t := range body.Tools {
			names = append(names, t.Name)
		}
	}
	if _, err := l.Ask(ctx, question); err != nil {
		return fmt.Errorf("register: %w", err)
	}
	slices.Sort(names)
	if was := s.report(func(now *Status) { now.Registered, now.Tools, now.Problem = true, names, leftOut }); !was.Registered {
		s.Log.Info("the node is registered with a gateway", "gateway", s.place, "fee", l.Hello.Fee)
	}
	return nil
}
