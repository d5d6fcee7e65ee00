package anp

import (
	"math"
	"strings"
	"time"
)

// An Offer is the payload of an offer or a counter.
type Offer struct {
	Currency    string   `json:"currency"`
	TermMonths  int      `json:"term_months"`
	ExpiresAt   string   `json:"expires_at"`
	Lines       []Line   `json:"line_items"`
	TotalAnnual *Decimal `json:"total_annual,omitempty"`
	Conditions  []string `json:"conditions,omitzero"`
	Notes       string   `json:"notes,omitempty"`
}

// A Line is one item of an offer.
type Line struct {
	SKU         string  `json:"sku,omitempty"`
	Description string  `json:"description"`
	Quantity    Decimal `json:"quantity"`
	Unit        string  `json:"unit"`
	UnitPrice   Decimal `json:"unit_price"`
	Currency    string  `json:"currency"`
	TermMonths  int     `json:"term_months,omitzero"` // 0 is the offer's
}

// ParseOffer reads an offer strictly. An error names the path of the key at
// fault. An offer that has expired is still an offer.
func ParseOffer(raw []byte) (*Offer, error) { return parse("offer", raw, MaxPayload, (*Offer).read) }

// Expired reports whether it is too late to accept the offer.
func (o *Offer) Expired(now time.Time) bool {
	expires, err := ParseTime(o.ExpiresAt)
	return err != nil || !now.Before(expires)
}

var (
	offerShape = shapeOf("currency term_months expires_at line_items", "total_annual conditions notes")
	lineShape  = shapeOf("description quantity unit unit_price currency", "sku term_months")
)

func (o *Offer) read(r *reader) {
	r.object(offerShape, func(name string) {
		switch name {
		case "currency":
			o.Currency = readCurrency(r)
		case "term_months":
			o.TermMonths = r.whole(1, 120)
		case "expires_at":
			o.ExpiresAt = r.time()
		case "line_items":
			r.list(1, 200, func() {
				o.Lines = append(o.Lines, Line{})
				o.Lines[len(o.Lines)-1].read(r)
			})
		case "total_annual":
			o.TotalAnnual = new(r.number(0, math.MaxFloat64))
		case "conditions":
			o.Conditions = r.texts(0, 20, 500)
		case "notes":
			o.Notes = r.text(0, 4000)
		}
	})
}

func (l *Line) read(r *reader) {
	r.object(lineShape, func(name string) {
		switch name {
		case "sku":
			l.SKU = r.text(0, 80)
		case "description":
			l.Description = r.text(1, 300)
		case "quantity":
			if l.Quantity = r.number(math.Inf(-1), 1e7); l.Quantity.nearest <= 0 {
				r.fail("must be above 0")
			}
		case "unit":
			l.Unit = r.text(1, 40)
		case "unit_price":
			l.UnitPrice = r.number(0, 1e9)
		case "currency":
			l.Currency = readCurrency(r)
		case "term_months":
			l.TermMonths = r.whole(1, 120)
		}
	})
}

func readCurrency(r *reader) string {
	code := string(r.unquoted())
	if len(code) != 3 || strings.ContainsFunc(code, func(c rune) bool { return c < 'A' || c > 'Z' }) {
		r.fail("must be three capital letters, such as SAT or USD")
	}
	return code
}
