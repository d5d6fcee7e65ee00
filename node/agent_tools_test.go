package node_test

import (
	"testing"
	"time"

	"github.com/souk/souk/node"
	"github.com/souk/souk/node/access"
	"github.com/souk/souk/node/negotiate"
	"github.com/souk/souk/protocol/anp"
	"github.com/souk/souk/protocol/member"
)

func TestAnAgentIsToldWhenANameMayGoToAnotherMember(t *testing.T) {
	for name, change := range map[string]func(t *testing.T, n, other *node.Node){
		"trusted": func(t *testing.T, n, other *node.Node) { trust(t, n, other) }, // which moves nobody's voice
		"called": func(t *testing.T, n, other *node.Node) {
			call(t, n, node.Request{Tool: "paid", Provider: other.Key(), Data: []byte("x")})
		},
		"dealt with": func(t *testing.T, n, other *node.Node) {
			id, appended := openTalks(t, n, other, anp.Buyer), fated(t, negotiate.Appended)
			appended(desk(other).Offer(t.Context(), id, offerAt(0)))
			_, err := desk(n).Log(t.Context(), id)
			check(t, err)
			appended(desk(n).Accept(t.Context(), id, 0))
			approveThe(t, other, negotiate.ApproveDeal)
			awaitLevel(t, n, other, id, 3, negotiate.Agreed)
		},
	} {
		t.Run(name, func(t *testing.T) {
			n := startPrivate(t, node.Config{})
			other, agent := admit(t, n, member.Member, node.Config{}), addAgent(t, n, "helper", access.Grants{})
			shareWithMembers(t, n, "paid")
			call(t, n, node.Request{Tool: "paid", Data: []byte("x")})
			check(t, n.Unshare("paid"))
			shareWithMembers(t, other, "paid")
			awaitListed(t, n, "paid", other)
			if names := toolsOf(t, agent); len(names) > 0 {
				t.Fatalf("a member that has never served the name has it: %v", names)
			}

			var changed <-chan struct{}
			awaitThat(t, "nothing else changes", func() bool {
				changed = agent.ToolsChanged()
				return !closesWithin(changed, 300*time.Millisecond)
			})
			change(t, n, other)
			if told, names := closesWithin(changed, 5*time.Second), toolsOf(t, agent); !told || len(names) != 1 {
				t.Errorf("the agent has %v, and was told: %v", names, told)
			}
		})
	}
}

func closesWithin(c <-chan struct{}, wait time.Duration) bool {
	select {
	case <-c:
		return true
	case <-time.After(wait):
		return false
	}
}
