package node_test

import (
	"bytes"
	"errors"
	"testing"
	"time"

	"github.com/souk/souk/node"
	"github.com/souk/souk/node/access"
	"github.com/souk/souk/node/mail"
	"github.com/souk/souk/node/negotiate"
	"github.com/souk/souk/node/network"
	"github.com/souk/souk/node/task"
	"github.com/souk/souk/protocol"
	"github.com/souk/souk/protocol/anp"
	"github.com/souk/souk/protocol/member"
	"github.com/souk/souk/protocol/msg"
	"github.com/souk/souk/protocol/tool"
)

func TestWaitingForATaskOrAMessageOutlastsAMove(t *testing.T) {
	provider := startPrivate(t, node.Config{})
	n := admit(t, provider, member.Member, node.Config{})
	gate := newTaskGate("first ")
	share(t, provider, tool.Tool{Name: "slow", Safe: true}, gate.ServeTool)
	agent := addAgent(t, n, "helper", access.Grants{Messages: true})
	submitted, err := agent.Submit(t.Context(), task.Request{Request: node.Request{Tool: "slow", Provider: provider.Key(), Data: []byte("rest")}})
	check(t, err)

	var output bytes.Buffer
	var page *mail.Page
	waited, read, half := make(chan error, 1), make(chan error, 1), make(chan struct{}, 1)
	go func() {
		_, err := agent.WaitTask(t.Context(), submitted.ID, task.Reader{Output: &output, Changed: func(t *task.Task) {
			if t.Output > 0 && len(half) == 0 {
				half <- struct{}{}
			}
		}})
		waited <- err
	}()
	go func() {
		var err error
		page, err = agent.Inbox(t.Context(), mail.Reading{Wait: time.Minute})
		read <- err
	}()
	<-half
	check(t, n.Leave(t.Context()))
	join(t, n, invite(t, provider, network.Invitation{}))

	close(gate.open)
	_, err = provider.Mail().Send(t.Context(), mail.Letter{To: msg.DIDOf(n.Key()).Address(), Payload: []byte("{}")})
	check(t, err)
	if err := <-waited; err != nil || output.String() != "first rest" {
		t.Errorf("the task gave %q, %v", &output, err)
	}
	if err := <-read; err != nil || len(page.Items) != 1 {
		t.Errorf("the inbox gave %+v, %v", page, err)
	}
}

func TestWaitingForANegotiationOutlastsAMove(t *testing.T) {
	host := startPrivate(t, node.Config{})
	n := admit(t, host, member.Member, node.Config{})
	id := openTalks(t, n, host, anp.Buyer)
	negotiator := desk(n)
	before, err := negotiator.Get(id)
	check(t, err)
	waited := make(chan error, 1)
	var after negotiate.Session
	go func() {
		var err error
		after, err = negotiator.Wait(t.Context(), id, before.Events)
		waited <- err
	}()
	check(t, n.Leave(t.Context()))
	join(t, n, invite(t, host, network.Invitation{}))
	_, err = desk(host).Say(t.Context(), id, "", "hello")
	check(t, err)
	if err := <-waited; err != nil || after.Events != before.Events+1 {
		t.Fatalf("the wait gave %+v, %v", after, err)
	}

	negotiator = desk(n)
	check(t, n.Close())
	if _, err := negotiator.Wait(t.Context(), id, after.Events); !errors.Is(err, protocol.Unavailable) {
		t.Errorf("at a stop the wait gave %v", err)
	}
}

// The parts that take their place have read the store already, and would miss the change until a restart.
func TestPartsThatAMoveHasClosedChangeNothing(t *testing.T) {
	other, n := pair(t)
	share(t, other, tool.Tool{Name: "upper"}, echo)
	call(t, n, node.Request{Tool: "upper", Provider: other.Key(), Data: []byte("x")})
	id := openTalks(t, other, n, anp.Buyer)
	book, office, negotiator := n.Reputation(), n.Mail(), desk(n)
	check(t, n.Leave(t.Context()))

	_, rated := book.Rate(t.Context(), rows(t, n)[0], 5, nil)
	_, sent := office.Send(t.Context(), mail.Letter{To: msg.DIDOf(other.Key()).Address(), Payload: []byte("{}")})
	_, said := negotiator.Say(t.Context(), id, "", "hello")
	for what, err := range map[string]error{"block": book.Block(other.Key()), "rating": rated, "message": sent, "event": said} {
		if protocol.ProblemOf(err) == nil || protocol.ProblemOf(err).Kind() != protocol.Unavailable {
			t.Errorf("the %s gave %v", what, err)
		}
	}
}

// listed counts the tools that the gateway shows to a node.
func (b *bazaar) listed(viewer *node.Node) (count int) {
	for _, r := range b.gateway.Gateway().Directory(viewer.Key()) {
		count += len(r.Tools)
	}
	return count
}

func TestAGatewayShowsTheToolsOfAForkOnlyOnceItHasFollowed(t *testing.T) {
	b := openClub(t)
	check(t, b.provider.Fork(t.Context(), b.consumer.Key()))
	share(t, b.provider, tool.Tool{Name: "public"}, echo)
	awaitThat(t, "the provider has registered again", func() bool { return len(b.gateway.Gateway().Directory(protocol.Key{})) > 0 })
	if count := b.listed(b.consumer); count != 1 {
		t.Errorf("the one who was left out sees %d tools", count)
	}
	awaitThat(t, "the gateway follows", func() bool { return b.gateway.Follow(t.Context(), b.provider.Key()) == nil })
	awaitThat(t, "a member of the fork sees both tools", func() bool { return b.listed(b.provider) == 2 })
}

func TestAGatewayThatMovesShowsItsNewNetworkNothingOfTheOld(t *testing.T) {
	b := openBazaar(t, true, node.Config{})
	check(t, errors.Join(b.provider.Leave(t.Context()), b.consumer.Leave(t.Context())))
	join(t, b.gateway, invite(t, b.provider, network.Invitation{}))
	shareWithMembers(t, b.provider, "ours")
	share(t, b.provider, tool.Tool{Name: "public"}, echo)
	awaitThat(t, "a member sees both tools", func() bool { return b.listed(b.provider) == 2 })

	check(t, b.gateway.Join(t.Context(), invite(t, b.consumer, network.Invitation{}).String(), node.JoinOptions{Leave: true}))
	awaitThat(t, "the provider has registered again", func() bool { return b.listed(b.consumer) > 0 })
	if count := b.listed(b.consumer); count != 1 {
		t.Errorf("a member of another network sees %d tools", count)
	}
	failing(t, b.consumer, node.Request{Tool: "ours", Provider: b.provider.Key(), Via: b.via}, protocol.NotFound, "does not offer")
}
