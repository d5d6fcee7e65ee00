package replica

import (
	"context"
	"runtime"
	"weak"

	"github.com/libp2p/go-libp2p/core/event"
	"github.com/libp2p/go-libp2p/core/host"
)

// GossipSub would keep two things of each peer until a restart, and has no option against either.

// A forgetfulHost keeps GossipSub's own address book empty. That book serves only peer exchange,
// which is off, and never drops an address that it took while its peer was connected.
type forgetfulHost struct{ host.Host }

func (h forgetfulHost) EventBus() event.Bus { return forgetfulBus{h.Host.EventBus()} }

type forgetfulBus struct{ event.Bus }

// Subscribe knows the address book as the one that asks about connectedness, and tells it nothing else.
func (b forgetfulBus) Subscribe(types any, options ...event.SubscriptionOpt) (event.Subscription, error) {
	list, _ := types.([]any)
	for _, each := range list {
		if _, is := each.(*event.EvtPeerConnectednessChanged); is {
			types = each
		}
	}
	return b.Bus.Subscribe(types, options...)
}

// A forgetfulContext lets go of the children that nothing else holds. GossipSub makes one for
// each stream that it opens, and does not cancel it when the stream ends.
type forgetfulContext struct{ context.Context }

// Value hides the parent, so that package context ties a child to it by AfterFunc.
func (forgetfulContext) Value(any) any { return nil }

// AfterFunc holds cancel only for as long as the child holds stop.
func (c forgetfulContext) AfterFunc(cancel func()) (stop func() bool) {
	held := &cancel
	loose := weak.Make(held)
	untie := context.AfterFunc(c.Context, func() {
		if cancel := loose.Value(); cancel != nil {
			(*cancel)()
		}
	})
	cleanup := runtime.AddCleanup(held, func(untie func() bool) { untie() }, untie)
	return func() bool {
		cleanup.Stop()
		runtime.KeepAlive(held)
		return untie()
	}
}
