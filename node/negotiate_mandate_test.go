package node_test

import (
	"bytes"
	"context"
	"testing"
	"time"

	"github.com/souk/souk/node"
	"github.com/souk/souk/node/access"
	"github.com/souk/souk/node/negotiate"
	"github.com/souk/souk/protocol"
	"github.com/souk/souk/protocol/anp"
)

func TestTheMandateBindsTheOperator(t *testing.T) {
	ctx, appended := t.Context(), fated(t, negotiate.Appended)
	vendor, buyer := pair(t)
	file := mandateFile(anp.BindWithHumanApproval, `"price_floor":5,"max_quantity":3,"confidential":["Café Noir"]`)
	check(t, vendor.Negotiations().SetMandate("", append([]byte("\uFEFF"), bytes.ReplaceAll(file, []byte("\n"), []byte("\r\n"))...)))
	open := func(authority anp.Authority) string {
		s, err := desk(buyer).Open(ctx, negotiate.Opening{With: vendor.Key(), Mandate: mandateFile(authority, "")})
		check(t, err)
		return s.ID
	}
	turnedDown(t, protocol.Forbidden, "no authority")(desk(buyer).Offer(ctx, open(anp.NoAuthority), offerAt(1)))

	id := open(anp.ProposeOnly)
	check(t, vendor.Negotiations().SetMandate("", mayBind)) // the session keeps its own
	turnedDown(t, protocol.Forbidden, "price in line 1")(desk(vendor).Offer(ctx, id, offerAt(4)))
	turnedDown(t, protocol.Forbidden, "confidential")(desk(vendor).Say(ctx, id, "CAFE\u0301\n noir", "hello"))
	turnedDown(t, protocol.Forbidden, "confidential")(desk(vendor).Offer(ctx, id, offerAt(5, "Calls", "for cafénoir")))
	turnedDown(t, protocol.Forbidden, "confidential")(desk(vendor).Close(ctx, id, "Café Noir pays more"))
	appended(desk(buyer).Offer(ctx, id, append([]byte("\uFEFF"), offerAt(4)...)))
	turnedDown(t, protocol.Forbidden, "price in line 1")(desk(vendor).Accept(ctx, id, 0))
	appended(desk(vendor).Counter(ctx, id, offerAt(5)))
	turnedDown(t, protocol.Forbidden, "does not let it accept")(desk(buyer).Accept(ctx, id, 0))
	for _, event := range awaitLevel(t, buyer, vendor, id, 4, negotiate.Ongoing).Log.Events {
		if bytes.Contains(event.Payload, []byte("private")) || bytes.Contains(event.Payload, []byte("Noir")) {
			t.Errorf("event %d gives away %s", event.Seq, event.Payload)
		}
	}
}

func negotiatorOf(t *testing.T, n *node.Node, name string, grants access.Grants) *negotiate.Negotiator {
	t.Helper()
	_, err := n.Agents().Add(name, &grants)
	check(t, err)
	agent, err := n.Agent(name)
	check(t, err)
	negotiator, err := agent.Negotiator()
	check(t, err)
	return negotiator
}

