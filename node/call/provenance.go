package call

import (
	"context"
	"slices"
	"sync"

	"github.com/souk/souk/protocol"
	"github.com/souk/souk/protocol/ahp"
	"github.com/souk/souk/protocol/tool"
	"github.com/souk/souk/store"
)

// citations are the receipts that a running call's result rests on.
type citations struct {
	mu  sync.Mutex
	ids []ahp.ReceiptID
}

type citationsKey struct{}

// withCitations makes the calls made with ctx cite themselves in c.
func withCitations(ctx context.Context, c *citations) context.Context {
	return context.WithValue(ctx, citationsKey{}, c)
}

// citationsOf returns nil if ctx is not a handler's.
func citationsOf(ctx context.Context) *citations {
	c, _ := ctx.Value(citationsKey{}).(*citations)
	return c
}

// Cite makes a result an input of the call that is being served, if ctx is its handler's.
func Cite(ctx context.Context, result *Result) error {
	if result == nil || result.Unlinked {
		return nil
	}
	return citationsOf(ctx).add(result.Receipt.ID)
}

func (c *citations) add(id ahp.ReceiptID) error {
	if c == nil {
		return nil
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if slices.Contains(c.ids, id) {
		return nil
	}
	if len(c.ids) >= ahp.MaxInputs {
		return protocol.TooLarge.Errorf("%w", tool.Errorf("a receipt can cite at most %d others", ahp.MaxInputs))
	}
	c.ids = append(c.ids, id)
	return nil
}

func (c *citations) list() []ahp.ReceiptID {
	c.mu.Lock()
	defer c.mu.Unlock()
	return slices.Clone(c.ids)
}

// rowsOf returns the ledger's rows for those of the receipts that it has.
func (p *Path) rowsOf(ids []ahp.ReceiptID) (rows []*store.Row) {
	for _, id := range ids {
		if row, err := p.Store.Ledger().Get(id); err == nil {
			rows = append(rows, row)
		}
	}
	return rows
}
