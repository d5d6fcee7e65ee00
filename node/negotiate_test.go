package node_test

import (
	"errors"
	"fmt"
	"reflect"
	"strings"
	"sync"
	"testing"

	"github.com/souk/souk/node"
	"github.com/souk/souk/node/access"
	"github.com/souk/souk/node/negotiate"
	"github.com/souk/souk/protocol"
	"github.com/souk/souk/protocol/anp"
)

func mandateFile(authority anp.Authority, private string) []byte {
	return fmt.Appendf(nil, `{"party":"Acme","agent":{"name":"Acme's agent","declared_ai":true},"may_discuss":["price"],
		"may_disclose":[],"offer_authority":%q,"private":{%s}}`, authority, private)
}

var mayBind = mandateFile(anp.BindWithHumanApproval, "")

// offerAt offers three calls of the tool "paid", with some texts replaced.
func offerAt(price int, oldNew ...string) []byte {
	return []byte(strings.NewReplacer(oldNew...).Replace(fmt.Sprintf(`{"currency":"SAT","term_months":12,"expires_at":"2999-01-01T00:00:00Z",
		"line_items":[{"sku":"paid","description":"Calls","quantity":3,"unit":"call","unit_price":%d,"currency":"SAT"}]}`, price)))
}

func desk(n *node.Node) *negotiate.Negotiator { return n.Negotiations().As(nil) }

func openTalks(t *testing.T, opener, host *node.Node, as anp.Actor) string {
	t.Helper()
	check(t, opener.Negotiations().SetMandate("", mayBind))
	check(t, host.Negotiations().SetMandate("", mayBind))
	s, err := desk(opener).Open(t.Context(), negotiate.Opening{With: host.Key(), As: as})
	check(t, err)
	return s.ID
}

// fated returns a check of an act's results.
func fated(t *testing.T, want negotiate.Fate) func(*negotiate.Outcome, error) *negotiate.Outcome {
	return func(out *negotiate.Outcome, err error) *negotiate.Outcome {
		t.Helper()
		if err != nil || out.Fate != want {
			t.Fatalf("want %s, got %+v, %v", want, out, err)
		}
		return out
	}
}

// turnedDown is fated for an act that must fail.
func turnedDown(t *testing.T, kind protocol.Kind, words string) func(any, error) {
	return func(_ any, err error) {
		t.Helper()
		if !errors.Is(err, kind) || !strings.Contains(err.Error(), words) {
			t.Fatalf("want %s saying %q, got %+v", kind, words, protocol.ProblemOf(err))
		}
	}
}

// awaitLevel waits until both have the same log of so many events, which both have signed.
func awaitLevel(t *testing.T, a, b *node.Node, id string, events int, status negotiate.Status) *negotiate.Record {
	t.Helper()
	var records []*negotiate.Record
	for _, n := range []*node.Node{a, b} {
		awaitThat(t, fmt.Sprintf("the session is %s at %d events", status, events), func() bool {
			s, err := desk(n).Get(id)
			return err == nil && s.Events == events && s.Unsent == 0 && s.Status == status
		})
	}
	for _, n := range []*node.Node{a, b} {
		r, err := desk(n).Log(t.Context(), id)
		check(t, err)
		report, err := r.Log.Verify(r.Evidence())
		check(t, err)
		if report.Pinned[anp.Buyer] != events || report.Pinned[anp.Vendor] != events || (report.Deal != nil) != (status == negotiate.Agreed) {
			t.Fatalf("the evidence shows %+v", report)
		}
		records = append(records, r)
	}
	if !reflect.DeepEqual(records[0].Log, records[1].Log) || string(records[0].Deal) != string(records[1].Deal) {
		t.Fatalf("the two sides differ: %+v and %+v", records[0], records[1])
	}
	return records[0]
}

func approvalsAre(t *testing.T, n *node.Node, kinds ...string) []access.Approval {
	t.Helper()
	waiting, err := n.Approvals().List()
	check(t, err)
	var got []string
	for _, a := range waiting {
		got = append(got, a.Kind)
	}
	if !reflect.DeepEqual(got, kinds) {
		t.Fatalf("want the approvals %v, got %+v", kinds, waiting)
	}
	return waiting
}

func approveThe(t *testing.T, n *node.Node, kind string) {
	t.Helper()
	_, err := n.Approvals().Approve(t.Context(), approvalsAre(t, n, kind)[0].ID)
	check(t, err)
}