func TestAgentsNegotiateThroughTheApprovalQueue(t *testing.T) {
	ctx, appended, waits := t.Context(), fated(t, negotiate.Appended), fated(t, negotiate.Waiting)
	vendor, buyer := pair(t)
	check(t, vendor.Negotiations().SetMandate("", mayBind))
	check(t, buyer.Negotiations().SetMandate("", mandateFile(anp.BindWithHumanApproval, `"price_ceiling":7`)))
	shopper, seller := negotiatorOf(t, buyer, "shopper", access.Grants{}), negotiatorOf(t, vendor, "seller", access.Grants{Negotiations: true})

	turnedDown(t, protocol.Forbidden, "members and trusted")(seller.Open(ctx, negotiate.Opening{With: buyer.Key()}))
	turnedDown(t, protocol.Forbidden, "may not negotiate")(seller.Open(ctx, negotiate.Opening{URL: "http://127.0.0.1:1", Sandbox: true}))
	turnedDown(t, protocol.Forbidden, "of its own")(shopper.Open(ctx, negotiate.Opening{With: vendor.Key(), Mandate: mayBind}))
	s, err := shopper.Open(ctx, negotiate.Opening{With: vendor.Key()})
	check(t, err)
	turnedDown(t, protocol.NotFound, "no negotiation")(negotiatorOf(t, buyer, "other", access.Grants{Negotiations: true}).Log(ctx, s.ID))
	turnedDown(t, protocol.NotFound, "no negotiation")(negotiatorOf(t, vendor, "other", access.Grants{}).Say(ctx, s.ID, "", "hi"))

	appended(shopper.Say(ctx, s.ID, "", "hello"))
	turnedDown(t, protocol.Forbidden, "outside the mandate")(shopper.Offer(ctx, s.ID, offerAt(8)))
	_, err = buyer.Approvals().Deny(ctx, waits(shopper.Offer(ctx, s.ID, offerAt(1))).Approval)
	check(t, err)
	waits(shopper.Offer(ctx, s.ID, offerAt(2)))
	awaitLevel(t, buyer, vendor, s.ID, 3, negotiate.Ongoing)
	news := make(chan negotiate.Session)
	go func() {
		now, _ := seller.Wait(ctx, s.ID, 3)
		news <- now
	}()
	approveThe(t, buyer, negotiate.ApproveOffer)
	if now := <-news; now.Offer != 4 || now.OfferBy != anp.Buyer {
		t.Fatalf("the news is %+v", now)
	}

	// What is approved is what was asked: not an answer to a later offer, nor a removed agent's word.
	stale := waits(seller.Counter(ctx, s.ID, offerAt(6))).Approval
	waits(seller.Accept(ctx, s.ID, 0))
	appended(desk(buyer).Offer(ctx, s.ID, offerAt(3)))
	approvalsAre(t, vendor, negotiate.ApproveOffer)
	turnedDown(t, protocol.Conflict, "superseded")(vendor.Approvals().Approve(ctx, stale))
	orphan := waits(negotiatorOf(t, vendor, "gone", access.Grants{Negotiations: true}).Counter(ctx, s.ID, offerAt(1))).Approval
	check(t, vendor.Agents().Remove("gone"))
	turnedDown(t, protocol.Forbidden, "removed")(vendor.Approvals().Approve(ctx, orphan))

	waits(seller.Counter(ctx, s.ID, offerAt(6)))
	approveThe(t, vendor, negotiate.ApproveOffer)
	waits(shopper.Accept(ctx, s.ID, 0))
	approvalsAre(t, vendor)
	approveThe(t, buyer, negotiate.ApproveAcceptance)
	waits(seller.Accept(ctx, s.ID, 0))
	approveThe(t, vendor, negotiate.ApproveDeal)
	awaitLevel(t, buyer, vendor, s.ID, 6, negotiate.Agreed)
	approvalsAre(t, buyer)

	over, cancel := context.WithCancel(ctx)
	cancel()
	if now, err := shopper.Wait(over, s.ID, 6); err != context.Canceled || now.Deal == "" {
		t.Errorf("a wait with no news gave %+v, %v", now, err)
	}
}

func TestAnExpiredOfferIsShownSoAndNoAgentSendsOne(t *testing.T) {
	ctx, appended := t.Context(), fated(t, negotiate.Appended)
	vendor, buyer := pair(t)
	id := openTalks(t, buyer, vendor, anp.Buyer)
	for when, expired := range map[string]bool{"2001-01-01T00:00:00Z": true, "0001-01-01T00:00:00Z": true, "9999-12-31T23:59:59Z": false} {
		if s := appended(desk(buyer).Offer(ctx, id, offerAt(1, "2999-01-01T00:00:00Z", when))).Session; s.Expired != expired {
			t.Errorf("an offer until %s gives %+v", when, s)
		}
	}
	seller := negotiatorOf(t, vendor, "seller", access.Grants{Negotiations: true})
	turnedDown(t, protocol.Expired, "expired")(seller.Offer(ctx, id, offerAt(1, "2999", "2001")))

	// One that expires while it waits for the operator.
	soon := time.Now().Add(time.Second)
	asked := fated(t, negotiate.Waiting)(seller.Offer(ctx, id, offerAt(1, "2999-01-01T00:00:00Z", anp.FormatTime(soon))))
	awaitThat(t, "the offer expires", func() bool { return time.Now().After(soon) })
	turnedDown(t, protocol.Expired, "expired")(vendor.Approvals().Approve(ctx, asked.Approval))
}

func TestOneAgentCannotUseUpTheNodesNegotiations(t *testing.T) {
	vendor, buyer := pair(t)
	openTalks(t, buyer, vendor, anp.Buyer)
	eager, opening := negotiatorOf(t, buyer, "eager", access.Grants{}), negotiate.Opening{With: vendor.Key()}
	for range 32 {
		_, err := eager.Open(t.Context(), opening)
		check(t, err)
	}
	turnedDown(t, protocol.Limit, "one agent")(eager.Open(t.Context(), opening))
	_, err := negotiatorOf(t, buyer, "other", access.Grants{}).Open(t.Context(), opening)
	check(t, err)
}
