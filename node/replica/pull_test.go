package replica

import (
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"golang.org/x/time/rate"

	"github.com/souk/souk/node/network/networktest"
	"github.com/souk/souk/protocol"
)

// author is fixed, since how deep a walk goes depends on how the ids fall.
var author = protocol.Key{1}

func TestEqualSetsCostOneExchangeForAllKinds(t *testing.T) {
	t.Parallel()
	kinds := []Kind{{Name: "first"}, {Name: "second"}, {Name: "third"}, {Name: "empty"}}
	a, b := startWith(t, kinds...), startWith(t, kinds...)
	for _, set := range a[:3] {
		set.plant(notes(author, 100)...)
	}
	b[0].connect(a[0])
	for _, set := range b[:3] {
		set.await(notes(author, 100)...)
	}
	if spent := b[0].catchUp(a[0]); spent.streams != 1 || spent.answers != 1 || spent.bytes > 300 {
		t.Errorf("equal sets cost %+v", spent)
	}
}

func TestTrafficFollowsWhatIsMissing(t *testing.T) {
	t.Parallel()
	all := notes(author, 5031)
	for i := range all {
		all[i].Text = strings.Repeat("x", 350) // so that a note still takes one place
	}
	// Both nodes go down to each missing record. When all are missing, they share the way.
	const perRecord, perRecordOfAll = 5000, 600
	expect := func(what string, spent cost, limit int, n *testNode, missing []note) {
		t.Helper()
		t.Logf("%s, %d missing: %+v", what, len(missing), spent)
		if spent.bytes == 0 || spent.bytes > limit*len(missing) || !n.has(missing...) {
			t.Error("that is too much, or some did not arrive")
		}
	}
	a, b := start(t, Limits{}, author), start(t, Limits{}, author)
	a.plant(all[:5000]...)
	meet := func() {
		b.connect(a)
		networktest.Eventually(t, "the sets are equal", func() bool { return a.now().sum == b.now().sum })
	}
	expect("a late joiner", costOf(meet, a, b), perRecordOfAll, b, all[:5000])
	expect("a lost message", b.catchUp(a, all[5000]), perRecord, b, all[5000:5001])

	b.r.Close()
	a.plant(all[5001:5011]...)
	before := quiet(a)
	b = b.restart("test", author)
	meet()
	expect("a restarted node", quiet(a, b).since(before), perRecord, b, all[5001:5011])

	a.plant(all[5011:5021]...) // first, since they may redial as soon as they have parted
	b.plant(all[5021:]...)
	expect("a healed partition", costOf(func() { b.disconnect(a); meet() }, a, b), perRecord, a, all[5011:])
	if b.opened.Load() != 20 || a.opened.Load() != 10 {
		t.Errorf("they verified %d and %d records", b.opened.Load(), a.opened.Load())
	}
}

func TestWhatWasPassedOverIsFetchedOnce(t *testing.T) {
	t.Parallel()
	a, b := start(t, Limits{}, author), start(t, Limits{PerStranger: 10})
	all := notes(author, 3001)
	a.plant(slices.Concat(all[:3000], []note{{Author: author, Slot: "forged", Invalid: true}})...)
	b.connect(a)
	b.catchUp(a) // a may have looked at b before b had its ten, and would then ask back
	if spent := b.catchUp(a); spent.bytes > 120 || b.opened.Load() != 3001 || b.Len() != 10 {
		t.Errorf("it verified %d, holds %d, and asking again cost %+v", b.opened.Load(), b.Len(), spent)
	}
	if spent := b.catchUp(a, all[3000]); spent.bytes > 5000 || b.opened.Load() != 3002 {
		t.Errorf("one more record cost %+v, and it has verified %d", spent, b.opened.Load())
	}
	if costOf(b.Reconsider, a, b); b.opened.Load() != 3003 {
		t.Errorf("after Reconsider it verified %d, not just the invalid one", b.opened.Load()-3002)
	}

	b = b.restart("test")
	b.connect(a)
	if b.catchUp(a); b.opened.Load() != 1 {
		t.Errorf("after a restart it verified %d, not just the invalid one", b.opened.Load())
	}
	b.voice.Store(author, 1.0)
	b.Reconsider()
	b.await(all...)
}