func TestANegotiatedDealSetsTheCallsPrice(t *testing.T) {
	for _, opens := range []anp.Actor{anp.Buyer, anp.Vendor} {
		t.Run(opens.Word()+" opens", func(t *testing.T) {
			ctx, appended := t.Context(), fated(t, negotiate.Appended)
			vendor, buyer := onCredit(t, 100*sat, 100*sat)
			share(t, vendor, costs(10*sat), echo)
			opener, host := buyer, vendor
			if opens == anp.Vendor {
				opener, host = vendor, buyer
			}
			id := openTalks(t, opener, host, opens)
			appended(desk(vendor).Offer(ctx, id, offerAt(8)))
			if out := appended(desk(buyer).Counter(ctx, id[:8], offerAt(4))); out.Seq != 4 {
				t.Errorf("the counter is event %d", out.Seq)
			}
			turnedDown(t, protocol.Conflict, "own")(desk(buyer).Accept(ctx, id, 0))
			appended(desk(vendor).Accept(ctx, id, 0))
			asked := approvalsAre(t, buyer, negotiate.ApproveDeal)
			appended(desk(vendor).Accept(ctx, id, 0))
			if again := approvalsAre(t, buyer, negotiate.ApproveDeal); again[0].ID != asked[0].ID {
				t.Error("accepting twice asked twice")
			}
			if deals, _ := vendor.Deals().List(); len(deals) != 0 {
				t.Fatal("one signature made a deal")
			}
			approveThe(t, buyer, negotiate.ApproveDeal)
			appended(desk(buyer).Accept(ctx, id, 0))
			turnedDown(t, protocol.Conflict, "has its deal")(desk(vendor).Offer(ctx, id, offerAt(9)))
			appended(desk(buyer).Close(ctx, id, "thanks"))
			turnedDown(t, protocol.Conflict, "closed")(desk(vendor).Say(ctx, id, "", "wait"))
			agreed := awaitLevel(t, buyer, vendor, id, 5, negotiate.Agreed).Session.Deal

			check(t, buyer.Negotiations().Forget(ctx, id))
			turnedDown(t, protocol.NotFound, "no negotiation")(desk(buyer).Get(id))
			if receipt := call(t, buyer, node.Request{Tool: "paid"}).Receipt; receipt.Deal != agreed {
				t.Errorf("the receipt names the deal %q", receipt.Deal)
			}
			awaitCharged(t, vendor, buyer, 4*sat)
		})
	}
}

func TestEventsSentAtOnceMakeOneLog(t *testing.T) {
	host, opener := pair(t)
	id := openTalks(t, opener, host, "")
	var sending sync.WaitGroup
	var places sync.Map
	for i := range 24 {
		sending.Go(func() {
			out, err := desk([]*node.Node{host, opener}[i%2]).Say(t.Context(), id, "", fmt.Sprint(i))
			if err != nil || out.Fate != negotiate.Appended {
				t.Errorf("message %d: %+v, %v", i, out, err)
				return
			}
			places.Store(out.Seq, fmt.Sprintf(`{"body":"%d"}`, i))
		})
	}
	sending.Wait()
	for _, event := range awaitLevel(t, host, opener, id, 26, negotiate.Ongoing).Log.Events[2:] {
		if sent, _ := places.Load(event.Seq); sent != string(event.Payload) {
			t.Errorf("event %d is %s, and its sender was told %v", event.Seq, event.Payload, sent)
		}
	}
}

func TestOnlyAnOfferThatStandsIsAccepted(t *testing.T) {
	ctx, appended := t.Context(), fated(t, negotiate.Appended)
	vendor, buyer := pair(t)
	id := openTalks(t, buyer, vendor, "")
	turnedDown(t, protocol.Conflict, "no offer")(desk(buyer).Accept(ctx, id, 0))
	turnedDown(t, protocol.Conflict, "no offer")(desk(buyer).Counter(ctx, id, offerAt(1)))
	appended(desk(vendor).Offer(ctx, id, offerAt(8, "2999", "2001")))
	turnedDown(t, protocol.Expired, "expired")(desk(buyer).Accept(ctx, id, 0))
	appended(desk(vendor).Offer(ctx, id, offerAt(8, `"term_months"`, `"total_annual":5,"term_months"`)))
	turnedDown(t, protocol.Mismatch, "total")(desk(buyer).Accept(ctx, id, 0))
	appended(desk(vendor).Offer(ctx, id, offerAt(7)))
	turnedDown(t, protocol.Conflict, "superseded")(desk(buyer).Accept(ctx, id, 4))

	appended(desk(buyer).Accept(ctx, id, 5))
	appended(desk(buyer).Counter(ctx, id, offerAt(6)))
	approvalsAre(t, vendor)
	appended(desk(vendor).Accept(ctx, id, 0))
	_, err := buyer.Approvals().Deny(ctx, approvalsAre(t, buyer, negotiate.ApproveDeal)[0].ID)
	check(t, err)
	turnedDown(t, protocol.Conflict, "declined")(desk(vendor).Accept(ctx, id, 0))
	if _, err := desk(buyer).Say(ctx, id, "", strings.Repeat("é", anp.MaxBody+1)); err == nil {
		t.Error("an overlong message went")
	}
	awaitLevel(t, buyer, vendor, id, 7, negotiate.Ongoing)
}

