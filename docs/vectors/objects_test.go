package vectors

import (
	"bytes"
	"fmt"
	"maps"
	"strings"
	"testing"
	"time"

	"github.com/go-json-experiment/json"

	"github.com/souk/souk/protocol"
	"github.com/souk/souk/protocol/ahp"
)

func seeded(b byte) *protocol.Signer {
	return protocol.NewSigner([32]byte(bytes.Repeat([]byte{b}, 32)))
}

// One call, from which every object is made.
const (
	now          = 1_790_000_000
	nonce, salt  = "AAECAwQFBgcICQoLDA0ODw", "EBESExQVFhcYGRobHB0eHw"
	path, params = "/tool/upper", `{"lang":"en"}`
)

var (
	provider, consumer, stranger = seeded(1), seeded(2), seeded(3)

	envelope = ahp.Envelope{Consumer: consumer.Key(), Provider: provider.Key(), Tool: path, Ceiling: "0", Nonce: nonce, Time: now}
	usage    = ahp.Usage{In: int64(len(params + "hello")), Out: int64(len("HELLO"))}
)

func receiptBody() ahp.ReceiptBody {
	return ahp.ReceiptBody{
		Salt: salt, Settlement: envelope.CallID(), Tool: path, Usage: usage, Amount: "0", Unit: "sat",
		RequestHash: must(requestHash(path, params, new("hello"))), ResponseHash: protocol.HashOf([]byte("HELLO")),
		Provider: provider.Key(), Consumer: consumer.Key(), Time: now,
	}
}

func papers() (receipt, settlement string) {
	return text(must(ahp.SignReceipt(provider, receiptBody()))), text(must(ahp.SignSettlement(provider, ahp.SettlementBody{
		ID: envelope.CallID(), Gateway: provider.Key(), Consumer: consumer.Key(), Provider: provider.Key(),
		Tool: path, Rail: ahp.RailFree, Amount: "0", Unit: "sat", Fee: "0", Usage: usage, Time: now,
	})))
}

func text(v any) string { return string(must(json.Marshal(v, json.Deterministic(true)))) }

type members = map[string]any

// alter sets members of an object, or with nil removes them, and leaves "sig" as it was.
func alter(object string, changes members) string {
	var all members
	if err := json.Unmarshal([]byte(object), &all); err != nil {
		panic(err)
	}
	maps.Copy(all, changes)
	maps.DeleteFunc(all, func(_ string, value any) bool { return value == nil })
	return text(all)
}

// resign alters an object and signs the outcome, whatever it now says.
func resign(signer *protocol.Signer, object string, changes members) string {
	object = alter(alter(object, changes), members{"sig": nil})
	return alter(object, members{"sig": protocol.Base64.EncodeToString(signer.SignBytes(must(protocol.Canonical([]byte(object)))))})
}

type object struct {
	Name    string        `json:"name"`
	Type    string        `json:"type,omitempty"`
	Now     int64         `json:"now"`
	JSON    string        `json:"json"`
	Problem protocol.Kind `json:"problem,omitempty"`
}

