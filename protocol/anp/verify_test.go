package anp

import (
	"errors"
	"fmt"
	"strings"
	"testing"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/souk/souk/protocol"
)

func faultIs(t *testing.T, err error, seq int, check string) {
	t.Helper()
	if f, ok := errors.AsType[*Fault](err); !ok || f.Seq != seq || f.Check != check {
		t.Errorf("got %v, want event %d to fail the %s check", err, seq, check)
	}
}

func TestVerifyNamesTheEventAndTheCheck(t *testing.T) {
	for _, c := range []struct {
		seq    int
		check  string
		change func(*Log)
	}{
		{5, "payload_hash", func(l *Log) { l.Events[4].Payload = edit(fullOffer, "0.1", "0.2") }},
		{5, "payload_hash", func(l *Log) { l.Events[4].Payload = edit(fullOffer, `"notes"`, `"notes":"Free","notes"`) }},
		{3, "seq", func(l *Log) { l.Events[2], l.Events[3] = l.Events[3], l.Events[2] }},
		{3, "prev_hash", func(l *Log) { l.Events[2].PrevHash[0]++ }},
		{3, "event_hash", func(l *Log) { l.Events[2].At = "2030-01-01T09:00:00Z" }},
		{1, "event_hash", func(l *Log) { l.Session.ID = "two" }},
		{2, "signature", func(l *Log) { l.Events[1].Signature, l.Events[1].Signer = "", Hash{} }},
		{3, "signature", func(l *Log) { l.Events[2].Signature = l.Events[3].Signature }},
		{3, "signer", func(l *Log) { l.Events[2].Actor = Vendor; l.Events[2].EventHash = l.Events[2].Hash("one") }},
		{1, "payload", func(l *Log) { l.Keys.Vendor, l.Keys.Buyer = l.Keys.Buyer, l.Keys.Vendor }},
		{0, "keys", func(l *Log) { l.Keys.Buyer.PublicKey = KeyText(stranger.Key()) }},
		{0, "keys", func(l *Log) { l.Keys.Buyer = l.Keys.Vendor }},
		{0, "keys", func(l *Log) { l.Keys = Keys{} }},
		{0, "session", func(l *Log) { l.Events = l.Events[:4] }},
		{0, "session", func(l *Log) { l.Events = nil }},
		{0, "session", func(l *Log) { l.Chain.Head[0]++ }},
		{0, "session", func(l *Log) { l.Session.Status = "closed" }},
		{0, "session", func(l *Log) { l.Session.ID = "one\n1" }},
	} {
		log := haggled().log()
		c.change(log)
		faultIs(t, errorOf(log.Verify()), c.seq, c.check)
	}
	closed := haggled().add(Buyer, KindClose, Reason{})
	equal(t, must(closed.log().Verify()).Chain, closed.Chain)
	for seq, order := range map[int][]int{1: {2, 1}, 2: {1, 3}, 3: {1, 2, 1}, 4: {1, 2, 6, 5}} {
		faultIs(t, errorOf(closed.rechain("one", order...).log().Verify()), seq, "order")
	}
}

func TestARefusedDraftLeavesTheChain(t *testing.T) {
	s := haggled()
	before, hello := s.Chain, must(NewDraft(signers[Buyer], KindMessage, Message{Body: "Hello"}))
	refused(t, errorOf(s.Append(Vendor, hello, now)), protocol.BadSignature, "not signed by")
	refused(t, errorOf(s.Append(Buyer, Draft{Kind: hello.Kind, Payload: hello.Payload}, now)), protocol.BadSignature, "not signed")
	refused(t, errorOf(s.Append(Buyer, Draft{KindOffer, hello.Payload, hello.Signature}, now)), protocol.Malformed, "unknown key")
	equal(t, s.Chain, before)
	refused(t, errorOf(s.add(Vendor, KindClose, Reason{}).Append(Buyer, hello, now)), protocol.Conflict, "closed")
}

