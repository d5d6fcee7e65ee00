package node_test

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	p2p "github.com/libp2p/go-libp2p/core/network"

	"github.com/souk/souk/node"
	"github.com/souk/souk/node/negotiate"
	"github.com/souk/souk/node/network"
	"github.com/souk/souk/protocol"
	"github.com/souk/souk/protocol/anp"
)

// A party is a node with a folder, which can be stopped and put back to how it was.
type party struct {
	*node.Node
	dir string
}

func parties(t *testing.T) (opener, host *party, id string) {
	opener, host = &party{dir: t.TempDir()}, &party{dir: t.TempDir()}
	host.resume(t)
	opener.resume(t, host.Node)
	return opener, host, openTalks(t, opener.Node, host.Node, "")
}

func (p *party) resume(t *testing.T, peers ...*node.Node) {
	p.Node = start(t, node.Config{Dir: p.dir}, peers...)
}

// stopAndCopy returns a copy of the stopped node's folder.
func (p *party) stopAndCopy(t *testing.T) string {
	check(t, p.Close())
	dir := filepath.Join(t.TempDir(), "copy")
	check(t, os.CopyFS(dir, os.DirFS(p.dir)))
	return dir
}

func TestANegotiationOutlastsRestartsOfEitherSide(t *testing.T) {
	t.Parallel()
	ctx, queued := t.Context(), fated(t, negotiate.Queued)
	opener, host, id := parties(t)
	check(t, host.Close())
	queued(desk(opener.Node).Say(ctx, id, "", "are you there?"))
	check(t, opener.Close())

	host.resume(t)
	for range 4 { // more than one answer holds
		queued(desk(host.Node).Say(ctx, id, "", strings.Repeat("𝄞", anp.MaxBody)))
	}
	queued(desk(host.Node).Offer(ctx, id, offerAt(5)))
	check(t, host.Close())
	host.resume(t)
	opener.resume(t, host.Node)
	awaitLevel(t, opener.Node, host.Node, id, 8, negotiate.Ongoing)

	// Each signs while the other is away, and the second closes before its signature has gone.
	check(t, host.Close())
	queued(desk(opener.Node).Accept(ctx, id, 0))
	host.resume(t, opener.Node)
	awaitLevel(t, opener.Node, host.Node, id, 8, negotiate.Accepted)
	check(t, opener.Close())
	approveThe(t, host.Node, negotiate.ApproveDeal)
	queued(desk(host.Node).Close(ctx, id, ""))
	opener.resume(t, host.Node)
	awaitLevel(t, opener.Node, host.Node, id, 9, negotiate.Agreed)
	for _, p := range []*party{opener, host} {
		if deals, err := p.Deals().List(); err != nil || len(deals) != 1 || deals[0].Lines[0].Left() != 3 {
			t.Errorf("the deals are %+v, %v", deals, err)
		}
	}
}

func TestADealIsMadeOnBothSidesOrOnNeither(t *testing.T) {
	for _, name := range []string{"opener declines", "host declines", "opener closes", "host closes", "opener waits", "host waits"} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			ctx, queued, appended := t.Context(), fated(t, negotiate.Queued), fated(t, negotiate.Appended)
			first, second, id := parties(t)
			who, does, _ := strings.Cut(name, " ")
			if who == "host" {
				first, second = second, first
			}
			appended(desk(second.Node).Offer(ctx, id, offerAt(5)))
			appended(desk(first.Node).Accept(ctx, id, 0))
			check(t, second.Close())
			status, deals := negotiate.Agreed, 1
			switch does {
			case "declines":
				queued(desk(first.Node).Decline(ctx, id, ""))
				status, deals = negotiate.Ongoing, 0
			case "closes":
				queued(desk(first.Node).Close(ctx, id, ""))
				status, deals = negotiate.Closed, 0
			}
			check(t, first.Close())

			second.resume(t)
			queued(desk(second.Node).Accept(ctx, id, 0))
			turnedDown(t, protocol.Conflict, "have signed")(desk(second.Node).Decline(ctx, id, ""))
			if does == "waits" {
				queued(desk(second.Node).Close(ctx, id, ""))
				turnedDown(t, protocol.Conflict, "yet to reach")(nil, second.Negotiations().Forget(ctx, id))
			}
			first.resume(t, second.Node)
			awaitLevel(t, first.Node, second.Node, id, 4, status)
			for _, p := range []*party{first, second} {
				if held, err := p.Deals().List(); err != nil || len(held) != deals {
					t.Errorf("the deals are %+v, %v", held, err)
				}
			}
		})
	}
}

