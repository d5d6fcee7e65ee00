package replica

import (
	"context"
	"errors"
	"log/slog"
	"slices"

	pubsub "github.com/libp2p/go-libp2p-pubsub"
	pb "github.com/libp2p/go-libp2p-pubsub/pb"
	p2ppeer "github.com/libp2p/go-libp2p/core/peer"

	"github.com/souk/souk/protocol"
)

// gossipQueue is how many messages wait to be verified, and to be sent to each peer.
const gossipQueue = 256

func (r *Replica) startGossip() (err error) {
	r.gossip, err = pubsub.NewGossipSub(forgetfulContext{r.ctx}, forgetfulHost{r.net.Host()},
		// A record carries its own signature, and is the same whoever sends it.
		pubsub.WithMessageSignaturePolicy(pubsub.StrictNoSign),
		pubsub.WithNoAuthor(),
		pubsub.WithMessageIdFn(func(m *pb.Message) string {
			id := digestOf(append([]byte(m.GetTopic()), m.Data...))
			return string(id[:])
		}),
		pubsub.WithFloodPublish(true),
		pubsub.WithMaxMessageSize(2*MaxRecord),
		pubsub.WithValidateQueueSize(gossipQueue),
		pubsub.WithPeerOutboundQueueSize(gossipQueue),
		pubsub.WithAppSpecificRpcInspector(r.ration),
		pubsub.WithSubscriptionFilter(topicFilter{r}),
		// It would log at a peer's bidding, and after Close, which cannot wait for it.
		pubsub.WithLogger(slog.New(slog.DiscardHandler)),
	)
	return err
}

// ration drops the records that are over a peer's allowance. After this point GossipSub queues
// each among everyone else's, and remembers its id for two minutes.
func (r *Replica) ration(from p2ppeer.ID, rpc *pubsub.RPC) error {
	key, _ := protocol.PeerKey(from)
	p := r.enter(key)
	if p == nil {
		rpc.Publish = nil
		return nil
	}
	defer r.tasks.Done()
	rpc.Publish = slices.DeleteFunc(rpc.Publish, func(m *pb.Message) bool {
		s := r.setOf(m.GetTopic())
		return s == nil || len(m.Data) > s.kind.MaxSize || !r.link(p, s).allow(gossiped)
	})
	return nil
}

// setOf returns nil for a topic that is no set's.
func (r *Replica) setOf(topic string) *Set {
	for _, s := range r.spreading() {
		if s.topicName() == topic {
			return s
		}
	}
	return nil
}

// topicFilter keeps GossipSub from remembering whatever topics peers name.
type topicFilter struct{ r *Replica }

func (f topicFilter) CanSubscribe(topic string) bool { return f.r.setOf(topic) != nil }

func (f topicFilter) FilterIncomingSubscriptions(_ p2ppeer.ID, subs []*pb.RPC_SubOpts) ([]*pb.RPC_SubOpts, error) {
	return pubsub.FilterSubscriptions(subs, f.CanSubscribe), nil
}

func (s *Set) topicName() string { return protocolID + "/" + s.kind.Name }

// joinTopic takes records in as they are validated. A subscription would put one
// more queue that drops in their way.
func (s *Set) joinTopic() (err error) {
	if err := s.r.gossip.RegisterTopicValidator(s.topicName(), s.hear, pubsub.WithValidatorInline(true)); err != nil {
		return err
	}
	if s.topic, err = s.r.gossip.Join(s.topicName()); err != nil {
		return err
	}
	_, err = s.topic.Relay()
	return err
}

// unprotect is for a peer that has gone. GossipSub protects the connections of its mesh, and
// ends that only when it prunes a peer. So each that left would be remembered for ever.
func (s *Set) unprotect(key protocol.Key) {
	s.r.net.Host().ConnManager().Unprotect(key.PeerID(), "pubsub:"+s.topicName())
}

// gossip tries to send a record at once. If it fails, catch-up delivers it.
func (s *Set) gossip(ctx context.Context, raw []byte) {
	if err := s.topic.Publish(ctx, raw); err != nil {
		s.r.log.Debug("gossip failed", "kind", s.kind.Name, "error", err)
	}
}

// hear takes a gossiped record, and says whether to pass it on.
func (s *Set) hear(_ context.Context, from p2ppeer.ID, m *pubsub.Message) pubsub.ValidationResult {
	key, _ := protocol.PeerKey(from)
	if key == s.r.net.Self() {
		return pubsub.ValidationAccept // Publish has verified it
	}
	p := s.r.enter(key)
	if p == nil {
		return pubsub.ValidationIgnore
	}
	defer s.r.tasks.Done()
	if !s.wants(digestOf(m.Data)) {
		return pubsub.ValidationIgnore
	}
	offers, err := s.receive(key, gossiped, m.Data)
	o := offers[0]
	if o.added {
		s.r.catchUpWithAll(gossipHeadStart, p)
	}
	switch {
	case o.entry == nil:
		return pubsub.ValidationReject
	case err == nil && (o.added || errors.Is(o.refusal, protocol.Limit)): // others may have room
		return pubsub.ValidationAccept
	}
	return pubsub.ValidationIgnore
}