func TestWhoMaySignTheFirstEvent(t *testing.T) {
	for _, opener := range []Actor{Vendor, Buyer} {
		draft := func(by *protocol.Signer) Draft { return must(NewDraft(by, KindOpen, opening(opener, ProposeOnly))) }
		unsigned := Draft{Kind: KindOpen, Payload: draft(stranger).Payload}
		for i, d := range []Draft{draft(signers[opener]), draft(signers[opener.Other()]), unsigned} {
			s := blankTalk("one")
			s.events = append(s.events, must(s.Append(opener, d, now)))
			equal(t, strings.Contains(fmt.Sprint(must(s.log().Verify()).Unproved), "did not sign event 1"), i > 0)
		}
		refused(t, errorOf(blankTalk("one").Append(opener, draft(stranger), now)), protocol.BadSignature, "not signed by")
	}
}

func TestACheckpointCatchesWhatTheChainCannot(t *testing.T) {
	s := haggled()
	for _, c := range []struct {
		forged *talk
		seq    int
		says   string
	}{
		{s.rechain("one", 1, 2, 3, 4), 5, "cut short"},
		{s.rechain("one", 1, 2, 4, 3, 5), 5, "reordered"},
		{s.rechain("one", 1, 2, 3, 3, 4, 5), 5, "reordered"},
		{s.rechain("two", 1, 2, 3, 4, 5), 0, "under the id two"},
	} {
		equal(t, strings.HasPrefix(must(c.forged.log().Verify()).Unproved[0], "with no checkpoint"), true)
		err := errorOf(c.forged.log().Verify(s.pins(Buyer)))
		faultIs(t, err, c.seq, "checkpoint")
		refused(t, err, protocol.Mismatch, c.says)
	}
	early := s.pins(Buyer)
	report := must(s.add(Vendor, KindClose, Reason{}).log().Verify(early, s.pins(Vendor)))
	equal(t, [2]int{report.Pinned[Vendor], report.Pinned[Buyer]}, [2]int{6, 5})
	equal(t, report.Unproved[0], "the buyer has not signed the order of events from 6 on")

	refused(t, errorOf(s.Checkpoint(stranger)), protocol.Malformed, "neither side")
	refused(t, errorOf(OpenCheckpoint(edit(string(early.Checkpoints[0]), `"seq":5`, `"seq":4`))), protocol.BadSignature, "altered")
	other := s.Chain
	other.Buyer = stranger.Key()
	faultIs(t, errorOf(s.log().Verify(Evidence{Checkpoints: []jsontext.Value{must(other.Checkpoint(stranger)).Bytes()}})), 0, "checkpoint")
}

func TestTwoHistoriesProveWhoCheated(t *testing.T) {
	s := haggled()
	fork := s.rechain("one", 1, 2, 4, 3, 5)
	blamed := func(evidence ...Evidence) Actor {
		if conflict, ok := errors.AsType[*Conflict](errorOf(s.log().Verify(evidence...))); ok {
			return conflict.Side
		}
		return ""
	}
	equal(t, blamed(s.pins(Vendor, Buyer), fork.pins(Vendor)), Vendor)
	equal(t, blamed(s.pins(Vendor, Buyer), s.rechain("one", 1, 2, 4).pins(Buyer)), Buyer)
	equal(t, blamed(s.pins(Buyer), fork.pins(Vendor)), "")
	equal(t, blamed(s.rechain("one", 1, 2).pins(Vendor), fork.pins(Vendor)), "") // the fork holds those two events too
	equal(t, blamed(s.pins(Vendor), s.rechain("two", 1, 2, 3, 4, 5).pins(Vendor)), "")
}

func (s *talk) deal(offer int, sides ...Actor) *Deal {
	d := must(s.Deal(&s.events[offer-1], now))
	for _, side := range sides {
		must(0, d.Sign(signers[side]))
	}
	return d
}

