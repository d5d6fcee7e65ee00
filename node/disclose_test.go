package node_test

import (
	"bytes"
	"errors"
	"testing"

	"github.com/souk/souk/node"
	"github.com/souk/souk/node/access"
	"github.com/souk/souk/node/network"
	"github.com/souk/souk/node/task"
	"github.com/souk/souk/protocol"
	"github.com/souk/souk/protocol/member"
	"github.com/souk/souk/protocol/tool"
)

// openClub is a bazaar on a private network, whose provider shares "ours" with the members.
func openClub(t *testing.T) *bazaar {
	b := openBazaar(t, true, node.Config{})
	check(t, b.provider.Leave(t.Context()))
	join(t, b.gateway, invite(t, b.provider, network.Invitation{}))
	join(t, b.consumer, invite(t, b.provider, network.Invitation{}))
	shareWithMembers(t, b.provider, "ours")
	awaitThat(t, "a member sees the tool", func() bool { return b.listed(b.consumer) == 1 })
	return b
}

// callOurs calls that tool through the gateway, as soon as it can be.
func (b *bazaar) callOurs() (got *node.Result) {
	awaitThat(b.T, "the call goes through", func() bool {
		got, _ = b.consumer.Call(b.Context(), node.Request{Tool: "ours", Provider: b.provider.Key(), Via: b.via})
		return got != nil
	})
	return got
}

func isPublished(t *testing.T, n *node.Node, of *node.Result) bool {
	return must(n.Rate(t.Context(), of.Receipt.ID, 5)).Published
}

func TestARatingOfAMembersToolAtAGatewayStaysInItsNetwork(t *testing.T) {
	b := openClub(t)
	if !isPublished(t, b.consumer, b.callOurs()) {
		t.Error("a member's rating stays on its node")
	}
	check(t, b.provider.Fork(t.Context()))
	awaitThat(t, "the gateway follows", func() bool { return b.gateway.Follow(t.Context(), b.provider.Key()) == nil })
	if isPublished(t, b.consumer, b.callOurs()) {
		t.Error("a member that has not followed tells the old network of the fork's tool")
	}
}

func TestAGatewayThatHasLeftIsSentNoRating(t *testing.T) {
	b := openClub(t)
	got := b.callOurs()
	check(t, b.gateway.Join(t.Context(), invite(t, start(t, node.Config{}), network.Invitation{}).String(), node.JoinOptions{Leave: true}))
	if !isPublished(t, b.consumer, got) || len(exported(b.gateway, false)) > 0 {
		t.Errorf("the gateway's new network holds %s", exported(b.gateway, false))
	}
}

func TestAnOldListingPublishesNothingOfAToolThatIsNowPrivate(t *testing.T) {
	b := openClub(t)
	b.callOurs()
	check(t, b.provider.Share(tool.Tool{Name: "ours", To: []protocol.Key{b.consumer.Key(), b.gateway.Key()}, Handler: tool.HandlerFunc(echo)}))
	awaitThat(t, "the gateway has the new audience", func() bool { return b.listed(b.provider) == 0 && b.listed(b.consumer) == 1 })
	if isPublished(t, b.consumer, call(t, b.consumer, node.Request{Tool: "ours", Provider: b.provider.Key(), Via: b.via})) {
		t.Error("its rating is published")
	}
}

func TestAnOldListingPublishesNothingOfAToolThatIsNoLongerPublic(t *testing.T) {
	b := openClub(t)
	check(t, b.consumer.Join(t.Context(), invite(t, startPrivate(t, node.Config{}), network.Invitation{}).String(), node.JoinOptions{Leave: true}))
	request := b.offer(tool.Tool{Name: "pub"}, echo)
	call(t, b.consumer, request)
	shareWithMembers(t, b.provider, "pub")
	stranger := start(t, node.Config{})
	awaitThat(t, "the gateway has the new audience", func() bool { return b.listed(stranger) == 0 && b.listed(b.consumer) == 2 })
	if isPublished(t, b.consumer, call(t, b.consumer, request)) {
		t.Error("its rating is published")
	}
}