func TestASecondSignatureDoesNotWaitForASideThatHasForgotten(t *testing.T) {
	for _, who := range []string{"opener", "host"} {
		t.Run(who, func(t *testing.T) {
			t.Parallel()
			ctx, queued, appended := t.Context(), fated(t, negotiate.Queued), fated(t, negotiate.Appended)
			first, second, id := parties(t)
			if who == "host" {
				first, second = second, first
			}
			appended(desk(second.Node).Offer(ctx, id, offerAt(5)))
			appended(desk(first.Node).Accept(ctx, id, 0))
			check(t, second.Close())
			queued(desk(first.Node).Close(ctx, id, ""))
			check(t, first.Negotiations().Forget(ctx, id))

			second.resume(t, first.Node)
			turnedDown(t, protocol.Conflict, "no deal")(desk(second.Node).Accept(ctx, id, 0))
			queued(desk(second.Node).Close(ctx, id, ""))
			check(t, second.Negotiations().Forget(ctx, id))
		})
	}
}

func TestAnEventSentTwiceIsThereOnce(t *testing.T) {
	t.Parallel()
	opener, host, id := parties(t)
	check(t, host.Close())
	fated(t, negotiate.Queued)(desk(opener.Node).Say(t.Context(), id, "", "once"))
	unanswered := opener.stopAndCopy(t)
	host.resume(t)
	for _, opener.dir = range []string{opener.dir, unanswered} {
		opener.resume(t, host.Node)
		awaitLevel(t, opener.Node, host.Node, id, 3, negotiate.Ongoing)
		check(t, opener.Close())
	}
	opener.resume(t, host.Node)
	fated(t, negotiate.Appended)(desk(opener.Node).Say(t.Context(), id, "", "once"))
	awaitLevel(t, opener.Node, host.Node, id, 4, negotiate.Ongoing)
}

func TestAnEventThatTheCloseOvertookIsKeptAsRefused(t *testing.T) {
	t.Parallel()
	opener, host, id := parties(t)
	check(t, host.Close())
	fated(t, negotiate.Queued)(desk(opener.Node).Say(t.Context(), id, "", "late"))
	check(t, opener.Close())
	host.resume(t)
	fated(t, negotiate.Queued)(desk(host.Node).Close(t.Context(), id, ""))
	opener.resume(t, host.Node)
	if drafts := awaitLevel(t, opener.Node, host.Node, id, 3, negotiate.Closed).Drafts; len(drafts) != 1 || !strings.Contains(drafts[0].Refusal, "closed") {
		t.Errorf("the drafts are %+v", drafts)
	}
}

func TestAHostThatRewritesIsCaught(t *testing.T) {
	for name, rewrites := range map[string]bool{"another event": true, "an event less": false} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			ctx := t.Context()
			opener, host, id := parties(t)
			before := host.stopAndCopy(t)
			host.resume(t, opener.Node)
			fated(t, negotiate.Appended)(desk(host.Node).Offer(ctx, id, offerAt(1)))
			check(t, opener.Close())
			check(t, host.Close())

			host.dir = before
			if host.resume(t); rewrites {
				fated(t, negotiate.Queued)(desk(host.Node).Offer(ctx, id, offerAt(9)))
			}
			opener.resume(t, host.Node)
			r, err := desk(opener.Node).Log(ctx, id)
			check(t, err)
			if r.Session.Status != negotiate.Broken || len(r.Log.Events) != 3 || !strings.Contains(string(r.Log.Events[2].Payload), `"unit_price":1}`) {
				t.Fatalf("the opener has %+v", r)
			}
			_, _, err = anp.OpenEvidence(r.Evidence())
			if proof, _ := err.(*anp.Conflict); rewrites && (proof == nil || proof.By != host.Key()) {
				t.Errorf("the checkpoints show %v", err)
			}
			turnedDown(t, protocol.Mismatch, "broken")(desk(opener.Node).Accept(ctx, id, 0))
		})
	}
}

func TestAHostCannotRepeatTheOpenersOldOffer(t *testing.T) {
	host, opener := pair(t)
	id := openTalks(t, opener, host, "")
	fated(t, negotiate.Appended)(desk(opener).Offer(t.Context(), id, offerAt(9)))
	fated(t, negotiate.Appended)(desk(opener).Offer(t.Context(), id, offerAt(2)))
	log := awaitLevel(t, opener, host, id, 4, negotiate.Ongoing).Log
	report, err := log.Verify()
	check(t, err)
	old := log.Events[2]
	again, err := report.Chain.Append(old.Actor, anp.Draft{Kind: old.Kind, Payload: old.Payload, Signature: old.Signature}, time.Now())
	check(t, err)
	host.Network().Host().SetStreamHandler("/souk/negotiate/1", func(s p2p.Stream) {
		defer s.Close()
		network.ReadMessage(s, 1<<20)
		network.WriteJSON(s, map[string]any{"events": []anp.Event{again}})
	})
	r, err := desk(opener).Log(t.Context(), id)
	check(t, err)
	if r.Session.Events != 4 || !strings.Contains(r.Session.Trouble, "not what it sent") {
		t.Errorf("the opener has %+v", r.Session)
	}
}
