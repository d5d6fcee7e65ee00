package negotiate

import (
	"bytes"
	"cmp"
	"fmt"
	"io"
	"math/big"
	"slices"
	"strings"
	"unicode"

	"github.com/go-json-experiment/json/jsontext"
	"golang.org/x/text/cases"
	"golang.org/x/text/unicode/norm"

	"github.com/souk/souk/protocol"
	"github.com/souk/souk/protocol/anp"
	"github.com/souk/souk/protocol/tool"
)

const maxConfidential = 256 // texts

// private is the part of a mandate file that never leaves the node.
type private struct {
	bounds                         // for every line
	BySKU        map[string]bounds `json:"by_sku"` // each member given here replaces the one above
	Confidential []string          `json:"confidential"`
}

// bounds are what one line of an offer must keep to. Prices are for one unit.
type bounds struct {
	PriceFloor   *anp.Decimal `json:"price_floor"`
	PriceCeiling *anp.Decimal `json:"price_ceiling"`
	MinQuantity  *anp.Decimal `json:"min_quantity"`
	MaxQuantity  *anp.Decimal `json:"max_quantity"`
	MinTerm      *anp.Decimal `json:"min_term_months"`
	MaxTerm      *anp.Decimal `json:"max_term_months"`
	// A bound on price means nothing in another currency or unit. With one, the currency is SAT unless it is given.
	Currency string `json:"currency"`
	Unit     string `json:"unit"`
}

func (b bounds) over(general bounds) bounds {
	return bounds{
		cmp.Or(b.PriceFloor, general.PriceFloor), cmp.Or(b.PriceCeiling, general.PriceCeiling),
		cmp.Or(b.MinQuantity, general.MinQuantity), cmp.Or(b.MaxQuantity, general.MaxQuantity),
		cmp.Or(b.MinTerm, general.MinTerm), cmp.Or(b.MaxTerm, general.MaxTerm),
		cmp.Or(b.Currency, general.Currency), cmp.Or(b.Unit, general.Unit),
	}
}

type span struct {
	what, leastKey, mostKey string
	least, most             *anp.Decimal
}

func (b bounds) spans() [3]span {
	return [3]span{
		{"price", "price_floor", "price_ceiling", b.PriceFloor, b.PriceCeiling},
		{"quantity", "min_quantity", "max_quantity", b.MinQuantity, b.MaxQuantity},
		{"term", "min_term_months", "max_term_months", b.MinTerm, b.MaxTerm},
	}
}

func (b bounds) checkSense() error {
	for _, s := range b.spans() {
		switch {
		case s.least != nil && s.least.Rat().Sign() < 0:
			return fmt.Errorf("%s is below 0", s.leastKey)
		case s.most != nil && s.most.Rat().Sign() < 0:
			return fmt.Errorf("%s is below 0", s.mostKey)
		case s.least != nil && s.most != nil && s.least.Cmp(*s.most) > 0:
			return fmt.Errorf("%s is above %s", s.leastKey, s.mostKey)
		}
	}
	return nil
}

// prepare checks what was read, and puts it into the form that is compared. An error starts with a key's path.
func (p *private) prepare() error {
	if err := p.checkSense(); err != nil {
		return err
	}
	bySKU := make(map[string]bounds, len(p.BySKU))
	for sku, b := range p.BySKU {
		b = b.over(p.bounds)
		if _, twice := bySKU[foldSKU(sku)]; twice {
			return fmt.Errorf("by_sku has %.80q twice", sku)
		} else if err := b.checkSense(); err != nil {
			return fmt.Errorf("by_sku.%s.%w", protocol.Printable(sku, 80), err)
		}
		bySKU[foldSKU(sku)] = b
	}
	if p.BySKU = bySKU; len(p.Confidential) > maxConfidential {
		return fmt.Errorf("confidential has over %d texts", maxConfidential)
	}
	for i, text := range p.Confidential {
		if p.Confidential[i] = squash(text); p.Confidential[i] == "" {
			return fmt.Errorf("confidential[%d] is empty", i)
		}
	}
	return nil
}

func foldSKU(sku string) string { return tool.Fold(squash(sku)) }

// foldUnit makes "Calls" the same as "call".
func foldUnit(unit string) string { return strings.TrimSuffix(squash(unit), "s") }

// check reports the first line of an offer that is out of bounds. It never says what the bound
// is. Lines with the same sku count together towards a quantity.
func (p *private) check(offer *anp.Offer) error {
	quantities := map[string]*big.Rat{}
	for _, line := range offer.Lines {
		sum := cmp.Or(quantities[foldSKU(line.SKU)], new(big.Rat))
		quantities[foldSKU(line.SKU)] = sum.Add(sum, line.Quantity.Rat())
	}
	for i, line := range offer.Lines {
		b, own := p.BySKU[foldSKU(line.SKU)]
		if !own {
			b = p.bounds
		}
		if b.PriceFloor != nil || b.PriceCeiling != nil {
			b.Currency = cmp.Or(b.Currency, anp.Sat)
		}
		if b.Currency != "" && !strings.EqualFold(b.Currency, line.Currency) {
			return protocol.Forbidden.Errorf("line %d is in %s, and the mandate is for %.10s", i+1, line.Currency, b.Currency).
				WithHint("a mandate's private limits are in SAT, unless they name a currency")
		} else if b.Unit != "" && foldUnit(b.Unit) != foldUnit(line.Unit) {
			return protocol.Forbidden.Errorf("line %d has the unit %q, and the mandate is for %.40q", i+1, line.Unit, b.Unit)
		}
		months := big.NewRat(int64(cmp.Or(line.TermMonths, offer.TermMonths)), 1)
		for j, value := range []*big.Rat{line.UnitPrice.Rat(), quantities[foldSKU(line.SKU)], months} {
			if s := b.spans()[j]; s.least != nil && value.Cmp(s.least.Rat()) < 0 || s.most != nil && value.Cmp(s.most.Rat()) > 0 {
				return protocol.Forbidden.Errorf("the %s in line %d is outside the mandate's limits", s.what, i+1)
			}
		}
	}
	return nil
}

// squash drops what a reader would pass over: letter case, spacing, invisible characters and Unicode's form.
func squash(text string) string {
	return strings.Map(func(r rune) rune {
		if unicode.In(r, unicode.White_Space, unicode.Cc, unicode.Cf, unicode.Variation_Selector, unicode.Other_Default_Ignorable_Code_Point) {
			return -1
		}
		return r
	}, norm.NFKD.String(cases.Fold().String(norm.NFKD.String(text))))
}

// checkDiscreet refuses a payload with a confidential text in any of its strings.
func (m *mandate) checkDiscreet(payload jsontext.Value) error {
	if len(m.private.Confidential) == 0 {
		return nil
	}
	for decoder := jsontext.NewDecoder(bytes.NewReader(payload)); ; {
		token, err := decoder.ReadToken()
		if err == io.EOF {
			return nil
		} else if err != nil {
			return err
		}
		within, length := decoder.StackIndex(decoder.StackDepth())
		if isName := within == '{' && length%2 == 1; isName || token.Kind() != '"' {
			continue
		}
		text := squash(token.String())
		if slices.ContainsFunc(m.private.Confidential, func(secret string) bool { return strings.Contains(text, secret) }) {
			return protocol.Forbidden.Errorf("the text at %s has something that the mandate marks confidential", decoder.StackPointer())
		}
	}
}
