package paytest

import (
	"context"
	"errors"
	"net/netip"
	"strconv"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/souk/souk/node/pay"
	"github.com/souk/souk/protocol"
	"github.com/souk/souk/protocol/ahp"
	"github.com/souk/souk/store"
)

var changeProof = strings.Repeat("c", 1000)

// A feeless rail takes any proof for 2 sat, and gives change.
type feeless struct {
	hollow
	store  *store.Store
	unsure bool // it takes the money, and fails to say so
}

func (*feeless) ChangeFor(string) (ahp.Offer, error) { return ahp.Offer{Rail: "hollow"}, nil }

func (r *feeless) move(from, to pay.Account, amount protocol.Amount) error {
	return r.store.Update(func(tx *store.Tx) error { return pay.Move(tx, pay.Entry{From: from, To: to, Amount: amount}) })
}

func (r *feeless) Collect(_ context.Context, _ string, _ pay.Bill, from pay.Account) (protocol.Amount, error) {
	err := r.move(from, "purse", 2*sat)
	if r.unsure {
		return 0, errors.Join(context.Canceled, err)
	}
	return 2 * sat, err
}

func (r *feeless) Pay(_ context.Context, p pay.Payment) (pay.Paid, error) {
	return pay.Paid{Proof: changeProof, Amount: p.Most}, r.move("purse", p.To, p.Most)
}

// A till is a wallet that gives every payment back.
type till struct {
	*purse
	rail   *feeless
	proofs int
}

func openTill(t *testing.T) *till {
	rail := new(feeless)
	p := openPurse(t, nil, rail)
	rail.store = p.store
	return &till{purse: p, rail: rail}
}

// refunds returns how many payments a bearer gets back before it is refused, up to most.
func (p *till) refunds(b pay.Bearer, most int) (int, *protocol.Problem) {
	p.t.Helper()
	for n := range most {
		p.proofs++
		ticket, _ := p.Ticket(p.t.Context(), p.rail, strconv.Itoa(p.proofs))
		refusal := ticket.Collect(p.t.Context(), pay.Bill{Amount: sat}, b)
		change, err := ticket.End(p.t.Context())
		p.Recover(p.t.Context())
		synctest.Wait()
		if totals, _ := p.Totals(); len(totals) > 0 || refusal == nil && change.Amount != 2*sat {
			p.t.Fatalf("got %v back (%v), and the accounts are %v", change.Amount, err, totals)
		} else if problem := protocol.ProblemOf(refusal); problem != nil && problem.Limit == "refunds" {
			return n, problem
		}
	}
	return most, nil
}

func (p *till) want(who string, b pay.Bearer, most, want int) *protocol.Problem {
	p.t.Helper()
	got, refusal := p.refunds(b, most)
	if got != want {
		p.t.Fatalf("%s had %d refunds, want %d: %v", who, got, want, refusal)
	}
	return refusal
}

func newcomer(known bool) pay.Bearer {
	return pay.Bearer{Key: protocol.GenerateSigner().Key(), Known: known, Address: netip.MustParseAddr("192.0.2.1")}
}

func TestNobodyUsesUpTheRefundsOfOthers(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p, first := openTill(t), newcomer(false)
		refusal := p.want("a stranger", first, 2000, 100)
		first.Address = first.Address.Next()
		p.want("its key from another address", first, 1, 0)
		p.want("an address with no key", pay.Bearer{Address: first.Address}, 2000, 100)
		p.want("another address", pay.Bearer{Address: first.Address.Next()}, 2000, 100)
		for range 7 {
			p.want("another stranger", newcomer(false), 2000, 100)
		}
		p.want("a stranger, once all strangers have had theirs", newcomer(false), 1, 0)
		p.want("a member", newcomer(true), 2000, 1000)
		p.want("another member", newcomer(true), 1, 1)
		time.Sleep(time.Duration(refusal.RetryAfter) * time.Second)
		p.want("the first stranger, having waited as told", first, 2, 1)
	})
}

func TestARefundCountsThoughItsCallerHungUp(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := openTill(t)
		p.rail.unsure = true
		p.want("a stranger", newcomer(false), 200, 100)
	})
}

func TestChangeIsKeptOnceAndWithoutItsBearer(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := openTill(t)
		p.want("a caller", pay.Bearer{Address: netip.MustParseAddr("192.0.2.1")}, 1, 1)
		var kept string
		for item := range p.store.Scan(store.Range{Prefix: "/pay/"}) {
			kept += string(item.Value)
		}
		if strings.Count(kept, changeProof) != 1 || strings.Contains(kept, "192.0.2.1") {
			t.Fatalf("the store has %s", kept)
		}
		time.Sleep(48 * time.Hour)
		ticket, _ := p.Ticket(t.Context(), p.rail, "1")
		refusal := ticket.Collect(t.Context(), pay.Bill{Amount: sat}, newcomer(false))
		if change, err := ticket.End(t.Context()); !errors.Is(refusal, protocol.Conflict) || change.Proof != changeProof || err != nil {
			t.Fatalf("the same proof again gets %v, and %+v, %v", refusal, change, err)
		}
	})
}
