package anp

import (
	"bytes"
	"fmt"
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/souk/souk/protocol"
)

func TestARefusalNamesThePath(t *testing.T) {
	for _, c := range []struct {
		kind Kind
		raw  []byte
		says string
	}{
		{KindOffer, edit(fullOffer, `"sku"`, `"skew"`), `"/line_items/0/skew" is an unknown key`},
		{KindOffer, edit(fullOffer, `"unit":"call",`, ``), `"/line_items/0/unit" is missing`},
		{KindOffer, edit(fullOffer, `0.1`, `"0.1"`), `"/line_items/0/unit_price" must be a number`},
		{KindOffer, edit(fullOffer, `0.3`, `1e999`), `"/total_annual" must be at most`},
		{KindOffer, edit(fullOffer, `T00:00:00Z`, ``), `"/expires_at" is invalid`},
		{KindOffer, edit(fullOffer, `"notes"`, `"currency"`), `duplicate`},
		{KindOffer, []byte(fullOffer + "{}"), `text follows`},
		{KindOffer, []byte(fullOffer[:len(fullOffer)-1]), `invalid JSON`},
		{KindOffer, nil, `invalid JSON`},
		{KindEnvelope, edit(fullMandate, `true`, `false`), `"/agent/declared_ai" must be true`},
		{KindEnvelope, edit(fullMandate, `"Acme"`, "\"\xff\""), `UTF-8`},
		{KindMessage, fmt.Appendf(nil, `{"body":"%s"}`, strings.Repeat("é", MaxBody+1)), `"/body" has 20001 characters`},
		{KindClose, []byte(`{"\u001b[2J":1}`), `"/\x1b[2J" is an unknown key`},
		{KindDecline, []byte(`null`), `must be an object`},
		{"accept", []byte(`{}`), `not a kind`},
	} {
		refused(t, errorOf(ParsePayload(c.kind, c.raw)), protocol.Malformed, c.says)
	}
	must(NewDraft(stranger, KindMessage, Message{Body: strings.Repeat("😀", MaxBody)}))
	refused(t, errorOf(ParseOffer(make([]byte, MaxPayload+1))), protocol.TooLarge, "limit")
}

func TestAFileAsAnEditorSavesIt(t *testing.T) {
	saved := "\uFEFF\r\n" + strings.ReplaceAll(string(edit(fullOffer, `"quantity":3`, `"qu\u0061ntity" : 3.0`)), "\n", "\r\n") + "\r\n"
	equal(t, reflect.DeepEqual(must(ParseOffer([]byte(saved))), must(ParseOffer([]byte(fullOffer)))), true)
}

func TestTimes(t *testing.T) {
	for text, good := range map[string]bool{
		"2030-01-01T09:00:00Z": true, "2030-01-01t09:00:00.000z": true, "2030-01-01T10:00:00.000000+01:00": true,
		"": false, "NaN": false, "2030-01-01": false, "2030-01-01T9:00:00Z": false, "2030-01-01T09:00:00,0Z": false,
		"2030-01-01T09:00:00": false, "2030-02-30T09:00:00Z": false,
	} {
		if got, err := ParseTime(text); (err == nil) != good || good && !got.Equal(now) {
			t.Errorf("%q gives %v, %v", text, got, err)
		}
	}
}

func TestTermsAndTotals(t *testing.T) {
	untotalled := string(edit(fullOffer, `"total_annual":0.3,`, ``))
	offer := func(text, old, with string) *Offer { return must(ParseOffer(edit(text, old, with))) }
	for _, c := range [][3]string{
		{`"call"`, `"Calls"`, `[{upper {0.1  0 0/} 3 6}]`},
		{`"call"`, `"1000_tokens"`, `[{upper {0.1 1000_tokens 0 0/} 3 6}]`},
		{`,"term_months":6`, ``, `[{upper {0.1  0 0/} 3 12}]`},
		{`0.1`, `0`, `[{upper {0  0 0/} 3 6}]`},
		{`0.1`, `999999999.999`, `[{upper {999999999.999  0 0/} 3 6}]`},
		{`"sku":"upper",`, ``, `[]`},
		{`"SAT","term_months":6`, `"USD"`, `[]`},
	} {
		equal(t, fmt.Sprint(must(offer(untotalled, c[0], c[1]).Terms())), c[2])
	}
	equal(t, offer(fullOffer, ``, ``).CheckAgreeable(), nil) // 3 × 0.1 is not 0.3 in floating point
	equal(t, offer(string(edit(fullOffer, `0.3`, `3.6`)), `"sku":"upper","description":"Capitals","quantity":3,"unit":"call"`,
		`"description":"Seats","quantity":3,"unit":"seat/month"`).CheckAgreeable(), nil)
	refused(t, offer(fullOffer, `0.3`, `0.301`).CheckAgreeable(), protocol.Mismatch, "come to 0.300")
	refused(t, offer(fullOffer, `"SAT"`, `"USD"`).CheckAgreeable(), protocol.Mismatch, "line 1 is in SAT")
	for _, c := range [][3]string{
		{`0.1`, `0.0001`, "finer"},
		{`:3,`, `:2.5,`, "whole"},
		{`"call"`, `"seat/year"`, "not a unit"},
		{`"call"`, `" "`, "blank"},
		{`"call","unit_price":0.1`, `"page","unit_price":0`, "needs a price"},
		{`}]`, `},{"sku":"UPPER","description":"More","quantity":1,"unit":"call","unit_price":9,"currency":"SAT"}]`, "earlier line"},
	} {
		refused(t, offer(untotalled, c[0], c[1]).CheckAgreeable(), protocol.Malformed, c[2])
	}
}

