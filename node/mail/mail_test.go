package mail

import (
	"cmp"
	"errors"
	"strconv"
	"testing"
	"time"

	"github.com/souk/souk/node/network/networktest"
	"github.com/souk/souk/protocol"
	"github.com/souk/souk/protocol/msg"
	"github.com/souk/souk/store"
)

func TestOnlyReadMessagesMakeRoom(t *testing.T) {
	st := networktest.Store(t)
	add := func(share string) error {
		return st.Update(func(tx *store.Tx) (err error) {
			s := slip{Share: share, Size: maxUnread.Bytes}
			if err = makeRoom(tx, s); err == nil {
				s.Cursor, _ = next(tx, inLastKey)
				err = tx.Save(slipPrefix+store.Number(s.Cursor), s)
			}
			return err
		})
	}
	if err := errors.Join(add("a"), add("b"), add("c"), add("d")); err != nil {
		t.Fatal(err)
	}
	if err := add("e"); !errors.Is(err, protocol.Limit) {
		t.Fatalf("an inbox full of unread messages says %v", err)
	}
	st.Update(func(tx *store.Tx) error { return tx.Save(readKey, 1) })
	if first, second := add("e"), add("f"); first != nil || !errors.Is(second, protocol.Limit) {
		t.Fatalf("with one read it says %v, and then %v", first, second)
	}
	if _, kept, _ := st.Get(slipPrefix + store.Number(1)); kept {
		t.Error("the one that was read is still there")
	}
}

func TestAFullQueueFailsAloneAndAnEmptyOutboxKeepsNothing(t *testing.T) {
	st := networktest.Store(t)
	err := st.Update(func(tx *store.Tx) (err error) {
		var all []*entry
		for letter := range int64(maxQueued + 1) {
			all = append(all, &entry{Letter: letter, Size: 2, Delivery: Delivery{Recipient: "away", State: Queued}})
		}
		all = append(all, all[maxQueued].at(target{did: "here"}))
		for _, e := range all {
			tx.Put(payloadPrefix+store.Number(e.Letter), []byte("{}"))
			if err = errors.Join(err, enqueue(tx, e)); (e.State == Failed) != (e == all[maxQueued]) {
				t.Errorf("letter %d to %s is %s", e.Letter, e.Recipient, e.State)
			}
		}
		for _, e := range all {
			err = errors.Join(err, dequeue(tx, e), dequeue(tx, e))
		}
		return err
	})
	if err != nil {
		t.Fatal(err)
	}
	for item := range st.Scan(store.Range{Prefix: "/mail/"}) {
		if key := "/mail/" + item.Name; key != failureKey && key != failedPrefix+store.Number(1) {
			t.Errorf("%s is left", key)
		}
	}
}

func TestNoRecipientOrHubFillsTheOutbox(t *testing.T) {
	hub := protocol.GenerateSigner().Key()
	for name, c := range map[string]struct {
		fit  int
		like func(i int) (t target, size int)
	}{
		"large messages": {maxQueuedBytes / msg.MaxSize, func(int) (target, int) { return target{did: "away"}, msg.MaxSize }},
		"many devices":   {maxBehind, func(i int) (target, int) { return target{did: msg.DID(strconv.Itoa(i)), hub: hub}, 2 }},
		"many copies":    {maxCopied, func(i int) (target, int) { return target{did: msg.DID(strconv.Itoa(i % 50)), own: true}, 2 }},
	} {
		err := networktest.Store(t).Update(func(tx *store.Tx) (err error) {
			from := max(0, c.fit-2000) // as if so many were there
			if from > 0 {
				_, err = tally(tx, copiedPrefix+"own", from, 0)
			}
			add := func(i int, to target, size int) *entry {
				e := entry{Letter: int64(i), Size: size, Delivery: Delivery{State: Queued}}.at(to)
				err = errors.Join(err, enqueue(tx, e))
				return e
			}
			var first *entry
			for i := from; i <= c.fit; i++ {
				to, size := c.like(i)
				e := add(i, to, size)
				if first = cmp.Or(first, e); (e.State == Failed) != (i == c.fit) {
					t.Errorf("%s: letter %d is %s", name, i, e.State)
				}
			}
			other := add(c.fit+1, target{did: "here"}, 2)
			err = errors.Join(err, dequeue(tx, first))
			if to, size := c.like(c.fit); other.State != Queued || add(c.fit, to, size).State != Queued {
				t.Errorf("%s: there is no room for another recipient, or after one has gone", name)
			}
			return err
		})
		if err != nil {
			t.Fatal(err)
		}
	}
}

func TestALetterLapsesByUptime(t *testing.T) {
	e := entry{Until: int64(Keep.Seconds())}
	if e.lapse(Keep) != nil || e.lapse(Keep+time.Second) == nil {
		t.Error("it does not lapse just after Keep")
	}
}

func TestStrangersShareADay(t *testing.T) {
	var c dayCount
	taken := 0
	for range 2 * strangersPerDay {
		if c.add(strangers, time.Hour) == nil {
			taken++
		}
	}
	if taken != strangersPerDay || c.add("member", time.Hour) != nil || c.add(strangers, 25*time.Hour) != nil {
		t.Errorf("%d were taken, or the limit held for another or the next day", taken)
	}
}

func FuzzMailbox(f *testing.F) {
	signer := protocol.NewSigner([32]byte{1})
	for _, network := range []string{"here", "elsewhere"} {
		signed, err := protocol.Sign(signer, &mailbox{Node: signer.Key(), Network: network, Seq: 7, Groups: []string{"a", "b"}})
		if _, refusal := openMailbox(signed.Bytes(), "here"); err != nil || (refusal == nil) != (network == "here") {
			f.Fatal(network, err, refusal)
		}
		f.Add(signed.Bytes())
	}
	f.Fuzz(func(t *testing.T, raw []byte) {
		if r, err := openMailbox(raw, "here"); err == nil && (r.Author != signer.Key() || r.Version != 7) {
			t.Errorf("%q passes as %+v", raw, r)
		}
	})
}
