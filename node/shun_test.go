package node_test

import (
	"errors"
	"testing"
	"time"

	"github.com/go-json-experiment/json"

	"github.com/souk/souk/node"
	"github.com/souk/souk/node/network"
	"github.com/souk/souk/node/task"
	"github.com/souk/souk/protocol"
	"github.com/souk/souk/protocol/ahp"
	"github.com/souk/souk/protocol/member"
	"github.com/souk/souk/protocol/tool"
)

// What a kick, a revocation or a block does to all that was in use before it.

func TestAKickOutlastsAMoveByTheSettings(t *testing.T) {
	dir := t.TempDir()
	founder := startPrivate(t, node.Config{Dir: dir})
	bad := admit(t, founder, member.Member, node.Config{})
	trust(t, founder, bad)
	check(t, errors.Join(founder.Network().Kick(t.Context(), bad.Key()), founder.Close()))

	founder = start(t, node.Config{Dir: dir})
	share(t, founder, tool.Tool{Name: "theirs", To: []protocol.Key{bad.Key()}}, echo)
	check(t, bad.Join(t.Context(), invite(t, start(t, node.Config{}), network.Invitation{}).String(), node.JoinOptions{Leave: true}))
	if _, err := bad.Network().Dial(t.Context(), founder.Addrs()...); !errors.Is(err, protocol.Forbidden) || founder.Reputation().Trusts(bad.Key()) {
		t.Fatalf("the kicked key dials with %v, and is trusted: %v", err, founder.Reputation().Trusts(bad.Key()))
	}
	if check(t, founder.Leave(t.Context())); !founder.Network().IsBarred(bad.Key()) {
		t.Error("a second move has undone the kick")
	}
}

// hearRevoked gives a node a key's revocation, as its network would.
func hearRevoked(t *testing.T, n *node.Node, revocation ahp.Revocation) {
	t.Helper()
	raw, err := json.Marshal(revocation)
	check(t, err)
	record, err := n.Network().OpenRecord(network.Revocations, raw)
	check(t, err)
	n.Network().Added(network.Revocations, record.Summary)
}

func TestARevokedKeyGetsNoCallAtItsURL(t *testing.T) {
	n, server := start(t, node.Config{}), startPlainServer(t, nil)
	request := node.Request{Tool: server.URL + "/tool/count?n=1"}
	call(t, n, request)
	hearRevoked(t, n, ahp.Revoke(server.signer, server.signer.Key(), time.Now()))
	before := server.requests.Load()
	if failing(t, n, request, protocol.Forbidden, "revoked"); server.requests.Load() != before {
		t.Error("the request was sent")
	}
}

func TestARevokedKeyGetsNoCallAsAGatewayOrThroughOne(t *testing.T) {
	b := openBazaar(t, true, node.Config{})
	request := b.offer(tool.Tool{Name: "upper"}, echo)
	call(t, b.consumer, request)
	revoke := func(n *node.Node) {
		revocation, err := n.Network().RevokeKey(t.Context())
		check(t, err)
		hearRevoked(t, b.consumer, revocation)
	}
	revoke(b.provider)
	if found, err := b.consumer.FindVia(t.Context(), b.via, "upper"); err != nil || len(found) > 0 {
		t.Errorf("a revoked provider's tools are found: %v, %v", found, err)
	}
	revoke(b.gateway)
	if _, err := b.consumer.FindVia(t.Context(), b.via, ""); !errors.Is(err, protocol.Forbidden) {
		t.Errorf("a revoked gateway's directory gives %v", err)
	}
	failing(t, b.consumer, node.Request{Tool: "upper", Via: b.via, Anyone: true}, protocol.Forbidden, "revoked")
}

func TestTasksStopWaitingForAProviderThatIsKicked(t *testing.T) {
	n := startPrivate(t, node.Config{})
	provider := admit(t, n, member.Member, node.Config{})
	gate := newTaskGate("")
	share(t, provider, tool.Tool{Name: "slow", Concurrency: 1}, gate.ServeTool)
	sent := submitTask(t, n, node.Request{Tool: "slow", Provider: provider.Key()})
	awaitTask(t, n, sent, taskIs(task.Running))
	check(t, provider.Close())
	awaitThat(t, "the provider has gone", func() bool { return !n.Network().IsConnected(provider.Key()) })
	request := node.Request{Tool: "other", Provider: provider.Key()}
	unsent := submitTask(t, n, request)

	check(t, n.Network().Kick(t.Context(), provider.Key()))
	if _, err := n.Submit(t.Context(), task.Request{Request: request}); !errors.Is(err, protocol.Forbidden) {
		t.Fatalf("a new task for the kicked key gives %v", err)
	}
	taskFails(t, n, unsent, protocol.Forbidden, "kicked")
	taskFails(t, n, sent, protocol.OutcomeUnknown, "kicked")
}

func TestACallThatWaitsForItsTurnDoesNotOutlastABlock(t *testing.T) {
	for _, id := range []string{"", "once"} {
		provider, consumer := pair(t)
		gate := newTaskGate("")
		share(t, provider, tool.Tool{Name: "slow", Concurrency: 1}, gate.ServeTool)
		first := inBackground(t.Context(), provider, node.Request{Tool: "slow", Data: []byte("x")})
		awaitThat(t, "the first call runs", func() bool { return gate.runs.Load() == 1 })
		second := inBackground(t.Context(), consumer, node.Request{Tool: "slow", Provider: provider.Key(), Data: []byte("x"), ID: id})
		awaitThat(t, "the second call waits", func() bool { served, _ := provider.Running(); return served == 2 })
		time.Sleep(50 * time.Millisecond) // it is counted just before it is admitted
		check(t, provider.Reputation().Block(consumer.Key()))
		close(gate.open)
		check(t, <-first)
		if err := <-second; err == nil || gate.runs.Load() != 1 {
			t.Errorf("with the id %q the blocked key's call gave %v, after %d runs", id, err, gate.runs.Load())
		}
	}
}
