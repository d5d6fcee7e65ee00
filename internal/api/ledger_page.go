package api

import (
	"cmp"
	"context"
	"strings"
	"time"

	"github.com/go-json-experiment/json"

	"github.com/souk/souk/protocol"
	"github.com/souk/souk/protocol/ahp"
	"github.com/souk/souk/store"
)

// Limits on a page of the ledger.
const (
	usualPageRows = 50
	maxPageRows   = 200
	maxPageSearch = 1000 // rows looked at, so that a filter costs the same in any ledger
)

// A LedgerPageRequest picks a page of the ledger. The zero value picks the newest.
type LedgerPageRequest struct {
	Before int64      `json:"before,omitzero"` // the Next of the page before
	Limit  int        `json:"limit,omitzero"`  // 50 unless given, and at most 200
	Role   store.Role `json:"role,omitempty"`
	Agent  string     `json:"agent,omitempty"` // only the calls that this agent made
	With   string     `json:"with,omitempty"`  // a KEY
}

// A PageOfLedger is some rows, newest first.
type PageOfLedger struct {
	Rows []LedgerLine `json:"rows"`
	// Next is absent at the ledger's end. With a filter, a page that has one may be short or empty.
	Next int64 `json:"next,omitzero"`
}

// A LedgerLine is what a list shows of one call. Receipt gives its papers.
type LedgerLine struct {
	ID     ahp.ReceiptID   `json:"id"`
	Time   time.Time       `json:"time"`
	Role   store.Role      `json:"role"`  // "consumer" or "provider"
	Agent  string          `json:"agent"` // empty for the operator
	With   Who             `json:"with,omitzero"`
	Tool   string          `json:"tool"`
	Amount protocol.Amount `json:"amount"`          // in JSON, a decimal string of sat
	Error  string          `json:"error,omitempty"` // the kind of problem, if the tool failed
	Inputs int             `json:"inputs"`          // how many receipts it rests on
}

// LedgerPage returns one page of the ledger, in a time that does not grow with the ledger.
var LedgerPage = Op[LedgerPageRequest, *PageOfLedger]{"ledger-page", func(_ context.Context, s *Session, r LedgerPageRequest) (_ *PageOfLedger, err error) {
	if r.Limit < 0 || r.Limit > maxPageRows {
		return nil, protocol.Malformed.Errorf("a page has from 1 to %d rows, not %d", maxPageRows, r.Limit)
	} else if r.Before < 0 {
		return nil, protocol.Malformed.Errorf(`"before" must be the "next" of a page`)
	} else if r.Role != "" && r.Role != store.Consumer && r.Role != store.Provider {
		return nil, protocol.Malformed.Errorf("a role is %q or %q, not %.40q", store.Consumer, store.Provider, r.Role)
	}
	var with protocol.Key
	if r.With != "" {
		if with, err = s.Node.ResolveKey(r.With); err != nil {
			return nil, err
		}
	}
	page, seen, last := new(PageOfLedger), 0, int64(0)
	for row, err := range s.Node.Ledger().Newest(r.Before) {
		if err != nil {
			return nil, err
		}
		if len(page.Rows) == cmp.Or(r.Limit, usualPageRows) || seen == maxPageSearch {
			page.Next = last
			break
		}
		seen, last = seen+1, row.Place
		if r.Role != "" && row.Role != r.Role || r.Agent != "" && !strings.EqualFold(row.Agent, r.Agent) || r.With != "" && row.With != with {
			continue
		}
		var receipt ahp.ReceiptBody // verified before it was written
		if err := json.Unmarshal(row.Receipt, &receipt); err != nil {
			return nil, err
		}
		page.Rows = append(page.Rows, LedgerLine{
			ID: row.ID, Time: row.Time, Role: row.Role, Agent: row.Agent, With: s.who(row.With),
			Tool: ahp.ToolName(receipt.Tool), Amount: receipt.Charge(), Error: string(receipt.Error), Inputs: len(receipt.Inputs),
		})
	}
	return page, nil
}}