func TestReconsiderIsSilentUntilAVoiceHasDoubled(t *testing.T) {
	t.Parallel()
	other := someone()
	a, b := start(t, Limits{}, author, other), start(t, Limits{Favoured: 100}, author, other)
	all := notes(author, 100)
	a.plant(slices.Concat(all, notes(other, 100))...)
	for _, restarted := range []bool{false, true} {
		if restarted {
			b = b.restart("test", author, other)
		}
		b.connect(a)
		for _, voice := range []float64{1, 0.5, 1.5, 2} {
			quiet(a, b)
			b.voice.Store(author, voice)
			if spent := costOf(b.Reconsider, a, b); spent.streams > 0 {
				t.Errorf("a voice of %g cost %+v", voice, spent)
			}
		}
	}
	b.voice.Store(author, 3.0)
	if costOf(b.Reconsider, a, b); b.countOf(all) != 75 || b.opened.Load() != 50 {
		t.Errorf("with a voice of 3 it verified %d, and the author holds %d", b.opened.Load(), b.countOf(all))
	}
}

// Here a vouch gives a voice to the key that its text names, if its author has one.
func TestEarlierKindIsSettledBeforeTheNext(t *testing.T) {
	t.Parallel()
	keys := []protocol.Key{someone(), someone(), someone(), someone()}
	var vouches []note
	for i, key := range keys[:3] {
		vouches = append(vouches, note{Author: key, Text: strings.Repeat("x", 512) + keys[i+1].String()})
	}
	tight := Limits{PerStranger: 1} // too little for a vouch
	a := startWith(t, Kind{Name: "vouches"}, Kind{})
	var b []*testNode
	var settled atomic.Int32
	b = startWith(t, Kind{Name: "vouches", Limits: tight, Settle: func() {
		settled.Add(1)
		for i, vouch := range vouches {
			if b[0].has(vouch) {
				b[0].voice.Store(keys[i+1], 1.0)
				b[1].voice.Store(keys[i+1], 1.0)
			}
		}
		b[0].Reconsider()
		b[1].Reconsider()
	}}, Kind{Limits: tight})
	b[0].voice.Store(keys[0], 1.0)
	ratings := notes(keys[3], 300)
	a[0].plant(vouches...)
	a[1].plant(ratings...)
	b[0].connect(a[0])
	b[1].await(ratings...)
	if quiet(a[0], b[0]); b[1].opened.Load() != 300 || settled.Load() < 3 {
		t.Errorf("300 records were verified %d times, after %d calls of Settle", b[1].opened.Load(), settled.Load())
	}
	before := settled.Load()
	if b[1].catchUp(a[1], note{Author: author}); settled.Load() != before {
		t.Error("a kind that gained nothing was settled")
	}
}

func TestSlowKindDoesNotHoldBackAnEarlierOne(t *testing.T) {
	t.Parallel()
	kinds := []Kind{{Name: "kicks"}, {}}
	a, b := startWith(t, kinds...), startWith(t, kinds...)
	a[0].connect(b[0])
	quiet(a[0], b[0])
	for i, pair := range [][2]*testNode{{a[1], b[1]}, {b[1], a[1]}} {
		// The walk then lasts for minutes.
		pair[1].linkTo(pair[0]).allowance[fetched] = rate.NewLimiter(fetchRecords/8, fetchRecords)
		pair[0].voice.Store(author, 1.0)
		backlog := notes(author, 10_000)
		for j := range backlog {
			backlog[j].Slot += fmt.Sprint("/", i)
		}
		pair[0].plant(backlog...)
	}
	a[0].r.catchUpWithAll(0)
	networktest.Eventually(t, "both walks begin", func() bool { return a[1].opened.Load() > 0 && b[1].opened.Load() > 0 })

	for _, pair := range [][2]*testNode{{a[0], b[0]}, {b[0], a[0]}} {
		kick := note{Author: someone()}
		_, err := pair[0].PublishAll(t.Context(), [][]byte{kick.bytes()}) // which does not gossip
		check(t, err)
		pair[1].await(kick)
	}
}
