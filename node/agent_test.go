package node_test

import (
	"context"
	"errors"
	"slices"
	"sync/atomic"
	"testing"

	"github.com/souk/souk/node"
	"github.com/souk/souk/node/access"
	"github.com/souk/souk/node/pay"
	"github.com/souk/souk/node/task"
	"github.com/souk/souk/protocol"
	"github.com/souk/souk/protocol/ahp"
	"github.com/souk/souk/protocol/tool"
	"github.com/souk/souk/store"
)

func addAgent(t *testing.T, n *node.Node, name string, grants access.Grants) *node.Agent {
	t.Helper()
	if _, err := n.Agents().Add(name, &grants); err != nil {
		t.Fatal(err)
	}
	agent, err := n.Agent(name)
	if err != nil {
		t.Fatal(err)
	}
	return agent
}

func toolsOf(t *testing.T, agent *node.Agent) (names []string) {
	t.Helper()
	listings, err := agent.Tools()
	if err != nil {
		t.Fatal(err)
	}
	for _, l := range listings {
		names = append(names, l.Name)
	}
	return names
}

func TestAnAgentCallsOnlyWhatItWasGranted(t *testing.T) {
	provider, consumer := pair(t)
	stranger := start(t, node.Config{}, consumer)
	var forbidden atomic.Int32
	share(t, provider, tool.Tool{Name: "files.read"}, echo)
	share(t, provider, tool.Tool{Name: "shell"}, counted(&forbidden))
	share(t, stranger, tool.Tool{Name: "files.find"}, counted(&forbidden))
	share(t, consumer, tool.Tool{Name: "files.secret", To: []protocol.Key{provider.Key()}}, counted(&forbidden))
	awaitListed(t, consumer, "shell", provider)
	awaitListed(t, consumer, "files.find", stranger)

	agent := addAgent(t, consumer, "reader", access.Grants{Tools: []string{"Files.*"}})
	if got := toolsOf(t, agent); !slices.Equal(got, []string{"files.read"}) {
		t.Fatalf("it is offered %v", got)
	}
	if found, err := agent.Find(t.Context(), "files"); err != nil || len(found) != 1 {
		t.Fatalf("it finds %v, %v", found, err)
	}
	for _, r := range []node.Request{
		{Tool: "shell"}, {Tool: "files.find"}, {Tool: "files.find", Anyone: true}, {Tool: "files.find", Provider: stranger.Key()},
		{Tool: "files.secret"}, {Tool: "files.secret", Provider: consumer.Key()}, {Tool: "files.secrets"},
	} {
		_, err := agent.Call(t.Context(), r)
		if problem := protocol.ProblemOf(err); problem == nil || slices.Contains(problem.Suggestions, "files.secret") || forbidden.Load() > 0 {
			t.Fatalf("%+v gives %+v", r, problem)
		}
	}
	if _, err := agent.Call(t.Context(), node.Request{Tool: "files.read"}); err != nil || rows(t, consumer)[0].Agent != "reader" {
		t.Fatalf("the ledger does not name the agent: %v", err)
	}

	// A handle goes by the grants as they are now.
	changed := agent.ToolsChanged()
	addAgent(t, consumer, "READER", access.Grants{Strangers: true})
	<-changed
	if _, err := agent.Call(t.Context(), node.Request{Tool: "files.find", Anyone: true, ID: "a"}); err != nil {
		t.Fatal(err)
	}
	addAgent(t, consumer, "reader", access.Grants{})
	if _, err := agent.Call(t.Context(), node.Request{Tool: "files.find", ID: "a"}); !errors.Is(err, protocol.Forbidden) {
		t.Fatalf("an old id gives %v", err)
	}
	if err := consumer.Agents().Remove("reader"); err != nil {
		t.Fatal(err)
	}
	addAgent(t, consumer, "reader", access.Grants{})
	if _, err := agent.Call(t.Context(), node.Request{Tool: "files.read"}); !errors.Is(err, protocol.Unauthorized) {
		t.Fatalf("a removed agent's handle gives %v", err)
	}
}

func TestAnAgentHasOnlyItsOwnCalls(t *testing.T) {
	provider, consumer := pair(t)
	var runs atomic.Int32
	share(t, provider, tool.Tool{Name: "echo"}, counted(&runs))
	awaitListed(t, consumer, "echo", provider)
	quiet, loud := addAgent(t, consumer, "quiet", access.Grants{}), addAgent(t, consumer, "loud", access.Grants{PublishRatings: true})

	request := node.Request{Tool: "echo", ID: "first"}
	operators := call(t, consumer, request).Receipt.ID
	for agent, publishes := range map[*node.Agent]bool{quiet: false, loud: true} {
		result, err := agent.Call(t.Context(), request)
		if err != nil {
			t.Fatal(err)
		}
		if _, err := agent.Rate(t.Context(), operators, 1); !errors.Is(err, protocol.NotFound) {
			t.Fatalf("rating the operator's call gives %v", err)
		}
		if rated, err := agent.Rate(t.Context(), result.Receipt.ID, 5); err != nil || rated.Published != publishes {
			t.Fatalf("%s rates: %+v, %v", agent.Name(), rated, err)
		}
	}
	exported := 0
	for range consumer.ExportRatings(true) {
		exported++
	}
	if runs.Load() != 3 || exported != 1 {
		t.Fatalf("one id from three callers ran %d times, and %d ratings are public", runs.Load(), exported)
	}
}

