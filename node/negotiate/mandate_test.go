package negotiate

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/souk/souk/protocol/anp"
)

func withPrivate(private string) []byte {
	return []byte(`{"party":"Acme","agent":{"name":"A","declared_ai":true},"may_discuss":["price"],"may_disclose":[],
		"offer_authority":"propose_only","private":` + private + `}`)
}

func TestABadMandateNamesItsFault(t *testing.T) {
	for private, want := range map[string]string{
		`{"price_flor":1}`:                         "private.price_flor is an unknown key",
		`{"by_sku":{"a":{"max":1}}}`:               "private.by_sku.a.max is an unknown key",
		`{"price_floor":"1"}`:                      "private.price_floor has a value of the wrong type",
		`{"price_floor":2,"price_ceiling":1}`:      "price_floor is above price_ceiling",
		`{"by_sku":{"a":{"max_quantity":-1}}}`:     "private.by_sku.a.max_quantity is below 0",
		`{"by_sku":{"a":{},"A":{}}}`:               "twice",
		`{"confidential":[" "]}`:                   "private.confidential[0] is empty",
		`{"confidential":["ACME"]}`:                "public part",
		`{},"privat":{}`:                           "privat",
		`{"confidential":["x"],"confidential":[]}`: "confidential",
	} {
		if _, err := parseMandate(withPrivate(private)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: want %q, got %v", private, want, err)
		}
	}
}

func TestPrivateLimits(t *testing.T) {
	m, err := parseMandate(withPrivate(`{"price_floor":0.7,"max_quantity":77,"max_term_months":17,"by_sku":{"Big":{"price_floor":37,"unit":"call"}}}`))
	if err != nil {
		t.Fatal(err)
	}
	line := func(sku string, quantity, price float64, oldNew ...string) string {
		return strings.NewReplacer(oldNew...).Replace(
			fmt.Sprintf(`{"sku":%q,"description":"d","quantity":%v,"unit":"call","unit_price":%v,"currency":"SAT"}`, sku, quantity, price))
	}
	for lines, want := range map[string]string{
		line("a", 77, 0.7) + "," + line("big", 77, 37, "call", "Calls"): "",
		line("a", 1, 0.69):                           "price in line 1",
		line("a", 1, 1) + "," + line("BIG", 1, 36):   "price in line 2",
		line("big", 78, 40):                          "quantity",
		line("a", 40, 1) + "," + line("A", 40, 1):    "quantity",
		line("a", 1, 1, "}", `,"term_months":18}`):   "term",
		line("a", 1, 1, "SAT", "IDR"):                "is in IDR",
		line("big", 1, 40, "call", "1000000_tokens"): "unit",
	} {
		offer, err := anp.ParseOffer([]byte(`{"currency":"SAT","term_months":12,"expires_at":"2999-01-01T00:00:00Z","line_items":[` + lines + `]}`))
		if err != nil {
			t.Fatal(err)
		}
		err = m.checkOffer(offer)
		if (err == nil) != (want == "") || err != nil && (!strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "7")) {
			t.Errorf("%s: want %q with no limit in it, got %v", lines, want, err)
		}
	}
}

func TestConfidentialTextsInAnyDress(t *testing.T) {
	m, err := parseMandate(withPrivate(`{"confidential":["Straße 42","body"]}`))
	if err != nil {
		t.Fatal(err)
	}
	for payload, leaks := range map[string]bool{
		`{"body":"at STRASSE42."}`:                 true,
		`{"body":"s t r a ß e\n４２"}`:               true,
		`{"a":[1,{"b":["x","stra\u200bsse 42"]}]}`: true,
		`{"body":"Straße 43"}`:                     false,
	} {
		if err := m.checkDiscreet([]byte(payload)); (err != nil) != leaks {
			t.Errorf("%s: %v", payload, err)
		}
	}
}

func TestATermEndsInItsLastMonth(t *testing.T) {
	for start, want := range map[string]string{"2027-01-31": "2027-02-28", "2028-01-30": "2028-02-29", "2027-12-15": "2028-01-15"} {
		day, _ := time.Parse(time.DateOnly, start)
		if got := monthsAfter(day, 1).Format(time.DateOnly); got != want {
			t.Errorf("a month after %s is %s", start, got)
		}
	}
}

func FuzzMandate(f *testing.F) {
	f.Add(withPrivate(`{"price_floor":1,"by_sku":{"a":{"unit":"call"}},"confidential":["x y"]}`))
	f.Fuzz(func(t *testing.T, file []byte) {
		if m, err := parseMandate(file); err == nil {
			if _, err := anp.ParseMandate(m.envelope); err != nil {
				t.Errorf("what would be sent is no plain envelope: %v", err)
			}
		}
	})
}