func TestAPlainAcceptNeverSignsAnOfferThatReplacedTheOneShown(t *testing.T) {
	ctx, appended := t.Context(), fated(t, negotiate.Appended)
	vendor, buyer := pair(t)
	read := func(id string) {
		_, err := desk(buyer).Log(ctx, id)
		check(t, err)
	}
	for _, c := range []struct {
		name    string
		between func(id string) // what the buyer does between the vendor's two offers
		signs   bool
	}{
		{"nothing was shown", func(string) {}, true},
		{"the first was read", read, false},
		{"it was read and accepted", func(id string) { read(id); appended(desk(buyer).Accept(ctx, id, 0)) }, false},
		{"it was read and countered", func(id string) { read(id); appended(desk(buyer).Counter(ctx, id, offerAt(1))); read(id) }, true},
		{"it was read and declined", func(id string) { read(id); appended(desk(buyer).Decline(ctx, id, "")) }, true},
	} {
		t.Log(c.name)
		id := openTalks(t, buyer, vendor, "")
		appended(desk(vendor).Offer(ctx, id, offerAt(2)))
		c.between(id)
		appended(desk(vendor).Offer(ctx, id, offerAt(90)))
		if !c.signs {
			for range 2 {
				turnedDown(t, protocol.Conflict, "were shown")(desk(buyer).Accept(ctx, id, 0))
			}
			read(id)
		}
		appended(desk(buyer).Accept(ctx, id, 0))
	}
}

func TestWhoMayOpenANegotiation(t *testing.T) {
	host, opener := pair(t)
	open := func() (*negotiate.Session, error) {
		return desk(opener).Open(t.Context(), negotiate.Opening{With: host.Key()})
	}
	turnedDown(t, protocol.Forbidden, "the node has no mandate")(open())
	check(t, opener.Negotiations().SetMandate("", mayBind))
	check(t, host.Negotiations().SetMandate(anp.Buyer, mayBind))
	turnedDown(t, protocol.Forbidden, "no mandate to negotiate as vendor")(open())
	check(t, host.Negotiations().SetMandate(anp.Vendor, mayBind))
	var last *negotiate.Session
	for range 64 {
		s, err := open()
		check(t, err)
		last = s
	}
	turnedDown(t, protocol.Limit, "one key")(open())
	turnedDown(t, protocol.Conflict, "is open")(nil, host.Negotiations().Forget(t.Context(), last.ID))
	fated(t, negotiate.Appended)(desk(host).Close(t.Context(), last.ID, ""))
	_, err := open()
	check(t, err)

	check(t, host.Reputation().Block(opener.Key()))
	turnedDown(t, protocol.Forbidden, "does not negotiate")(open())
}

func TestANegotiationWhoseDealHasArrivedIsForgottenThoughTheOtherSideIsGone(t *testing.T) {
	ctx, appended := t.Context(), fated(t, negotiate.Appended)
	vendor, buyer := pair(t)
	agreed, halfSigned := openTalks(t, buyer, vendor, anp.Buyer), openTalks(t, buyer, vendor, anp.Buyer)
	for _, id := range []string{agreed, halfSigned} {
		appended(desk(vendor).Offer(ctx, id, offerAt(1)))
		appended(desk(buyer).Accept(ctx, id, 0))
	}
	appended(desk(vendor).Accept(ctx, agreed, 0))
	check(t, vendor.Close())
	for _, id := range []string{agreed, halfSigned} {
		fated(t, negotiate.Queued)(desk(buyer).Close(ctx, id, ""))
	}
	check(t, buyer.Negotiations().Forget(ctx, halfSigned)) // the close has taken its signature back
	check(t, buyer.Negotiations().Forget(ctx, agreed))
}