func TestAgentsOutliveARestart(t *testing.T) {
	config := node.Config{Dir: t.TempDir()}
	n := start(t, config)
	added, err := n.Agents().Add("helper", &access.Grants{Tools: []string{"a*"}})
	if err != nil {
		t.Fatal(err)
	}
	n.Close()
	agent, err := start(t, config).AgentHolding(added.Token)
	if err != nil {
		t.Fatal(err)
	}
	if grants, _ := agent.Grants(); agent.Name() != "helper" || !slices.Equal(grants.Tools, []string{"a*"}) {
		t.Fatalf("it is %s, with %+v", agent.Name(), grants)
	}
}

func TestProgressUsageAndFreshnessReachTheCaller(t *testing.T) {
	everyWay(t, func(t *testing.T, provider, consumer *node.Node) {
		heard := make(chan tool.Progress, 1)
		share(t, provider, tool.Tool{Name: "model", Model: "tiny"}, func(_ context.Context, w tool.Writer, _ *tool.Request) error {
			w.Progress(tool.Progress{Done: 1, Total: 2, Message: "half\x1b"})
			if got := <-heard; got != (tool.Progress{Done: 1, Total: 2, Message: "half"}) { // so it was not held back
				return tool.Errorf("the caller heard %+v", got)
			}
			w.SetFreshness(tool.Freshness{MaxAge: 60})
			w.SetUsage(7, 9, "tokens")
			_, err := w.Write([]byte("hi"))
			return err
		})
		result := call(t, consumer, node.Request{Tool: "model", Provider: provider.Key(), Progress: func(p tool.Progress) { heard <- p }})
		if r := result.Receipt; r.Model != "tiny" || r.Usage != (ahp.Usage{In: 7, Out: 9, Unit: "tokens"}) || result.Freshness.MaxAge != 60 {
			t.Fatalf("got %+v, %+v", r.ReceiptBody, result.Freshness)
		}
	})
}

func TestAnAgentInheritsNothingWithItsName(t *testing.T) {
	config := node.Config{Dir: t.TempDir()}
	n := start(t, config)
	share(t, n, tool.Tool{Name: "echo"}, echo)
	request := node.Request{Tool: "echo", ID: "first"}
	use := func(agent *node.Agent) []ahp.ReceiptID {
		t.Helper()
		called, err := agent.Call(t.Context(), request)
		check(t, err)
		submitted, err := agent.Submit(t.Context(), task.Request{Request: request})
		check(t, err)
		collected, err := agent.WaitTask(t.Context(), submitted.ID, task.Reader{})
		check(t, err)
		return []ahp.ReceiptID{called.Receipt.ID, collected.Receipt.ID}
	}
	owns := func(agent *node.Agent, ids []ahp.ReceiptID, want bool) {
		t.Helper()
		for _, id := range ids {
			_, read := agent.Row(id)
			_, rated := agent.Rate(t.Context(), id, 5)
			if errors.Is(read, protocol.NotFound) == want || errors.Is(rated, protocol.NotFound) == want {
				t.Errorf("reading gives %v, and rating %v", read, rated)
			}
		}
	}
	old := use(addAgent(t, n, "helper", access.Grants{}))
	owns(addAgent(t, n, "helper", access.Grants{Strangers: true}), old, true)

	check(t, n.Agents().Remove("helper"))
	heir := addAgent(t, n, "helper", access.Grants{})
	owns(heir, old, false)
	if tasks, err := heir.Tasks(); err != nil || len(tasks) > 0 {
		t.Errorf("it has the tasks %v, %v", tasks, err)
	}
	own := use(heir)
	check(t, n.Close())
	n = start(t, config)
	heir = addAgent(t, n, "helper", access.Grants{Strangers: true})
	owns(heir, own, true)
	owns(heir, old, false)
}

func TestRowsThatOnlyNameTheirAgentStayWithIt(t *testing.T) {
	config := node.Config{Dir: t.TempDir()}
	st, err := store.Open(config.Dir, store.Options{})
	check(t, err)
	row, err := (&store.Row{ID: "rcpt_old", Role: store.Consumer, Agent: "helper", Receipt: []byte("{}")}).Encode()
	check(t, err)
	check(t, st.Update(func(tx *store.Tx) error {
		st.Ledger().Append(tx, row)
		tx.Put("/access/agent/helper", []byte(`{"name":"helper","token":"souk_old"}`))
		return nil
	}))
	check(t, st.Close())

	n := start(t, config)
	_, err = addAgent(t, n, "helper", access.Grants{Strangers: true}).Row("rcpt_old")
	check(t, err)
	check(t, n.Agents().Remove("helper"))
	addAgent(t, n, "helper", access.Grants{})
	if _, err := addAgent(t, n, "helper", access.Grants{Strangers: true}).Row("rcpt_old"); !errors.Is(err, protocol.NotFound) {
		t.Errorf("the next agent of that name gets %v", err)
	}
}

func TestTheReceiptOfACallThatWasLeftIsItsAgents(t *testing.T) {
	provider, consumer := onCredit(t, 10*sat, 10*sat)
	held := newHeldTool()
	share(t, provider, costs(sat), held.then(echo))
	agent := addAgent(t, consumer, "helper", access.Grants{})
	added, err := consumer.Agents().Named("helper")
	check(t, err)
	check(t, consumer.Wallet().SetBudget(pay.OfAgent(added.Name, added.ID()), pay.Limits{Total: new(sat)}))

	ctx, leave := context.WithCancel(t.Context())
	go func() {
		<-held.started
		leave()
	}()
	if _, err := agent.Call(ctx, node.Request{Tool: "paid", Provider: provider.Key()}); !errors.Is(err, context.Canceled) {
		t.Fatal(err)
	}
	close(held.letGo)
	awaitCharged(t, provider, consumer, sat)
	if row, err := agent.Row(rows(t, consumer)[0].ID); err != nil || row.Agent != "helper" {
		t.Fatalf("got %+v, %v", row, err)
	}
}
