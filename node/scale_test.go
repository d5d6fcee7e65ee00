package node

import (
	"fmt"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/souk/souk/node/network/networktest"
	"github.com/souk/souk/node/pay"
	"github.com/souk/souk/protocol"
	"github.com/souk/souk/protocol/ahp"
	"github.com/souk/souk/reputation"
	"github.com/souk/souk/store"
)

func succeed(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func openAlone(t *testing.T, dir string) *Node {
	n, err := Open(t.Context(), Config{Dir: dir, InMemory: dir == "", Network: "test", Listen: []string{networktest.Loopback}})
	succeed(t, err)
	t.Cleanup(func() { n.Close() })
	return n
}

func TestTheFeedIsWorkedOutAgainOnlyAfterAChange(t *testing.T) {
	n := openAlone(t, "")
	feed := n.Feed(reputation.AHP{})
	rested := func() *digest {
		if feed.digest != nil {
			feed.digest.stale = time.Time{}
		}
		return feed.current(n.stay.Load())
	}
	first := rested()
	if first.made = time.Now().Add(time.Hour); rested() != first {
		t.Error("it was worked out again, though nothing changed")
	}
	if first.made = time.Now().Add(-feedLife); rested() == first {
		t.Error("it does not follow the clock")
	}

	rater, provider := protocol.GenerateSigner(), protocol.GenerateSigner()
	settlement, err := ahp.SignSettlement(provider, ahp.SettlementBody{
		ID: "stl_1", Gateway: provider.Key(), Consumer: rater.Key(), Provider: provider.Key(), Tool: "/tool/a", Rail: "balance", Amount: "0",
	})
	succeed(t, err)
	rating, err := ahp.SignRating(rater, ahp.RatingBody{Settlement: settlement.ID, Subject: provider.Key(), Rater: rater.Key(), Score: 5, Time: time.Now().Unix()})
	succeed(t, err)
	anchored, err := ahp.Anchor(rating, settlement)
	succeed(t, err)
	_, err = feed.Post(t.Context(), protocol.Key{}, anchored.Bytes())
	if succeed(t, err); len(rested().ratings[provider.Key()]) != 1 {
		t.Error("a new rating is missing")
	}
}

// The journal is as an earlier version wrote it, under a clock that once went back.
func TestPartOfTheJournalIsFoundWithoutReadingTheRest(t *testing.T) {
	dir, noon, ann, bob := t.TempDir(), time.Date(2026, 9, 6, 12, 0, 0, 0, time.UTC), protocol.Key{1}, protocol.Key{2}
	name := func(number int) string { return "/pay/entry/" + store.Number(int64(number)) }
	st, err := store.Open(dir, store.Options{})
	succeed(t, err)
	succeed(t, st.Update(func(tx *store.Tx) error {
		for i, e := range []pay.Entry{
			{Time: noon, From: pay.At(bob), To: pay.Spent},
			{Time: noon, From: pay.At(ann), To: pay.Spent},
			{Time: noon.Add(2 * time.Hour), From: pay.Earned, To: pay.For(ann)},
			{Time: noon, From: pay.Outside, To: pay.Fees},
			{Time: noon.Add(time.Hour), From: pay.At(bob), To: pay.Spent},
			{Time: noon.Add(time.Hour - time.Millisecond), From: pay.For(bob), To: pay.For(ann)},
		} {
			e.Ref = fmt.Sprint(i + 1)
			succeed(t, tx.Save(name(i+1), e))
		}
		return tx.Save("/pay/entries", 6)
	}))
	succeed(t, st.Close())

	n := openAlone(t, dir)
	succeed(t, n.store.Update(func(tx *store.Tx) error { tx.Put(name(1), []byte("unreadable")); return nil }))
	for _, test := range []struct {
		since time.Time
		peer  protocol.Key
		want  []string
	}{
		{noon.Add(time.Hour), protocol.Key{}, []string{"3", "5"}},
		{noon.Add(time.Hour), bob, []string{"5"}},
		{time.Time{}, ann, []string{"2", "3", "6"}},
		{noon.Add(3 * time.Hour), protocol.Key{}, nil},
	} {
		if got := refsSince(t, n.wallet, test.since, test.peer); !slices.Equal(got, test.want) {
			t.Errorf("since %v with %v: got %v, want %v", test.since, test.peer, got, test.want)
		}
	}
}

func TestNewEntriesAreFoundByTimeAndPeer(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		st, peer, began := networktest.Store(t), protocol.Key{1}, time.Now()
		wallet := pay.Open(st, networktest.Log(t))
		defer wallet.Close()
		for i, from := range []pay.Account{pay.At(peer), pay.Outside, pay.For(peer)} {
			succeed(t, st.Update(func(tx *store.Tx) error {
				return pay.Move(tx, pay.Entry{From: from, To: pay.Spent, Amount: 1, Ref: fmt.Sprint(i)})
			}))
			time.Sleep(time.Second)
		}
		late, theirs := refsSince(t, wallet, began.Add(time.Second), protocol.Key{}), refsSince(t, wallet, time.Time{}, peer)
		if !slices.Equal(late, []string{"1", "2"}) || !slices.Equal(theirs, []string{"0", "2"}) {
			t.Errorf("the late ones are %v, and the peer's %v", late, theirs)
		}
	})
}

func refsSince(t *testing.T, w *pay.Wallet, since time.Time, peer protocol.Key) (refs []string) {
	for e, err := range w.EntriesSince(since, peer) {
		succeed(t, err)
		refs = append(refs, e.Ref)
	}
	return refs
}
