package api

import (
	"cmp"
	"context"
	"slices"
	"strings"
	"time"

	"github.com/go-json-experiment/json"

	"github.com/souk/souk/internal/config"
	"github.com/souk/souk/node/negotiate"
	"github.com/souk/souk/protocol"
	"github.com/souk/souk/protocol/anp"
	"github.com/souk/souk/protocol/tool"
)

// Terms are the short way to write an offer for one tool. In a counter they are what
// changes in the latest offer.
type Terms struct {
	Tool     string `json:"tool,omitempty" jsonschema:"the name of the vendor's tool"`
	Quantity *int64 `json:"quantity,omitzero" jsonschema:"how many calls, or how many of per"`
	Price    string `json:"price,omitempty" jsonschema:"decimal sat for each, such as \"0.25\""`
	Per      string `json:"per,omitempty" jsonschema:"what the price is for, such as 1000_tokens; a call by default"`
	Months   *int   `json:"months,omitzero" jsonschema:"how long the price holds; 1 by default"`
	Expires  string `json:"expires,omitempty" jsonschema:"how long the offer stands, such as 2h; 7d by default"`
	Note     string `json:"note,omitempty" jsonschema:"words to go with the offer"`
}

// Check reports what is wrong with the terms whatever the log holds.
func (t Terms) Check(counter bool) error {
	switch {
	case !counter && !t.isWhole():
		return protocol.Malformed.Errorf("an offer needs a tool, a quantity and a price, or else a whole document")
	case t == Terms{}:
		return protocol.Malformed.Errorf("a counter needs something to change, or else a whole document")
	}
	_, err := t.apply(nil)
	return err
}

func (t Terms) isWhole() bool { return t.Tool != "" && t.Quantity != nil && t.Price != "" }

func (t Terms) isFor(l anp.Line) bool {
	return tool.Fold(strings.TrimSpace(l.SKU)) == tool.Fold(t.Tool)
}

// apply returns the offer that the terms make of an earlier one, or of nothing.
func (t Terms) apply(before *anp.Offer) (*anp.Offer, error) {
	o := anp.Offer{Currency: anp.Sat, TermMonths: 1, Notes: t.Note}
	if before != nil { // its notes and total were its author's
		o.Currency, o.TermMonths, o.Lines, o.Conditions = before.Currency, before.TermMonths, slices.Clone(before.Lines), before.Conditions
	}
	stands, err := config.ParseDuration(cmp.Or(t.Expires, "7d"))
	if err != nil {
		return nil, err
	} else if stands < time.Second {
		return nil, protocol.Malformed.Errorf("an offer must stand for a second at least")
	}
	o.ExpiresAt = time.Now().Add(stands).UTC().Format(time.RFC3339)
	if t.Months != nil {
		o.TermMonths = *t.Months
		for i, l := range o.Lines { // a line's own term would override it
			if t.Tool == "" || t.isFor(l) {
				o.Lines[i].TermMonths = 0
			}
		}
	}
	if t.Tool == "" && t.Quantity == nil && t.Price == "" && t.Per == "" {
		return &o, nil
	}
	at := slices.IndexFunc(o.Lines, func(l anp.Line) bool {
		return t.Tool == "" && len(o.Lines) == 1 || t.Tool != "" && t.isFor(l)
	})
	if at < 0 {
		if before != nil && !t.isWhole() {
			return nil, protocol.Malformed.Errorf("name a tool that the latest offer has a line for, or add one with its quantity and price")
		}
		at, o.Lines = len(o.Lines), append(o.Lines, anp.Line{SKU: t.Tool, Description: "Use of " + t.Tool, Unit: "call", Currency: anp.Sat})
	}
	return &o, t.change(&o.Lines[at])
}

func (t Terms) change(l *anp.Line) error {
	if t.Tool != "" {
		if err := tool.CheckName(t.Tool); err != nil {
			return err
		}
	}
	if t.Quantity != nil {
		if *t.Quantity < 1 || *t.Quantity > protocol.MaxInteger {
			return protocol.Malformed.Errorf("the quantity cannot be %d", *t.Quantity)
		}
		l.Quantity = anp.Whole(*t.Quantity)
	}
	if t.Per != "" {
		// A price of 1 lets the unit be read as that of a share is.
		pricing, err := config.Tool{Price: "1", Per: t.Per}.Pricing()
		if err != nil {
			return err
		}
		l.Unit = cmp.Or(pricing.Per, "call")
	}
	if t.Price == "" {
		return nil
	}
	price, err := anp.ParseDecimal(t.Price)
	if l.Currency == anp.Sat {
		var sat protocol.Amount
		if sat, err = config.ParseSat(t.Price); err == nil {
			price, err = anp.ParseDecimal(sat.String())
		}
	}
	l.UnitPrice = price
	return err
}

// propose makes an offer or a counter, of a whole document or else of terms.
func propose(ctx context.Context, n *negotiate.Negotiator, session string, counter bool, file []byte, terms Terms) (*negotiate.Outcome, error) {
	var err error
	if file == nil {
		file, err = terms.write(ctx, n, session, counter)
	} else if terms != (Terms{}) {
		err = protocol.Malformed.Errorf("give a whole offer or its terms, not both")
	}
	if err != nil {
		return nil, err
	} else if counter {
		return n.Counter(ctx, session, file)
	}
	return n.Offer(ctx, session, file)
}

func (t Terms) write(ctx context.Context, n *negotiate.Negotiator, session string, counter bool) ([]byte, error) {
	if err := t.Check(counter); err != nil {
		return nil, err
	}
	var latest *anp.Offer
	if counter {
		var err error
		if latest, err = n.LatestOffer(ctx, session); err != nil {
			return nil, err
		}
	}
	offer, err := t.apply(latest)
	if err == nil && (latest == nil || latest.CheckAgreeable() == nil) { // any fault is then the terms'
		err = offer.CheckAgreeable()
	}
	if err != nil {
		return nil, err
	}
	return json.Marshal(offer)
}

// ChangedTerms is anp.Changes less the expiry and the notes, which every offer has anew.
func ChangedTerms(before, after *anp.Offer) []anp.Change {
	if before == nil {
		return nil
	}
	alike := *before
	alike.ExpiresAt, alike.Notes = after.ExpiresAt, after.Notes
	return anp.Changes(&alike, after)
}
