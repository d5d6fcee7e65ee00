package anp

import (
	"cmp"
	"fmt"
	"math/big"
	"slices"
	"strconv"
	"strings"

	"github.com/souk/souk/protocol"
	"github.com/souk/souk/protocol/tool"
)

// Sat is the currency in which a line can set a tool's price.
const Sat = "SAT"

// A Term is the price that a line sets for a tool.
type Term struct {
	Tool     string
	Pricing  tool.Pricing // its Price and Per
	Quantity int64        // of calls, or of Pricing.Per
	Months   int
}

// Terms returns the lines in SAT whose sku can name a tool. The unit "call" is a
// fixed price, and any other is a tool.Pricing's Per. A tool may have one line.
func (o *Offer) Terms() ([]Term, error) {
	var terms []Term
	priced := map[string]bool{}
	for i, line := range o.Lines {
		name := strings.TrimSpace(line.SKU)
		if line.Currency != Sat || tool.CheckName(name) != nil {
			continue
		}
		term, err := line.term()
		if priced[tool.Fold(name)] {
			err = protocol.Malformed.Errorf("an earlier line already prices this tool")
		}
		if err != nil {
			return nil, fmt.Errorf("line %d (%s): %w", i+1, name, err)
		}
		priced[tool.Fold(name)] = true
		term.Tool, term.Months = name, cmp.Or(line.TermMonths, o.TermMonths)
		terms = append(terms, term)
	}
	return terms, nil
}

func (l Line) term() (t Term, err error) {
	if t.Quantity, err = strconv.ParseInt(l.Quantity.String(), 10, 64); err != nil {
		return t, protocol.Malformed.Errorf("the quantity %.40s is not a whole number", l.Quantity)
	}
	if t.Pricing.Price, err = protocol.ParseAmount(l.UnitPrice.String(), "sat"); err != nil {
		return t, err
	}
	unit := strings.ToLower(strings.TrimSpace(l.Unit))
	if unit == "call" || unit == "calls" {
		return t, nil
	} else if unit == "" {
		return t, protocol.Malformed.Errorf("the unit is blank: write call, or a unit such as 1000_tokens")
	}
	t.Pricing.Per = unit
	return t, t.Pricing.Check()
}

// Total returns the sum of quantity times price over the lines.
func (o *Offer) Total() *big.Rat {
	total := new(big.Rat)
	for _, line := range o.Lines {
		total.Add(total, line.cost())
	}
	return total
}

func (l Line) cost() *big.Rat { return new(big.Rat).Mul(l.Quantity.Rat(), l.UnitPrice.Rat()) }

// CheckAgreeable reports why no deal can be made of a well-formed offer: its
// currencies differ, its total is not that of its lines, or Terms refuses it.
func (o *Offer) CheckAgreeable() error {
	if i := slices.IndexFunc(o.Lines, func(l Line) bool { return l.Currency != o.Currency }); i >= 0 {
		return protocol.Mismatch.Errorf("line %d is in %s, and the offer in %s", i+1, o.Lines[i].Currency, o.Currency)
	}
	if err := o.checkTotal(); err != nil {
		return err
	}
	_, err := o.Terms()
	return err
}

// checkTotal counts a line whose unit ends in "/month" twelve times. A total
// may be rounded to the cent, or to the millisatoshi.
func (o *Offer) checkTotal() error {
	if o.TotalAnnual == nil {
		return nil
	}
	sum := o.Total()
	for _, line := range o.Lines {
		if strings.HasSuffix(strings.ToLower(line.Unit), "/month") {
			sum.Add(sum, new(big.Rat).Mul(line.cost(), big.NewRat(11, 1)))
		}
	}
	places := 2
	if o.Currency == Sat {
		places = 3
	}
	if want := sum.FloatString(places); want != o.TotalAnnual.Rat().FloatString(places) {
		return protocol.Mismatch.Errorf("total_annual is %.40s, and the lines come to %s", o.TotalAnnual, want)
	}
	return nil
}