func TestADeal(t *testing.T) {
	s := haggled()
	half := must(OpenDeal(s.deal(5, Buyer).Bytes()))
	equal(t, [3]bool{half.SignedBy(Buyer), half.SignedBy(Vendor), half.Complete()}, [3]bool{true, false, false})
	refused(t, errorOf(s.log().Verify(Evidence{Deal: half.Bytes()})), protocol.BadSignature, "one side only")
	refused(t, half.Sign(stranger), protocol.Mismatch, "neither side")
	refused(t, errorOf(OpenDeal(s.deal(5).Bytes())), protocol.BadSignature, "not signed")
	refused(t, errorOf(s.Deal(&s.events[4], now.AddDate(1, 0, 0))), protocol.Expired, "2031")

	whole := s.deal(5, Vendor, Buyer)
	evidence := Evidence{Deal: whole.Bytes()}
	equal(t, whole.ID(), half.ID())
	equal(t, whole.StartTime(), now)
	equal(t, must(whole.Terms())[0].Pricing.Price, 100*protocol.Millisat)
	faultIs(t, errorOf(s.rechain("one", 1, 2, 4, 3, 5).log().Verify(evidence)), 5, "checkpoint")
	equal(t, must(s.add(Buyer, KindClose, Reason{}).log().Verify(evidence)).Deal.ID(), whole.ID())

	text := string(evidence.Deal)
	refused(t, errorOf(OpenDeal(edit(text, `"Firm"`, `"Soft"`))), protocol.Mismatch, "offer_hash")
	refused(t, errorOf(OpenDeal(edit(text, `"2030-`, `"2029-`))), protocol.BadSignature, "altered")
	refused(t, errorOf(OpenDeal(edit(text, whole.VendorSig, whole.BuyerSig))), protocol.BadSignature, "altered")
	refused(t, errorOf(OpenDeal(edit(text, `{`, `{"rebate":1,`))), protocol.Malformed, "rebate")
}

func TestADealMustFollowFromItsLog(t *testing.T) {
	offer, counter := jsontext.Value(fullOffer), edit(fullOffer, "Firm", "Final")
	for says, c := range map[string]struct {
		*talk
		offer int
	}{
		"not for the latest offer": {haggled().add(Vendor, KindOffer, counter), 5},
		"declined":                 {haggled().add(Buyer, KindDecline, Reason{}), 5},
		"closed":                   {haggled().add(Vendor, KindClose, Reason{}), 5},
		"does not let it accept":   {haggled().add(Buyer, KindCounter, counter), 6},
		"no authority":             {newTalk(NoAuthority, BindWithHumanApproval).add(Vendor, KindOffer, offer), 3},
	} {
		if err := errorOf(c.log().Verify(Evidence{Deal: c.deal(c.offer, Vendor, Buyer).Bytes()})); !strings.Contains(fmt.Sprint(err), says) {
			t.Errorf("got %v, want %q", err, says)
		}
	}
}

func TestOverreach(t *testing.T) {
	equal(t, len(Overreach(haggled().add(Buyer, KindEnvelope, opening(Buyer, ProposeOnly).Mandate).log())), 0)
	s := newTalk(NoAuthority, ProposeOnly).add(Vendor, KindOffer, jsontext.Value(fullOffer)).
		add(Vendor, KindEnvelope, opening(Vendor, ProposeOnly).Mandate).add(Vendor, KindOffer, jsontext.Value(fullOffer))
	equal(t, fmt.Sprint(Overreach(s.log())), "[event 3: the vendor made an offer, though its mandate gives it no authority to "+
		"event 4: the vendor raised its own authority from none to propose_only]")
}

// Whatever passes against a checkpoint says what the true log says.
func FuzzLog(f *testing.F) {
	s := haggled()
	pins := s.pins(Vendor)
	f.Add(must(json.Marshal(s.log())))
	f.Fuzz(func(t *testing.T, raw []byte) {
		log, err := ParseLog(raw)
		if err != nil || errorOf(log.Verify(pins)) != nil {
			return
		}
		equal(t, len(log.Events), len(s.events))
		for i, e := range log.Events {
			equal(t, string(must(protocol.Canonical(e.Payload))), string(s.events[i].Payload))
		}
	})
}

func FuzzEvidence(f *testing.F) {
	s := haggled()
	deal := s.deal(5, Vendor, Buyer)
	f.Add(deal.Bytes())
	f.Add([]byte(s.pins(Buyer).Checkpoints[0]))
	f.Fuzz(func(t *testing.T, raw []byte) {
		if d, err := OpenDeal(raw); err == nil {
			equal(t, d.ID(), deal.ID())
		}
		if c, err := OpenCheckpoint(raw); err == nil {
			equal(t, c.Matches(&s.Chain), true)
		}
	})
}
