package node_test

import (
	"bytes"
	"context"
	"errors"
	"runtime"
	"slices"
	"testing"

	"github.com/souk/souk/node"
	callpath "github.com/souk/souk/node/call"
	"github.com/souk/souk/protocol"
	"github.com/souk/souk/protocol/ahp"
	"github.com/souk/souk/protocol/tool"
)

func TestShareFindCallRateAndFetch(t *testing.T) {
	goroutines := runtime.NumGoroutine()
	b := start(t, node.Config{})
	a, c := start(t, node.Config{}, b), start(t, node.Config{}, b)
	share(t, a, tool.Tool{Name: "upper", About: "Turns text into capitals"}, echo)

	found, err := c.Find(t.Context(), "capital")
	if err != nil || len(found) != 1 || found[0].Provider != a.Key() {
		t.Fatalf("found %+v, %v", found, err)
	}
	result := call(t, c, node.Request{Tool: found[0].Name, Provider: found[0].Provider, Data: []byte("hello")})
	if _, err := c.Rate(t.Context(), result.Receipt.ID, 5, "fast"); err != nil {
		t.Fatal(err)
	}
	if _, err := a.Rate(t.Context(), result.Receipt.ID, 5); err == nil {
		t.Error("the provider rated a call that it served")
	}
	a.Close()
	c.Close()

	trust(t, b, c)
	awaitThat(t, "B has the rating", func() bool { return b.Reputation().Score(a.Key()) > 0 })
	if because := b.Reputation().Standing(a.Key()).Because; len(because) != 1 || because[0].Rater != c.Key() {
		t.Errorf("the reasons are %+v", because)
	}
	if receipt, err := b.Receipt(t.Context(), result.Receipt.ID); err != nil || !bytes.Equal(receipt.Bytes(), result.Receipt.Bytes()) {
		t.Errorf("fetching the receipt gave %v", err)
	}
	b.Close()
	awaitThat(t, "every goroutine has ended", func() bool { return runtime.NumGoroutine() <= goroutines })
}

func TestChainFollowsInputsButNotIntoPrivateTools(t *testing.T) {
	source, middle := pair(t)
	reader := start(t, node.Config{}, middle)
	share(t, source, tool.Tool{Name: "open"}, echo)
	share(t, source, tool.Tool{Name: "private", To: []protocol.Key{middle.Key()}}, echo)
	earlier := call(t, middle, node.Request{Tool: "open"}).Receipt.ID
	var inputs []ahp.ReceiptID
	share(t, middle, tool.Tool{Name: "compose"}, func(ctx context.Context, w tool.Writer, _ *tool.Request) error {
		for _, name := range []string{"open", "private"} {
			result, err := middle.Call(ctx, node.Request{Tool: name})
			if err != nil {
				return err
			}
			inputs = append(inputs, result.Receipt.ID)
		}
		if w.Cite("rcpt_nonsense") == nil {
			t.Error("nonsense was cited")
		}
		return errors.Join(w.Cite(string(earlier)), w.Cite(string(earlier)))
	})

	top := call(t, reader, node.Request{Tool: "compose", Anyone: true}).Receipt
	middle.Close() // also lets this goroutine read inputs
	if !slices.Equal(top.Inputs, append(inputs, earlier)) {
		t.Fatalf("the inputs are %v, not %v and %v", top.Inputs, inputs, earlier)
	}
	chain, err := reader.Chain(t.Context(), top.ID)
	var got []ahp.ReceiptID
	for _, receipt := range chain {
		got = append(got, receipt.ID)
	}
	if !errors.Is(err, protocol.NotFound) || !slices.Equal(got, []ahp.ReceiptID{top.ID, inputs[0], earlier}) {
		t.Errorf("the chain is %v, %v", got, err)
	}
}

func TestWhichReceiptsArePublished(t *testing.T) {
	for setting, want := range map[node.Publishing][2]bool{
		"":                   {false, true},
		callpath.PublishAll:  {true, true},
		callpath.PublishNone: {false, false},
	} {
		provider := start(t, node.Config{})
		consumer := start(t, node.Config{Receipts: setting}, provider)
		share(t, provider, tool.Tool{Name: "echo"}, echo)
		var ids [2]ahp.ReceiptID
		for i := range ids {
			ids[i] = call(t, consumer, node.Request{Tool: "echo", Anyone: true}).Receipt.ID
		}
		consumer.Rate(t.Context(), ids[1], 5)
		consumer.Close()
		for i, id := range ids {
			if _, err := provider.Discovery().FetchReceipt(t.Context(), id); (err == nil) != want[i] {
				t.Errorf("with %q, fetching receipt %d gave %v", setting, i, err)
			}
		}
	}
}

func TestNodeAloneCallsItsOwnTools(t *testing.T) {
	n, err := node.Open(t.Context(), node.Config{Dir: t.TempDir(), Listen: []string{loopbackQUIC}})
	if err != nil {
		t.Fatal(err)
	}
	defer n.Close()
	if err := n.Share(tool.Tool{Name: "echo", Handler: tool.HandlerFunc(echo)}); err != nil {
		t.Fatal(err)
	}
	if got := call(t, n, node.Request{Tool: "echo", Data: []byte("hi")}).Data; string(got) != "hi" {
		t.Errorf("got %q", got)
	}
}

func TestFailedStartLetsGoOfTheFolder(t *testing.T) {
	config := node.Config{Dir: t.TempDir(), Listen: start(t, node.Config{}).Addrs()}
	if _, err := node.Open(t.Context(), config); err == nil {
		t.Fatal("two nodes share a port")
	}
	start(t, node.Config{Dir: config.Dir})
}
