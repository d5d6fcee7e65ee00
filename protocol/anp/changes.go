package anp

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"

	"github.com/souk/souk/protocol"
)

// A Change is one difference between two offers. Its texts are the other side's.
type Change struct {
	What string `json:"what"`
	From string `json:"from,omitempty"` // empty if it was added
	To   string `json:"to,omitempty"`   // empty if it was dropped
}

// String words the change on one line that is safe to print.
func (c Change) String() string {
	what, from, to := protocol.Printable(c.What, 120), protocol.Printable(c.From, 500), protocol.Printable(c.To, 500)
	switch {
	case c.From == "":
		return what + " added: " + to
	case c.To == "":
		return what + " dropped: " + from
	}
	return what + ": " + from + " → " + to
}

// Changes returns how an offer differs from the one before it, if there was one.
// Lines are paired by sku, or else by description.
func Changes(before, after *Offer) []Change {
	if before == nil || after == nil {
		return nil
	}
	var changes []Change
	note := func(what, from, to string) {
		if from != to {
			changes = append(changes, Change{what, from, to})
		}
	}
	note("currency", before.Currency, after.Currency)
	note("term", months(before.TermMonths), months(after.TermMonths))
	left := slices.Clone(before.Lines)
	for _, line := range after.Lines {
		name := line.name()
		i := slices.IndexFunc(left, func(l Line) bool { return l.name() == name })
		if i < 0 {
			note("line", "", line.words())
			continue
		}
		old := left[i]
		left = slices.Delete(left, i, i+1)
		note(name+" price", old.UnitPrice.String()+" "+old.Currency, line.UnitPrice.String()+" "+line.Currency)
		note(name+" quantity", old.Quantity.String(), line.Quantity.String())
		note(name+" unit", old.Unit, line.Unit)
		note(name+" term", months(old.TermMonths), months(line.TermMonths))
		note(name+" sku", old.SKU, line.SKU)
		note(name+" description", old.Description, line.Description)
	}
	for _, line := range left {
		note("line", line.words(), "")
	}
	note("annual total", before.statedTotal(), after.statedTotal())
	for _, condition := range before.Conditions {
		if !slices.Contains(after.Conditions, condition) {
			note("condition", condition, "")
		}
	}
	for _, condition := range after.Conditions {
		if !slices.Contains(before.Conditions, condition) {
			note("condition", "", condition)
		}
	}
	note("expiry", before.ExpiresAt, after.ExpiresAt)
	note("notes", before.Notes, after.Notes)
	return changes
}

func (l Line) name() string { return cmp.Or(l.SKU, l.Description) }

func (l Line) words() string {
	return fmt.Sprintf("%s, %s × %s at %s %s", l.name(), l.Quantity, l.Unit, l.UnitPrice, l.Currency)
}

func (o *Offer) statedTotal() string {
	if o.TotalAnnual == nil {
		return ""
	}
	return o.TotalAnnual.String()
}

func months(n int) string {
	switch n {
	case 0:
		return ""
	case 1:
		return "1 month"
	}
	return strconv.Itoa(n) + " months"
}
