package api

import (
	"testing"

	"github.com/souk/souk/protocol/anp"
)

func TestACountersMonthsOverrideALinesOwn(t *testing.T) {
	line := func(sku string) anp.Line {
		return anp.Line{SKU: sku, Quantity: anp.Whole(1), Unit: "call", Currency: anp.Sat, TermMonths: 24}
	}
	before := &anp.Offer{Currency: anp.Sat, TermMonths: 1, Lines: []anp.Line{line(" Upper"), line("lower")}}
	for name, want := range map[string][2]int{"": {2, 2}, "upper": {2, 24}} {
		after, err := Terms{Tool: name, Months: new(2)}.apply(before)
		if err != nil {
			t.Fatal(err)
		}
		if terms, err := after.Terms(); err != nil || [2]int{terms[0].Months, terms[1].Months} != want {
			t.Errorf("for the tool %q the terms are %+v, %v", name, terms, err)
		}
	}
}
