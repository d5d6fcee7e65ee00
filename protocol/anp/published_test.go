package anp

import (
	"fmt"
	"maps"
	"math"
	"slices"
	"strings"
	"testing"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
	"github.com/google/jsonschema-go/jsonschema"

	"github.com/souk/souk/protocol"
)

func TestPublishedVectors(t *testing.T) {
	type object = map[string]string
	var v struct {
		Canonical []struct {
			Input     jsontext.Value `json:"input"`
			Canonical string         `json:"canonical"`
			Hash      Hash           `json:"sha256_hex"`
		} `json:"canonical_json"`
		Strings struct {
			Registration object `json:"registration_proof"`
			Request      object `json:"canonical_request"`
			Bodyless     object `json:"bodyless_request"`
			Authorship   struct {
				Kind   Kind   `json:"kind"`
				Hash   Hash   `json:"payload_hash"`
				String string `json:"string"`
			} `json:"authorship"`
		} `json:"signed_strings"`
		Signatures []object `json:"signatures"`
		EventHash  struct {
			Session  string    `json:"session_id"`
			Event    bareEvent `json:"event"`
			Expected Hash      `json:"expected_event_hash"`
		} `json:"event_hash"`
		Chains []struct {
			Log    jsontext.Value `json:"log"`
			Expect struct {
				OK      bool      `json:"ok"`
				Failing []failing `json:"failing"`
			} `json:"expect"`
		} `json:"chain_verification"`
	}
	if err := json.Unmarshal(published(t, "test-vectors.json"), &v); err != nil {
		t.Fatal(err)
	}
	equal(t, [3]int{len(v.Canonical), len(v.Signatures), len(v.Chains)}, [3]int{6, 3, 4})

	for _, c := range v.Canonical {
		equal(t, string(must(protocol.Canonical(c.Input))), c.Canonical)
		equal(t, must(HashPayload(c.Input)), c.Hash)
	}
	s := v.Strings
	equal(t, string(registration(must(ParseKey(s.Registration["public_key"])))), s.Registration["string"])
	request := func(o object) string {
		return string(Request{Method: o["method"], Path: o["path"], Body: []byte(o["body"]), Timestamp: o["timestamp"], Nonce: o["nonce"]}.signed())
	}
	equal(t, request(s.Request), s.Request["string"])
	equal(t, request(s.Bodyless), "ANP/0.1\nGET\n"+s.Bodyless["path"]+"\n\n\n"+s.Bodyless["empty_body_sha256_hex"])
	equal(t, string(Authorship(s.Authorship.Kind, s.Authorship.Hash)), s.Authorship.String)
	for _, o := range v.Signatures {
		key := must(ParseKey(o["public_key"]))
		equal(t, Fingerprint(key).String(), o["signer_fingerprint"])
		equal(t, key.CheckSignature("", []byte(o["message"]), o["signature"]) == nil, o["expect"] == "valid")
	}
	must(CheckRegistration(v.Signatures[0]["public_key"], v.Signatures[0]["signature"]))
	equal(t, (*Event)(&v.EventHash.Event).Hash(v.EventHash.Session), v.EventHash.Expected)

	for _, c := range v.Chains {
		log := must(ParseLog(c.Log))
		chain := must(log.Start())
		var got []failing
		for _, e := range log.Events {
			f := failing{Seq: e.Seq}
			for _, fault := range chain.check(&e) {
				f.Checks = append(f.Checks, fault.Check)
			}
			if chain.advance(&e); f.Checks != nil {
				got = append(got, f)
			}
		}
		equal(t, fmt.Sprint(got), fmt.Sprint(c.Expect.Failing))
		equal(t, errorOf(log.Verify()) == nil, c.Expect.OK)
	}
}

// A bareEvent is read without its schema.
type bareEvent Event

type failing struct {
	Seq    int      `json:"seq"`
	Checks []string `json:"checks"`
}

func TestThePublishedLogIsWhatWeWouldWrite(t *testing.T) {
	raw := published(t, "session-log.example.json")
	log := must(ParseLog(raw))
	chain := must(log.Start())
	var events []Event
	for _, e := range log.Events {
		events = append(events, must(chain.Append(e.Actor, Draft{e.Kind, e.Payload, e.Signature}, must(ParseTime(e.At)))))
	}
	ours := chain.Log(true, events)
	ours.Keys.Note = log.Keys.Note
	equal(t, string(must(protocol.Canonical(must(json.Marshal(ours))))), string(must(protocol.Canonical(raw))))
	equal(t, must(log.Verify()).Chain, chain)
}

// variants returns value with each part of it in turn replaced, dropped or added to.
func variants(value any) (all []any) {
	all = []any{nil, true, false, []any{}, map[string]any{}, "none", "propose_only", "None", "buyer", "vendor", "decline", "USD", "usd", "USDT", "U1D",
		strings.Repeat("a", 64), strings.Repeat("A", 64), strings.Repeat("0", 64), strings.Repeat("g", 64), strings.Repeat("a", 66), strings.Repeat("\x00", 64)}
	for _, n := range []float64{0, 1, 120, 1e7, 1e9} {
		all = append(all, n, n-1, n+1, math.Nextafter(n, -1), math.Nextafter(n, 1e99))
	}
	for _, n := range []int{0, 40, 80, 120, 160, 300, 320, 500, 4000} {
		all = append(all, strings.Repeat("😀", n), strings.Repeat("x", n+1))
	}
	switch value := value.(type) {
	case map[string]any:
		change := func(do func(map[string]any)) {
			changed := maps.Clone(value)
			do(changed)
			all = append(all, changed)
		}
		for name, member := range value {
			change(func(m map[string]any) { delete(m, name) })
			change(func(m map[string]any) { m[strings.ToUpper(name)] = member })
			if name == "at" || name == "expires_at" {
				continue // the validator does not check formats
			}
			for _, variant := range variants(member) {
				change(func(m map[string]any) { m[name] = variant })
			}
		}
	case []any:
		for _, n := range []int{20, 21, 200, 201} {
			all = append(all, slices.Repeat(value, n))
		}
		for _, variant := range variants(value[0]) {
			all = append(all, []any{variant})
		}
	}
	return all
}

func TestTheParsersAgreeWithThePublishedSchemas(t *testing.T) {
	for name, c := range map[string]struct {
		good  []byte
		parse func([]byte) error
	}{
		"envelope": {[]byte(fullMandate), func(raw []byte) error { return errorOf(ParseMandate(raw)) }},
		"offer":    {[]byte(fullOffer), func(raw []byte) error { return errorOf(ParseOffer(raw)) }},
		"event":    {must(json.Marshal(haggled().events[2])), new(Event).UnmarshalJSON},
	} {
		var schema jsonschema.Schema
		var good any
		equal(t, json.Unmarshal(published(t, "schemas/"+name+".schema.json"), &schema), nil)
		equal(t, json.Unmarshal(c.good, &good), nil)
		validator := must(schema.Resolve(nil))
		verdicts := map[bool]int{}
		for _, variant := range append(variants(good), good) {
			raw := must(json.Marshal(variant))
			ours, theirs := c.parse(raw), validator.Validate(variant)
			if verdicts[ours == nil]++; (ours == nil) != (theirs == nil) {
				t.Errorf("%.600s\nwe say %v\nthe schema says %.200v", raw, ours, theirs)
			}
		}
		if t.Logf("%s: %d accepted, %d refused", name, verdicts[true], verdicts[false]); min(verdicts[true], verdicts[false]) < 50 {
			t.Errorf("%s: too few cases of one verdict", name)
		}
	}
}