func TestChanges(t *testing.T) {
	before, after := must(ParseOffer([]byte(fullOffer))), must(ParseOffer([]byte(fullOffer)))
	equal(t, len(Changes(before, after))+len(Changes(nil, after)), 0)
	after.TermMonths, after.Lines[0].UnitPrice, after.Conditions = 1, must(ParseDecimal("8e-2")), []string{"Paid\x1b\nlater"}
	after.Lines = append([]Line{{Description: "Support", Quantity: Whole(2), Unit: "hour", Currency: Sat}}, after.Lines...)
	equal(t, fmt.Sprintf("%q", Changes(before, after)), `["term: 12 months → 1 month" "line added: Support, 2 × hour at 0 SAT" `+
		`"upper price: 0.1 SAT → 0.08 SAT" "condition dropped: Paid ahead" "condition added: Paid later"]`)
}

func TestSignedRequests(t *testing.T) {
	good := SignRequest(stranger, "POST", "/a", []byte("{}"), now)
	equal(t, good.Verify(stranger.Key(), now.Add(MaxSkew)), nil)
	equal(t, good.Nonce == SignRequest(stranger, "POST", "/a", []byte("{}"), now).Nonce, false)
	for _, at := range []time.Time{now.Add(MaxSkew + 1), now.Add(-MaxSkew - 1), {}} {
		refused(t, good.Verify(stranger.Key(), at), protocol.Expired, "timestamp")
	}
	for _, c := range []struct {
		change func(*Request)
		kind   protocol.Kind
	}{
		{func(r *Request) { r.Method = "GET" }, protocol.BadSignature},
		{func(r *Request) { r.Path = "/b" }, protocol.BadSignature},
		{func(r *Request) { r.Body = []byte("{ }") }, protocol.BadSignature},
		{func(r *Request) { r.Nonce += "x" }, protocol.BadSignature},
		{func(r *Request) { r.Timestamp = FormatTime(now.Add(time.Second)) }, protocol.BadSignature},
		{func(r *Request) { r.Timestamp = "soon"; r.Signature = sign(stranger, r.signed()) }, protocol.Malformed},
		{func(r *Request) { r.Nonce = ""; r.Signature = sign(stranger, r.signed()) }, protocol.Malformed},
	} {
		r := good
		c.change(&r)
		refused(t, r.Verify(stranger.Key(), now), c.kind, "request")
	}
	proof := RegistrationProof(stranger)
	equal(t, must(CheckRegistration(KeyText(stranger.Key()), proof)), stranger.Key())
	refused(t, errorOf(CheckRegistration(KeyText(signers[Buyer].Key()), proof)), protocol.BadSignature, "registration")
	refused(t, errorOf(CheckRegistration(stranger.Key().String(), proof)), protocol.Malformed, "raw Ed25519")
}

// What is read is valid JSON, and means the same as the canonical form that is signed.
func FuzzPayload(f *testing.F) {
	for _, e := range haggled().add(Buyer, KindClose, Reason{"Enough"}).events {
		f.Add(string(e.Kind), []byte(e.Payload))
	}
	offer := string(must(protocol.Canonical([]byte(fullOffer))))
	for _, c := range [][2]string{
		{`{`, ` {`}, {`{`, "\uFEFF{"}, {`{`, `{ `}, {`:`, ` :`}, {`:`, `: `}, {`]`, ` ]`}, {`0.3}`, `0.3} `},
		{`0.3`, `0.30`}, {`0.3`, `-0`}, {`0.3`, `3e-1`}, {`0.3`, `0.0000001`}, {`0.3`, `1000000000000000000000`},
		{`Firm`, `\u0046`}, {`Firm`, `\/`}, {`Firm`, `\n\"\\`}, {`"term_months":12,"total_annual":0.3`, `"total_annual":0.3,"term_months":12`},
	} {
		f.Add(string(KindOffer), []byte(edit(offer, c[0], c[1])))
	}
	f.Add(string(KindCounter), []byte(fullOffer))
	f.Fuzz(func(t *testing.T, kind string, raw []byte) {
		content, asItIs, err := parsePayload(Kind(kind), raw)
		if err != nil {
			return
		}
		canonical := must(protocol.Canonical(bytes.TrimPrefix(raw, []byte("\uFEFF"))))
		equal(t, asItIs && !bytes.Equal(raw, canonical), false)
		equal(t, reflect.DeepEqual(content, must(ParsePayload(Kind(kind), canonical))), true)
		if o := content.Offer; o != nil {
			var plain Offer
			equal(t, json.Unmarshal(canonical, &plain), nil)
			equal(t, reflect.DeepEqual(o, &plain), true)
			equal(t, len(Changes(o, must(ParseOffer(must(json.Marshal(o)))))), 0)
			o.CheckAgreeable()
		}
	})
}

func FuzzValues(f *testing.F) {
	for _, text := range []string{"0.1", "-0", "1e21", FormatTime(now), Hash{1}.String(), KeyText(stranger.Key())} {
		f.Add(text)
	}
	f.Fuzz(func(t *testing.T, text string) {
		if d, err := ParseDecimal(text); err == nil {
			equal(t, jsontext.Value(text).Kind(), '0')
			equal(t, must(ParseDecimal(d.String())).Rat().Cmp(d.Rat()), 0)
		}
		if h := new(Hash); h.UnmarshalText([]byte(text)) == nil {
			equal(t, h.String(), text)
		}
		if key, err := ParseKey(text); err == nil {
			equal(t, KeyText(key), text)
		}
		if _, err := ParseTime(text); err == nil {
			equal(t, strings.Trim(text, "0123456789-+:.TZtz"), "")
		}
	})
}
