package node_test

import (
	"bytes"
	"context"
	"errors"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/souk/souk/node"
	"github.com/souk/souk/protocol"
	"github.com/souk/souk/protocol/tool"
)

func servedBy(t *testing.T, consumer *node.Node, r node.Request, want *node.Node) *node.Result {
	t.Helper()
	result := call(t, consumer, r)
	if result.Receipt.Provider != want.Key() {
		t.Fatalf("%s was served by %s, not %s", r.Tool, result.Receipt.Provider, want.Key())
	}
	return result
}

func TestStrangerGetsNoCallUnasked(t *testing.T) {
	stranger := start(t, node.Config{})
	consumer := start(t, node.Config{}, stranger)
	var runs atomic.Int32
	share(t, stranger, tool.Tool{Name: "upper"}, counted(&runs))

	failing(t, consumer, node.Request{Tool: "upper"}, protocol.NotFound, "nobody you trust")
	call(t, consumer, node.Request{Tool: "upper", Anyone: true})
	call(t, consumer, node.Request{Tool: "upper@" + stranger.Key().Short()})
	failing(t, consumer, node.Request{Tool: "upper"}, protocol.NotFound, "nobody you trust")
	trust(t, consumer, stranger)
	call(t, consumer, node.Request{Tool: "upper"})
	consumer.Reputation().Untrust(stranger.Key())
	failing(t, consumer, node.Request{Tool: "upper"}, protocol.NotFound, "nobody you trust")
	if runs.Load() != 3 {
		t.Errorf("%d runs", runs.Load())
	}

	_, err := consumer.Call(t.Context(), node.Request{Tool: "uper"})
	if p := protocol.ProblemOf(err); !slices.Contains(p.Suggestions, "upper") {
		t.Errorf("a near miss gave %+v", p)
	}
}

func TestNameGoesToTheBestAndStays(t *testing.T) {
	consumer := start(t, node.Config{})
	good, better, squatter := start(t, node.Config{}, consumer), start(t, node.Config{}, consumer), start(t, node.Config{}, consumer)
	trust(t, consumer, good, better)
	rate := func(provider *node.Node, score int) {
		t.Helper()
		if _, err := consumer.Rate(t.Context(), call(t, consumer, node.Request{Tool: "t", Provider: provider.Key()}).Receipt.ID, score); err != nil {
			t.Fatal(err)
		}
	}
	for _, provider := range []*node.Node{good, better, squatter} {
		share(t, provider, tool.Tool{Name: "t"}, echo)
	}
	awaitListed(t, consumer, "t", good, better, squatter)
	rate(squatter, 5)
	rate(good, 4)
	bare := node.Request{Tool: "t"}
	servedBy(t, consumer, bare, good)
	rate(better, 5)
	servedBy(t, consumer, bare, good)

	good.Close()
	awaitListed(t, consumer, "t", better, squatter)
	servedBy(t, consumer, bare, better)
	better.Close()
	awaitListed(t, consumer, "t", squatter)
	failing(t, consumer, bare, protocol.NotFound, "nobody you trust")
}

func TestCallGoesElsewhereOnlyIfThatIsSafe(t *testing.T) {
	for name, test := range map[string]struct {
		safe, down, output bool
		want               error // nil if the second provider is to serve it
	}{
		"backend down":               {down: true},
		"lost, safe":                 {safe: true},
		"lost, unsafe":               {want: protocol.OutcomeUnknown},
		"lost, safe, output was had": {safe: true, output: true, want: protocol.OutcomeUnknown},
	} {
		t.Run(name, func(t *testing.T) {
			first, consumer := pair(t)
			share(t, first, tool.Tool{Name: "t", Safe: test.safe}, echo)
			call(t, consumer, node.Request{Tool: "t"}) // makes it the usual provider
			second := start(t, node.Config{}, consumer)
			trust(t, consumer, second)
			var runs atomic.Int32
			share(t, second, tool.Tool{Name: "t", Safe: test.safe}, counted(&runs))
			awaitListed(t, consumer, "t", first, second)

			started := make(chan bool, 1)
			share(t, first, tool.Tool{Name: "t", Safe: test.safe}, func(ctx context.Context, w tool.Writer, r *tool.Request) error {
				r.ReadBody()
				if test.down {
					return tool.ErrDown
				} else if test.output {
					w.Write([]byte("part"))
				}
				started <- true
				<-ctx.Done()
				return ctx.Err()
			})
			body := string(randomBytes(300_000))
			var output syncedBuffer
			done := inBackground(t.Context(), consumer, node.Request{Tool: "t", Body: strings.NewReader(body), Output: &output})
			if !test.down {
				<-started
				awaitThat(t, "the output has come", func() bool { return !test.output || output.String() != "" })
				first.Close()
			}
			err := <-done
			if !errors.Is(err, test.want) || (runs.Load() == 1) != (test.want == nil) || err == nil && output.String() != body {
				t.Errorf("got %v and %d bytes, after %d runs elsewhere", err, len(output.String()), runs.Load())
			}
		})
	}
}