func TestAGatewayThatHasLeftIsSentThePublicToolsRatings(t *testing.T) {
	b := openClub(t)
	check(t, b.gateway.Join(t.Context(), invite(t, start(t, node.Config{}), network.Invitation{}).String(), node.JoinOptions{Leave: true}))
	got := call(t, b.consumer, b.offer(tool.Tool{Name: "pub"}, echo))
	rated := must(b.consumer.Rate(t.Context(), got.Receipt.ID, 5))
	if held := exported(b.gateway, false); len(held) != 1 || !bytes.Equal(held[0], rated.Bytes()) {
		t.Errorf("the gateway holds %s", held)
	}
}

func TestARevisionAfterAForkReachesAnOutsideGateway(t *testing.T) {
	b := openBazaar(t, true, node.Config{})
	check(t, b.consumer.Leave(t.Context()))
	got := call(t, b.consumer, b.offer(tool.Tool{Name: "pub"}, echo))
	isPublished(t, b.consumer, got)
	check(t, b.consumer.Fork(t.Context()))
	revised := must(b.consumer.Rate(t.Context(), got.Receipt.ID, 1))
	if held := exported(b.gateway, false); len(held) != 1 || !bytes.Equal(held[0], revised.Bytes()) {
		t.Errorf("the gateway holds %s", held)
	}
}

func TestATaskThatEndsInAnotherNetworkIsNotRatedThere(t *testing.T) {
	provider, town := startPrivate(t, node.Config{}), startPrivate(t, node.Config{})
	n := admit(t, provider, member.Member, node.Config{})
	gate := newTaskGate("first ")
	check(t, provider.Share(tool.Tool{Name: "slow", Safe: true, Handler: gate}))
	id := submitTask(t, n, node.Request{Tool: "slow", Provider: provider.Key()})
	awaitThat(t, "the task runs", func() bool { return gate.runs.Load() > 0 })
	for _, mover := range []*node.Node{n, provider} {
		check(t, mover.Join(t.Context(), invite(t, town, network.Invitation{}).String(), node.JoinOptions{Leave: true, ShareTools: true}))
	}
	close(gate.open)
	if isPublished(t, n, must(n.WaitTask(t.Context(), id, task.Reader{}))) {
		t.Error("its rating is published")
	}
}

func TestARatedReceiptStaysOutOfAnotherNetworksDHT(t *testing.T) {
	provider, town := startPrivate(t, node.Config{}), startPrivate(t, node.Config{})
	n := admit(t, provider, member.Member, node.Config{})
	shareWithMembers(t, provider, "ours")
	shareWithMembers(t, town, "theirs")
	before := call(t, n, node.Request{Tool: "ours", Provider: provider.Key()})
	check(t, n.Join(t.Context(), invite(t, town, network.Invitation{}).String(), node.JoinOptions{Leave: true}))
	other := admit(t, town, member.Member, node.Config{})
	isPublished(t, n, before)
	after := call(t, n, node.Request{Tool: "theirs", Provider: town.Key()})
	isPublished(t, n, after)
	awaitThat(t, "the later receipt is in the DHT", func() bool {
		_, err := other.Receipt(t.Context(), after.Receipt.ID)
		return err == nil
	})
	if _, err := other.Receipt(t.Context(), before.Receipt.ID); !errors.Is(err, protocol.NotFound) {
		t.Errorf("the earlier receipt gives %v", err)
	}
}

func TestAnAgentWithoutTheGrantPublishesNoRevision(t *testing.T) {
	provider := startPrivate(t, node.Config{})
	n := admit(t, provider, member.Member, node.Config{})
	shareWithMembers(t, provider, "ours")
	agent := addAgent(t, n, "shy", access.Grants{})
	got := must(agent.Call(t.Context(), node.Request{Tool: "ours", Provider: provider.Key()}))
	operators := must(n.Rate(t.Context(), got.Receipt.ID, 4))
	holdsTheOperators := func(when string) {
		if held := exported(n, false); len(held) != 1 || !bytes.Equal(held[0], operators.Bytes()) {
			t.Errorf("%s the network holds %s", when, held)
		}
	}
	must(agent.Rate(t.Context(), got.Receipt.ID, 1))
	holdsTheOperators("at once")
	check(t, n.Fork(t.Context()))
	holdsTheOperators("after a fork")
}
