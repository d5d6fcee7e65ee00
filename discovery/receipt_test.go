package discovery

import (
	"bytes"
	"errors"
	"testing"
	"time"

	"github.com/souk/souk/node/network/networktest"
	"github.com/souk/souk/protocol"
	"github.com/souk/souk/protocol/ahp"
	"github.com/souk/souk/store"
)

func newReceipt(t testing.TB) *ahp.Receipt {
	t.Helper()
	signer := protocol.GenerateSigner()
	r, err := ahp.SignReceipt(signer, ahp.ReceiptBody{
		Tool: "/tool/upper", RequestHash: protocol.Hash{1}, ResponseHash: protocol.Hash{2}, Amount: "0", Unit: "sat", Provider: signer.Key(),
	})
	if err != nil {
		t.Fatal(err)
	}
	return r
}

func (n *testNode) enqueue(t *testing.T, r *ahp.Receipt, keep bool) {
	t.Helper()
	if err := n.config.Store.Update(func(tx *store.Tx) error { return n.QueueReceipt(tx, r.ID, r.Bytes(), keep) }); err != nil {
		t.Fatal(err)
	}
}

func (n *testNode) holds(r *ahp.Receipt) bool { return n.kad.held(n.ctx, sealOf(r.ID).key()) != nil }

func (n *testNode) mustFetch(t *testing.T, want *ahp.Receipt) {
	t.Helper()
	if got, err := n.FetchReceipt(t.Context(), want.ID); err != nil || !bytes.Equal(got.Bytes(), want.Bytes()) {
		t.Errorf("FetchReceipt: %v", err)
	}
}

func TestReceiptQueuedJustBeforeCloseIsPublished(t *testing.T) {
	b := start(t)
	for range 5 {
		a, r := start(t, b), newReceipt(t)
		a.enqueue(t, r, true)
		a.down()
		b.mustFetch(t, r)
	}
	if _, err := b.FetchReceipt(t.Context(), newReceipt(t).ID); !errors.Is(err, protocol.NotFound) {
		t.Errorf("an unpublished receipt: %v", err)
	}
}

func TestReceiptsWaitForPeersAcrossARestart(t *testing.T) {
	a, kept, once := start(t), newReceipt(t), newReceipt(t)
	if stored, err := a.PublishReceipt(t.Context(), kept); stored != 0 || err != nil {
		t.Fatalf("alone, PublishReceipt = %d, %v", stored, err)
	}
	a.enqueue(t, once, false)
	a.down()
	a = startOn(t, a.config.Store)
	if got := a.Status(); got.QueuedReceipts != 2 {
		t.Errorf("Status = %+v", got)
	}
	b := start(t, a)
	eventually(t, "both are stored", func() bool { return b.holds(kept) && b.holds(once) && a.Status().QueuedReceipts == 0 })
	if got := a.Status(); got.KeptReceipts != 1 {
		t.Errorf("Status = %+v", got)
	}
	b.down()
	c := start(t, a)
	eventually(t, "a new neighbour gets the kept one", func() bool { return c.holds(kept) })
}

func TestRubbishStoredFirstHidesNothing(t *testing.T) {
	reader := start(t)
	spoilt, sound, r := start(t, reader), start(t, reader), newReceipt(t)
	publisher, s := start(t, reader, spoilt, sound), sealOf(r.ID)
	if !publisher.put(t, spoilt, s.key(), s.close([]byte("rubbish"))) || !publisher.put(t, reader, s.key(), s.close(newReceipt(t).Bytes())) {
		t.Fatal("whoever knows the id may write")
	}
	if _, err := reader.FetchReceipt(t.Context(), r.ID); !errors.Is(err, protocol.NotFound) {
		t.Errorf("with only rubbish stored: %v", err)
	}
	for range 2 { // the second time refreshes the record
		if stored, err := publisher.PublishReceipt(t.Context(), r); stored != 1 || err != nil {
			t.Errorf("PublishReceipt = %d, %v; want only the unspoilt peer", stored, err)
		}
	}
	reader.mustFetch(t, r)
	if other := newReceipt(t); publisher.put(t, sound, sealOf(other.ID).key(), s.close(r.Bytes())) {
		t.Error("a record was stored by one who lacks its id")
	}
}

func TestFullQueueFailsNoTransaction(t *testing.T) {
	n := start(t)
	n.config.Store.Update(func(tx *store.Tx) error { return tx.Save(n.queue.countsKey, queueCounts{Once: maxQueued}) })
	n.enqueue(t, newReceipt(t), false)
	if n.Status().QueuedReceipts != 0 || !n.logged("queue of receipts is full") {
		t.Error("the full queue took a receipt, or kept quiet")
	}
	if n.enqueue(t, newReceipt(t), true); n.Status().QueuedReceipts != 1 {
		t.Error("a receipt to keep was crowded out")
	}
}

func TestKeptReceiptFallsDueForThirtyDays(t *testing.T) {
	st, r := networktest.Store(t), newReceipt(t)
	var q queue
	q.init("test")
	st.Update(func(tx *store.Tx) error { _, err := q.add(tx, r.ID, r.Bytes(), true); return err })
	for _, step := range []struct {
		passes time.Duration
		due    int
	}{{0, 1}, {republishEvery / 2, 0}, {republishEvery / 2, 1}, {keepFor - 2*republishEvery, 1}, {republishEvery, 1}, {recordLife, 0}} {
		if err := st.Update(func(tx *store.Tx) error {
			q.change(tx, r.ID, func(item *queued) *queued {
				if item != nil {
					item.Due -= step.passes.Milliseconds()
					item.KeepUntil -= step.passes.Milliseconds()
				}
				return item
			})
			due, _, err := q.takeDue(tx)
			if len(due) != step.due {
				t.Errorf("after %v more, %d are due", step.passes, len(due))
			}
			if len(due) == 0 {
				return err
			}
			return q.tried(tx, r.ID, true)
		}); err != nil {
			t.Fatal(err)
		}
	}
	if counts, _, _ := store.Load[queueCounts](st, q.countsKey); counts != (queueCounts{}) {
		t.Errorf("the empty queue counts %+v", counts)
	}
}

func TestSealShowsOnlyASizeClass(t *testing.T) {
	r := newReceipt(t)
	s := sealOf(r.ID)
	sealed := s.close(r.Bytes())
	if !bytes.Equal(sealed, sealOf(r.ID).close(r.Bytes())) {
		t.Error("sealing is not deterministic")
	}
	other := s.close([]byte("{}"))
	if len(other) != len(sealed) || bytes.Equal(other[64:76], sealed[64:76]) {
		t.Error("two short texts differ in size, or share a nonce")
	}
	if bytes.Contains(sealed, []byte("upper")) {
		t.Error("the receipt shows through")
	}
	if err := checkSealed(s.writer.Key(), s.close(make([]byte, ahp.MaxReceipt))); err != nil {
		t.Errorf("the largest receipt: %v", err)
	}
}

func FuzzOpenSealed(f *testing.F) {
	r := newReceipt(f)
	s := sealOf(r.ID)
	f.Add(s.close(r.Bytes()))
	f.Add(r.Bytes())
	f.Add([]byte{})
	f.Fuzz(func(t *testing.T, data []byte) {
		for _, sealed := range [][]byte{data, s.close(data)} {
			if got, err := s.open(sealed); err == nil && got.ID != r.ID {
				t.Errorf("opened receipt %s", got.ID)
			}
		}
	})
}
