package api

import (
	"testing"
	"time"

	"github.com/souk/souk/node/deal"
	"github.com/souk/souk/protocol"
	"github.com/souk/souk/store"
)

func TestOnlyADealThatItsBuyerGaveUpIsShownAsWaived(t *testing.T) {
	st, err := store.OpenMemory(protocol.GenerateSigner(), store.Options{})
	if err != nil {
		t.Fatal(err)
	}
	defer st.Close()
	book, err := deal.Open(st)
	if err != nil {
		t.Fatal(err)
	}
	for id, end := range map[string]func(deal.Line) error{
		"used up": func(l deal.Line) error { return book.Close(l.Key) }, // on the vendor's word
		"waived":  func(l deal.Line) error { _, err := book.Waive(l.Deal); return err },
	} {
		vendor := protocol.GenerateSigner().Key()
		last := func() deal.Line {
			all, err := book.List()
			if err != nil {
				t.Fatal(err)
			}
			return all[len(all)-1].Lines[0]
		}
		if err := st.Update(func(tx *store.Tx) error {
			d := deal.Deal{ID: id, With: vendor, Role: store.Consumer, Starts: time.Now()}
			return book.Add(tx, d, []deal.Line{{Tool: "upper", Quantity: 3, Ends: time.Now().Add(24 * time.Hour)}})
		}); err != nil {
			t.Fatal(err)
		}
		if err := end(last()); err != nil {
			t.Fatal(err)
		}
		if shown := dealLine(last(), time.Now()); shown.State != id {
			t.Errorf("a deal that is %s is shown as %s", id, shown.State)
		}
	}
}