func objects() (all []object) {
	add := func(name, typ, raw string) {
		all = append(all, object{Name: name, Type: "ahp-" + typ, Now: now, JSON: raw})
	}
	refuse := func(kind protocol.Kind, name, raw string) {
		all = append(all, object{Name: name, Now: now, JSON: raw, Problem: kind})
	}
	pair := func(member, first, settlement string) string {
		return fmt.Sprintf(`{"%s":%s,"settlement":%s}`, member, first, settlement)
	}
	encrypt, today := ahp.EncryptKey{9}, time.Unix(now, 0)
	keys := ahp.Bind(provider, encrypt, today.Add(90*24*time.Hour))
	binding, revocation := text(keys), text(ahp.Revoke(provider, encrypt, today))
	manifest := text(must(ahp.SignManifest(provider, ahp.ManifestBody{
		Name: "laptop", Principal: provider.Key(), Keys: keys, Seq: 7, Expires: now + 86400, Addrs: []string{"/ip4/192.0.2.1/tcp/4001"},
		Capabilities: []ahp.Capability{{
			Name: "upper", About: "Turns text into capitals: é → É", Type: "text", Safe: true, Timeout: 300,
			InputSchema: []byte(`{"type":"object"}`), Reliability: &ahp.Reliability{Calls: 40, SuccessRate: 0.975, AverageMS: 3},
		}},
	})))
	receipt, settlement := papers()
	rating := text(must(ahp.SignRating(consumer, ahp.RatingBody{
		Settlement: envelope.CallID(), Subject: provider.Key(), SubjectKey: encrypt, Rater: consumer.Key(), Score: 5, Tags: []string{"fast"}, Time: now,
	})))

	for _, o := range []struct{ typ, raw string }{
		{"manifest", manifest}, {"envelope", text(must(ahp.SignEnvelope(consumer, envelope)))},
		{"receipt", receipt}, {"settlement", settlement}, {"rating", rating},
	} {
		add(o.typ, o.typ, o.raw)
		refuse(protocol.BadSignature, o.typ+" forged by a stranger", resign(stranger, o.raw, nil))
		refuse(protocol.BadSignature, o.typ+" with a member added", alter(o.raw, members{"later": 1}))
	}
	add("binding", "binding", binding)
	add("revocation of an encryption key", "revocation", revocation)
	add("revocation of the principal", "revocation", text(ahp.Revoke(provider, provider.Key(), today)))
	add("receipt with its settlement", "receipt", pair("receipt", receipt, settlement))
	add("anchored rating", "rating", pair("rating", rating, settlement))
	add("unknown members, signed", "rating", resign(consumer, rating, members{"later": members{"sig": []any{1.5, "x"}}}))
	add("another layout", "rating", strings.NewReplacer(",", " ,\n", `"score":5`, `"\u0073core": 5.0`).Replace(rating))
	add("another spelling of a key", "rating", resign(consumer, rating, members{"rater": consumer.Key().DID()}))
	add("receipt of another AHP server", "receipt", resign(provider, receipt, members{"id": "rcpt_01J6", "salt": nil, "settlement": nil}))
	add("manifest in its last second", "manifest", resign(provider, manifest, members{"expires": now}))

	refuse(protocol.BadSignature, "score altered", alter(rating, members{"score": 1}))
	refuse(protocol.BadSignature, "member removed", alter(rating, members{"tags": nil}))
	refuse(protocol.BadSignature, "unsigned", alter(rating, members{"sig": nil}))
	refuse(protocol.BadSignature, "signature padded", strings.TrimSuffix(rating, `"}`)+`=="}`)
	refuse(protocol.BadSignature, "line break in the signature", strings.TrimSuffix(rating, `"}`)+`\n"}`)
	refuse(protocol.BadSignature, "binding prolonged", alter(binding, members{"not_after": keys.NotAfter + 1}))
	refuse(protocol.BadSignature, "revocation forged", alter(revocation, members{"principal": stranger.Key()}))
	refuse(protocol.BadSignature, "anchor altered", pair("rating", rating, alter(settlement, members{"amount": "1000"})))

	full := rating + strings.Repeat(" ", 2048-len(rating))
	add("rating of 2,048 bytes", "rating", full)
	refuse(protocol.TooLarge, "rating of 2,049 bytes", full+" ")
	refuse(protocol.TooLarge, "nested 129 deep", `{"later":`+strings.Repeat("[", 128)+strings.Repeat("]", 128)+","+rating[1:])
	refuse(protocol.Expired, "manifest expired", resign(provider, manifest, members{"expires": now - 1}))
	refuse(protocol.Expired, "binding expired", text(ahp.Bind(provider, encrypt, today.Add(-time.Second))))
	refuse(protocol.WrongType, "version 2", resign(consumer, rating, members{"v": 2}))
	refuse(protocol.WrongType, "no version", resign(consumer, rating, members{"v": nil}))
	refuse(protocol.WrongType, "unknown type", resign(consumer, rating, members{"type": "ahp-review"}))
	refuse(protocol.WrongType, "receipt in place of a settlement", pair("rating", rating, receipt))

	refuse(malformed, "duplicate member", `{"score":1,`+rating[1:])
	refuse(malformed, "duplicate signature", `{"sig":"",`+rating[1:])
	refuse(malformed, "text after the object", rating+"{}")
	refuse(malformed, "score of 6", resign(consumer, rating, members{"score": 6}))
	refuse(malformed, "score as text", resign(consumer, rating, members{"score": "5"}))
	refuse(malformed, "nine tags", resign(consumer, rating, members{"tags": strings.Split("abcdefghi", "")}))
	refuse(malformed, "control character in a tag", resign(consumer, rating, members{"tags": []string{"\x1b[2J"}}))
	refuse(malformed, "time of 2^53", resign(consumer, rating, members{"ts": int64(1 << 53)}))
	refuse(malformed, "id of dots", resign(consumer, rating, members{"settlement": ".."}))
	refuse(malformed, "negative amount", resign(provider, settlement, members{"amount": "-1"}))
	refuse(malformed, "receipt under another's id", resign(stranger, receipt, members{"provider": stranger.Key()}))
	refuse(malformed, "manifest with another's keys", resign(stranger, manifest, members{"principal": stranger.Key()}))
	forged := keys
	forged.NotAfter++
	refuse(malformed, "manifest with a forged binding", resign(provider, manifest, members{"keys": forged}))
	refuse(malformed, "one name twice", resign(provider, manifest, members{"capabilities": []ahp.Capability{{Name: "a b"}, {Name: "A_B"}}}))
	refuse(malformed, "private tool for nobody", resign(provider, manifest, members{"capabilities": []ahp.Capability{{Name: "a", Private: true}}}))

	refuse(protocol.Mismatch, "revocation of another principal", text(ahp.Revoke(stranger, provider.Key(), today)))
	refuse(protocol.Mismatch, "rater made no call", pair("rating", resign(stranger, rating, members{"rater": stranger.Key()}), settlement))
	refuse(protocol.Mismatch, "subject served no call", pair("rating", resign(consumer, rating, members{"subject": stranger.Key()}), settlement))
	refuse(protocol.Mismatch, "rating of another settlement", pair("rating", rating, resign(provider, settlement, members{"id": "stl_other"})))
	for _, change := range []members{{"id": "stl_other"}, {"consumer": stranger.Key()}, {"tool": "/tool/other"}, {"amount": "1"}, {"usage": ahp.Usage{}}} {
		for member := range change {
			refuse(protocol.Mismatch, "receipt and settlement differ in "+member, pair("receipt", receipt, resign(provider, settlement, change)))
		}
	}

	byReceipt := resign(consumer, rating, members{"settlement": nil, "receipt": must(ahp.OpenReceipt([]byte(receipt))).ID})
	withReceipt := func(rating string) string { return fmt.Sprintf(`{"rating":%s,"receipt":%s}`, rating, receipt) }
	add("rating anchored to a receipt", "rating", withReceipt(byReceipt))
	add("rating of a settlement, anchored to its receipt", "rating", withReceipt(rating))
	refuse(protocol.Mismatch, "rating of another receipt", withReceipt(resign(consumer, byReceipt, members{"receipt": "rcpt_other"})))
	refuse(protocol.Mismatch, "rater has no receipt", withReceipt(resign(stranger, byReceipt, members{"rater": stranger.Key()})))
	refuse(protocol.Mismatch, "rater is its own gateway", pair("rating", rating, resign(consumer, settlement, members{"gateway": consumer.Key()})))
	refuse(malformed, "rating names two anchors", resign(consumer, byReceipt, members{"settlement": envelope.CallID()}))

	complaint := text(must(ahp.SignComplaint(consumer, ahp.ComplaintBody{Subject: provider.Key(), Rater: consumer.Key(), Tags: []string{"silent"}, Time: now})))
	vouches := text(must(ahp.SignVouches(consumer, ahp.VouchesBody{Voucher: consumer.Key(), Seq: 3, Keys: []protocol.Key{provider.Key()}})))
	for _, o := range []object{{Name: "complaint", JSON: complaint}, {Name: "vouches", JSON: vouches}} {
		all = append(all, object{Name: o.Name, Type: "souk-" + o.Name, Now: now, JSON: o.JSON})
		refuse(protocol.BadSignature, o.Name+" forged by a stranger", resign(stranger, o.JSON, nil))
	}
	refuse(malformed, "vouch for oneself", resign(consumer, vouches, members{"keys": []protocol.Key{consumer.Key()}}))
	refuse(malformed, "one vouch twice", resign(consumer, vouches, members{"keys": []string{provider.Key().String(), provider.Key().DID()}}))

	// The stranger is a gateway.
	relayed := envelope
	relayed.Gateway, relayed.Session = stranger.Key(), salt+".1"
	add("envelope for a gateway", "envelope", text(must(ahp.SignEnvelope(consumer, relayed))))
	registration := text(must(ahp.SignRegistration(provider, ahp.RegistrationBody{
		Principal: provider.Key(), Keys: keys, Gateway: stranger.Key(), Challenge: salt, Fee: 2 * ahp.Percent, Time: now,
		Tools: []ahp.Listing{{Capability: ahp.Capability{Name: "upper"}}}, Audience: &ahp.Audience{MembersOf: "000102030405060708090a0b0c0d0e0f"},
	})))
	trailer := text(must(ahp.SignTrailer(provider, ahp.TrailerBody{
		ID: envelope.CallID(), Gateway: stranger.Key(), Consumer: consumer.Key(), Provider: provider.Key(), Tool: path, Amount: "0", Unit: "sat",
	})))
	add("registration", "register", registration)
	add("usage trailer", "usage", trailer)
	add("gateway's settlement with no usage", "receipt", pair("receipt", receipt, resign(stranger, settlement, members{"gateway": stranger.Key(), "usage": nil})))
	refuse(protocol.Mismatch, "gateway's settlement with other usage", pair("receipt", receipt, resign(stranger, settlement, members{"gateway": stranger.Key(), "usage": ahp.Usage{In: 1}})))
	refuse(protocol.BadSignature, "registration moved to another link", alter(registration, members{"challenge": nonce}))
	refuse(protocol.BadSignature, "usage trailer with another amount", alter(trailer, members{"amount": "1"}))
	refuse(protocol.Expired, "registration that revokes its key", resign(provider, registration, members{"revocations": []ahp.Revocation{ahp.Revoke(provider, encrypt, today)}}))
	refuse(malformed, "registration with two prices", resign(provider, registration, members{"tools": []members{{"name": "upper", "path": path, "cost": "1", "price": "2"}}}))
	refuse(malformed, "registration with another's keys", resign(stranger, registration, members{"principal": stranger.Key()}))

	priced := relayed
	priced.Ceiling, priced.Unit, priced.Rail, priced.Price, priced.Per = "2.5", "sat", ahp.RailBalance, protocol.Sat/2, "1000_tokens"
	priced.MaxIn, priced.MaxOut, priced.Once, priced.Safe = 1024, 3976, true, true
	terms := text(must(ahp.SignEnvelope(consumer, priced)))
	add("priced envelope", "envelope", terms)
	refuse(protocol.BadSignature, "envelope with another price", alter(terms, members{"price": "5"}))
	refuse(malformed, "price finer than a millisatoshi", resign(consumer, terms, members{"price": "0.0005"}))
	refuse(malformed, "negative ceiling", resign(consumer, terms, members{"ceiling": "-1"}))

	proof := text(must(ahp.SignProof(consumer, ahp.ProofBody{Principal: consumer.Key(), Verifier: provider.Key(), Origin: "https://example.org", Challenge: salt})))
	all = append(all, object{Name: "proof of a key", Type: "souk-auth", Now: now, JSON: proof})
	refuse(protocol.BadSignature, "proof moved to another origin", alter(proof, members{"origin": "https://example.com"}))
	refuse(malformed, "proof with no verifier", resign(consumer, proof, members{"verifier": nil}))
	return all
}

func TestObjects(t *testing.T) {
	publish(t, "objects.json", objects(), func(t *testing.T, v object) {
		if typ, err := ahp.Verify([]byte(v.JSON), time.Unix(v.Now, 0)); accepted(t, err, v.Problem) {
			equal(t, typ, v.Type)
		}
	})
}
