package vectors

import (
	"testing"
	"time"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/souk/souk/protocol"
	"github.com/souk/souk/protocol/anp"
)

// negotiated returns a session in which the consumer opens, and the provider offers.
func negotiated() (*anp.Chain, []anp.Event) {
	chain := &anp.Chain{Session: "00010203-0405-4607-8809-0a0b0c0d0e0f", Vendor: provider.Key(), Buyer: consumer.Key()}
	add := func(side anp.Actor, signer *protocol.Signer, kind anp.Kind, payload any) anp.Event {
		return must(chain.Append(side, must(anp.NewDraft(signer, kind, payload)), time.Unix(now, 0)))
	}
	mandate := func(party string) anp.Mandate {
		return anp.Mandate{Party: party, Agent: anp.Agent{Name: party, DeclaredAI: true}, MayDiscuss: []string{"price"}, OfferAuthority: anp.BindWithHumanApproval}
	}
	identity := anp.Identity{ID: "1", Name: "Consumer", Fingerprint: anp.Fingerprint(consumer.Key())}
	return chain, []anp.Event{
		add(anp.Buyer, consumer, anp.KindOpen, anp.Opening{Protocol: anp.Protocol, Agent: identity, Mandate: mandate("Consumer")}),
		add(anp.Vendor, provider, anp.KindEnvelope, mandate("Provider")),
		add(anp.Vendor, provider, anp.KindOffer, jsontext.Value(`{"currency":"SAT","term_months":1,"expires_at":"2030-01-01T00:00:00Z",
			"line_items":[{"sku":"upper","description":"Capitals","quantity":100,"unit":"call","unit_price":0.25,"currency":"SAT"}]}`)),
	}
}

type negotiationVector struct {
	Name    string        `json:"name"`
	JSON    string        `json:"json"`
	Log     string        `json:"log,omitempty"`
	ID      protocol.Hash `json:"id,omitzero"`
	Problem protocol.Kind `json:"problem,omitempty"`
}

func (v negotiationVector) checkLog(t *testing.T, evidence anp.Evidence) {
	if v.Log != "" {
		_, err := must(anp.ParseLog([]byte(v.Log))).Verify(evidence)
		accepted(t, err, v.Problem)
	}
}

func TestCheckpoints(t *testing.T) {
	chain, events := negotiated()
	log := text(chain.Log(false, events))
	good := text(must(chain.Checkpoint(consumer)))
	longer := *chain
	longer.Seq++
	publish(t, "checkpoints.json", []negotiationVector{
		{Name: "the buyer's", JSON: good, Log: log},
		{Name: "the vendor's", JSON: text(must(chain.Checkpoint(provider)))},
		{Name: "of more events than the log has", JSON: text(must(longer.Checkpoint(provider))), Log: log, Problem: protocol.Mismatch},
		{Name: "another seq", JSON: alter(good, members{"seq": 2}), Problem: protocol.BadSignature},
		{Name: "another session", JSON: alter(good, members{"session": "other"}), Problem: protocol.BadSignature},
		{Name: "by neither side", JSON: alter(good, members{"by": stranger.Key()}), Problem: protocol.Malformed},
	}, func(t *testing.T, v negotiationVector) {
		if _, err := anp.OpenCheckpoint([]byte(v.JSON)); v.Log == "" {
			accepted(t, err, v.Problem)
		}
		v.checkLog(t, anp.Evidence{Checkpoints: []jsontext.Value{jsontext.Value(v.JSON)}})
	})
}

func TestDeals(t *testing.T) {
	chain, events := negotiated()
	deal := must(chain.Deal(&events[2], time.Unix(now, 0)))
	signedBy := func(signer *protocol.Signer) string { return string(must(deal, deal.Sign(signer)).Bytes()) }
	half, whole := signedBy(consumer), signedBy(provider)
	publish(t, "deals.json", []negotiationVector{
		{Name: "signed by both", JSON: whole, Log: text(chain.Log(false, events)), ID: deal.ID()},
		{Name: "signed by the buyer, and yet to bind", JSON: half, ID: deal.ID()},
		{Name: "another start", JSON: alter(whole, members{"starts": "2027-01-01T00:00:00.000Z"}), Problem: protocol.BadSignature},
		{Name: "one signature twice", JSON: alter(whole, members{"vendor_sig": deal.BuyerSig}), Problem: protocol.BadSignature},
		{Name: "the hash of another payload", JSON: alter(whole, members{"offer_hash": events[1].PayloadHash}), Problem: protocol.Mismatch},
		{Name: "starting as its offer expires", JSON: alter(whole, members{"starts": "2030-01-01T00:00:00.000Z"}), Problem: protocol.Expired},
		{Name: "an unknown member", JSON: alter(whole, members{"rebate": 1}), Problem: protocol.Malformed},
	}, func(t *testing.T, v negotiationVector) {
		if deal, err := anp.OpenDeal([]byte(v.JSON)); accepted(t, err, v.Problem) {
			equal(t, deal.ID(), v.ID)
			v.checkLog(t, anp.Evidence{Deal: jsontext.Value(v.JSON)})
		}
	})
}