type switchable struct {
	tool.HandlerFunc
	down atomic.Bool
}

func (s *switchable) Check(context.Context) error {
	if s.down.Load() {
		return errors.New("switched off")
	}
	return nil
}

func TestToolIsListedOnlyWhileItsBackendIsUp(t *testing.T) {
	provider, consumer := pair(t)
	backend := new(switchable)
	backend.HandlerFunc = func(context.Context, tool.Writer, *tool.Request) error {
		if backend.down.Load() {
			return tool.ErrDown
		}
		return nil
	}
	if err := provider.Share(tool.Tool{Name: "t", Public: true, Handler: backend}); err != nil {
		t.Fatal(err)
	}
	awaitListed(t, consumer, "t", provider)
	backend.down.Store(true)
	failing(t, consumer, node.Request{Tool: "t"}, protocol.Unavailable, "is down")
	awaitListed(t, consumer, "t")
	backend.down.Store(false)
	awaitListed(t, consumer, "t", provider)
	call(t, consumer, node.Request{Tool: "t"})
}

func TestPrivateToolIsAbsentForEveryoneElse(t *testing.T) {
	provider, friend := pair(t)
	outsider := start(t, node.Config{}, provider, friend)
	trust(t, provider, outsider) // trust opens no tool
	trust(t, outsider, provider, friend)
	ask := func() *protocol.Problem {
		_, err := outsider.Call(t.Context(), node.Request{Tool: "diary", Provider: provider.Key()})
		return protocol.ProblemOf(err)
	}
	before := ask()
	share(t, provider, tool.Tool{Name: "diary", About: "secret thoughts", To: []protocol.Key{friend.Key()}}, echo)

	result := call(t, friend, node.Request{Tool: "diary"})
	if rated, err := friend.Rate(t.Context(), result.Receipt.ID, 5); err != nil || rated.Published {
		t.Fatalf("rating gave %+v, %v", rated, err)
	}
	if after := ask(); after.Error() != before.Error() || after.Kind() != protocol.NotFound || len(after.Suggestions) > 0 {
		t.Errorf("sharing changed the answer from %+v to %+v", before, after)
	}
	for _, query := range []string{"", "diary", "secret"} {
		if found, err := outsider.Find(t.Context(), query); len(found) > 0 || err != nil {
			t.Errorf("find %q gave %+v, %v", query, found, err)
		}
	}
	// A public rating made later arrives, so the private one would have.
	share(t, provider, tool.Tool{Name: "open"}, echo)
	public := call(t, friend, node.Request{Tool: "open"})
	friend.Rate(t.Context(), public.Receipt.ID, 1)
	friend.Close()
	awaitThat(t, "the public rating arrives", func() bool { return outsider.Reputation().Score(provider.Key()) < 0 })
	if standing := outsider.Reputation().Standing(provider.Key()); standing.Ratings != 1 {
		t.Errorf("the outsider holds %+v", standing)
	}
	if _, err := outsider.Receipt(t.Context(), result.Receipt.ID); !errors.Is(err, protocol.NotFound) {
		t.Errorf("the private receipt gave %v", err)
	}
	if receipt, err := outsider.Receipt(t.Context(), public.Receipt.ID); err != nil || !bytes.Equal(receipt.Bytes(), public.Receipt.Bytes()) {
		t.Errorf("the public receipt gave %v", err)
	}
}

func TestKeysAsPeopleGiveThem(t *testing.T) {
	provider, consumer := pair(t)
	key := provider.Key()
	consumer.Reputation().Trust(key, "Bakery")
	for _, text := range []string{key.String(), " " + key.DID() + "\n", key.PeerID().String(), key.Short(), key.DID()[:20], key.PeerID().String()[:14], "bakery"} {
		if got, err := consumer.ResolveKey(text); got != key {
			t.Errorf("%q gave %v, %v", text, got, err)
		}
	}
	for _, text := range []string{"", "e", "ed25519", "ed25519:", key.String()[:10], "did:key:z6Mk", "12D3KooW", "baker"} {
		if got, err := consumer.ResolveKey(text); !errors.Is(err, protocol.NotFound) {
			t.Errorf("%q gave %v, %v", text, got, err)
		}
	}
}
