package api

import (
	"strconv"
	"testing"
	"time"

	"github.com/souk/souk/node"
	"github.com/souk/souk/node/negotiate"
	"github.com/souk/souk/node/network"
	"github.com/souk/souk/node/network/networktest"
	"github.com/souk/souk/protocol/anp"
)

func TestAnAgentReadsNoHiddenTextInAnUnsentCounter(t *testing.T) {
	counter := negotiate.Draft{Kind: anp.KindCounter, Payload: []byte("{\"conditions\":[\"No\U000E0041 resale\"]}")}
	got, err := readFrom(&negotiate.Record{Log: new(anp.Log), Drafts: []negotiate.Draft{counter}}, 0)
	if err != nil || string(got.Unsent[0].Payload) != `{"conditions":["No resale"]}` {
		t.Fatalf("got %+v, %v", got, err)
	}
}

func TestAnAgentThatWaitsThroughAMoveReadsTheNews(t *testing.T) {
	ctx := t.Context()
	check := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	open := func() *node.Node {
		n, err := node.Open(ctx, node.Config{InMemory: true, Listen: []string{networktest.Loopback}})
		check(err)
		t.Cleanup(func() { n.Close() })
		check(n.Negotiations().SetMandate("", []byte(`{"party":"Acme","agent":{"name":"Acme's agent","declared_ai":true},
			"may_discuss":["price"],"may_disclose":[],"offer_authority":"`+anp.BindWithHumanApproval+`"}`)))
		return n
	}
	host, n := open(), open()
	join := func() {
		token, err := host.Network().Invite(network.Invitation{})
		check(err)
		check(n.Join(ctx, token.String(), node.JoinOptions{}))
	}
	join()
	added, err := n.Agents().Add("helper", nil)
	check(err)
	agent, err := n.Agent(added.Name)
	check(err)
	opened, err := n.Negotiations().As(added).Open(ctx, negotiate.Opening{With: host.Key()})
	check(err)

	var got any
	done := make(chan error, 1)
	go func() {
		var err error
		got, err = negotiateRead.Serve(ctx, &AgentSession{Agent: agent},
			[]byte(`{"session":"`+opened.ID+`","wait_seconds":30,"after":`+strconv.Itoa(opened.Events)+`}`))
		done <- err
	}()
	time.Sleep(50 * time.Millisecond) // a wait that began after the move would pass too
	check(n.Leave(ctx))
	join()
	_, err = host.Negotiations().As(nil).Say(ctx, opened.ID, "", "hello")
	check(err)
	if check(<-done); len(got.(*read).Events) != 1 {
		t.Fatalf("it read %+v", got)
	}
}
