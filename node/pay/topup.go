package pay

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/souk/souk/protocol"
	"github.com/souk/souk/protocol/ahp"
	"github.com/souk/souk/store"
)

const (
	usualPerProvider = 5000 * protocol.Sat
	usualPerStranger = 200 * protocol.Sat

	// Mints allow few swaps a minute, so a top-up is for this many calls, or for this many
	// times what the provider has charged so far.
	callsAhead, growth = 32, 4
)

// TopUp sees to it that the balance at a provider pays for a call's claim, which the
// provider has refused for want of it.
func (w *Wallet) TopUp(ctx context.Context, provider protocol.Key, call Claim) error {
	return w.withProvider(ctx, provider, func() error {
		s, reply, err := w.statement(ctx, provider)
		if err != nil {
			return err
		}
		// The provider's word counts only so far: it could claim any debt.
		book := s.Ours.AsConsumer
		short := min(call.Amount-protocol.Amount(reply.Free)-reply.Credit, call.Amount+protocol.Amount(max(0, -book.Balance)))
		if short <= 0 {
			return nil // another call has topped it up, or ended
		}
		short = roundUp(short)
		rail, funds, lack := w.railFor(ctx, reply.Offers, short)
		if lack != nil {
			if lack.Hint != "" {
				lack.Hint += "; or "
			}
			return lack.WithHint("%shave %s run `souk credit` for this node", lack.Hint, provider.Short())
		}
		denied, err := w.lostTo(w.store, provider)
		if err != nil {
			return err
		}
		t := &transfer{Provider: provider, Scopes: call.Scopes, Payment: Payment{ID: rand.Text(), Why: TopUp}}
		if t.Amount, t.Most, err = w.size(call, book, denied, short, funds); err != nil {
			return err
		}
		reply, err = w.send(ctx, provider, &Message{Op: opOffer, Offer: ahp.Offer{Rail: rail.Name()}, Amount: t.Amount})
		if err != nil {
			return err
		} else if len(reply.Offers) != 1 || reply.Offers[0].Rail != rail.Name() {
			return protocol.Malformed.Errorf("%s made no offer for %s", provider.Short(), rail.Name())
		}
		t.Offer, t.To = reply.Offers[0], Account("transit/"+t.ID)
		err = w.store.Update(func(tx *store.Tx) error {
			return cmp.Or(w.reserve(tx, paidOut, Claim{t.Most, t.Scopes}), tx.Save(t.key(), t))
		})
		if err != nil {
			return err
		}
		if err = w.deposit(ctx, rail, t); err == nil {
			return nil
		}
		arrived, lost, unfinished := w.endTopUp(ctx, rail, t)
		if arrived {
			return nil
		} else if lost { // the first failure may be one that has callers try again, and so lose more
			err = protocol.Conflict.Errorf("its %v sat are lost: they are spent, and the provider says that it has not got them", t.Amount)
		}
		return errTopUp(provider, err, unfinished != nil)
	})
}

// errTopUp words a top-up's failure as that of its call, whose outcome is known even if the money's is not.
func errTopUp(provider protocol.Key, cause error, unfinished bool) error {
	state := "failed"
	if unfinished {
		state = "is not finished"
	}
	problem := protocol.ProblemOf(fmt.Errorf("the call was not run, since a top-up with %s %s: %w", provider.Short(), state, cause))
	if problem.Kind() == protocol.OutcomeUnknown {
		problem = protocol.Unavailable.Errorf("%s", problem.Detail)
	}
	if unfinished {
		problem.Hint = inTransitHint
	}
	return problem
}

// roundUp is to whole sat, which every rail can carry.
func roundUp(a protocol.Amount) protocol.Amount {
	return (a + protocol.Sat - 1) / protocol.Sat * protocol.Sat
}

// railFor returns the first rail that has at least amount for one of the offers. If none has,
// the problem's hint is what the operator can do about that, if anything.
func (w *Wallet) railFor(ctx context.Context, offers []ahp.Offer, amount protocol.Amount) (_ Rail, funds protocol.Amount, _ *protocol.Problem) {
	var lacks []string
	var hint string
	for _, rail := range w.rails {
		i := slices.IndexFunc(offers, func(o ahp.Offer) bool { return o.Rail == rail.Name() })
		if i < 0 {
			continue
		}
		funds, err := rail.Funds(ctx, offers[i])
		if err != nil {
			lacks = append(lacks, rail.Name()+": "+err.Error())
			hint = cmp.Or(hint, protocol.ProblemOf(err).Hint)
		} else if funds >= amount {
			return rail, funds, nil
		} else {
			lacks = append(lacks, rail.Name()+": there are "+funds.String()+" sat")
			hint = "the operator can put money in the wallet, as with `souk wallet fund`"
		}
	}
	why := cmp.Or(strings.Join(lacks, "; "), "the payee takes no payment that this node can make")
	return nil, 0, protocol.PaymentRequired.Errorf("%v sat cannot be paid (%s)", amount, why).WithHint("%s", hint)
}

// size returns how much to top up by, and the most that this may cost. Beyond what is
// short it takes no more than half of what the budgets or the funds have left.
func (w *Wallet) size(call Claim, book Book, denied, short, funds protocol.Amount) (amount, most protocol.Amount, _ error) {
	ahead := protocol.Amount(book.Balance) + denied
	room, perProvider := bound{left: protocol.MaxAmount}, bound{}
	for _, scope := range call.Scopes {
		budget, err := w.Budget(scope)
		if err != nil {
			return 0, 0, err
		}
		if b := budget.tightest(scope, budget.PaidOut); b.left < room.left {
			room = b
		}
		limit := max(roundUp(call.Amount)+protocol.Sat, map[Scope]protocol.Amount{Node: usualPerProvider, Strangers: usualPerStranger}[scope])
		if budget.PerProvider != nil {
			limit = *budget.PerProvider
		} else if scope != Node && scope != Strangers {
			continue
		}
		if perProvider.flag == "" || limit < perProvider.limit {
			perProvider = bound{scope: scope, flag: "per-provider", limit: limit, left: max(0, limit-ahead)}
		}
	}
	const what = "topping up for the call"
	if short > room.left {
		return 0, 0, room.refusal(what, short, w.wait(w.store, paidOut, Claim{short, call.Scopes}))
	} else if short > perProvider.left && denied > 0 {
		refusal := protocol.ProblemOf(perProvider.refusal(what, short, 0))
		return 0, 0, refusal.WithHint("this provider has lately denied getting %v sat, which count against that; if it is still trusted, %s", denied, refusal.Hint)
	} else if short > perProvider.left {
		return 0, 0, perProvider.refusal(what, short, 0)
	}
	wish := max(callsAhead*min(call.Amount, perProvider.left/callsAhead+1), growth*protocol.Amount(book.Charged))
	amount = short + max(0, min(wish-short, perProvider.left-short, (room.left-short)/2, (funds-short)/2))/protocol.Sat*protocol.Sat
	return amount, min(amount+FeeAllowance(amount), room.left), nil
}

// deposit pays a top-up, if it has not been paid, and hands the provider the proof.
func (w *Wallet) deposit(ctx context.Context, rail Rail, t *transfer) error {
	paid, err := rail.Pay(ctx, t.Payment)
	if err != nil {
		return err
	}
	reply, err := w.send(ctx, t.Provider, &Message{Op: opDeposit, Offer: ahp.Offer{Rail: rail.Name()}, Proof: paid.Proof})
	if err != nil {
		return err
	}
	return w.closeTopUp(rail, t, max(paid.Amount, reply.Amount))
}

// endTopUp ends a top-up that went wrong. Its money comes back, unless the provider has it.
func (w *Wallet) endTopUp(ctx context.Context, rail Rail, t *transfer) (arrived, lost bool, _ error) {
	taken, err := rail.Reclaim(ctx, t.ID)
	if err != nil {
		return false, false, err
	} else if !taken {
		return false, false, w.closeTopUp(rail, t, 0)
	}
	if err = w.deposit(ctx, rail, t); errors.Is(err, protocol.Conflict) { // it is spent, and the provider says not with it
		w.log.Warn("a top-up is lost", "provider", t.Provider, "amount", t.Amount, "cause", err)
		return false, true, w.closeTopUp(rail, t, 0)
	}
	return err == nil, false, err
}

// closeTopUp puts what arrived on the balance. The rest of what left was fees, unless somebody else has it.
func (w *Wallet) closeTopUp(rail Rail, t *transfer, arrived protocol.Amount) error {
	return w.store.Update(func(tx *store.Tx) error {
		left, err := Total(tx, t.To)
		arrived = min(arrived, left)
		lost, failure := gone(tx, rail, t.ID, 0)
		if arrived > 0 { // what has gone is with the provider
			lost = 0
		} else if left >= t.Amount {
			lost = left
		}
		lost = min(lost, left-arrived)
		tx.Delete(t.key())
		return errors.Join(err, failure, w.noteLost(tx, t.Provider, lost),
			Move(tx, Entry{From: t.To, To: At(t.Provider), Amount: arrived, Why: TopUp, Ref: t.ID}),
			Move(tx, Entry{From: t.To, To: Lost, Amount: lost, Why: TopUp, Ref: t.ID}),
			Move(tx, Entry{From: t.To, To: Fees, Amount: max(0, left-arrived-lost), Why: Fee, Ref: t.ID}),
			w.count(tx, paidOut, Claim{t.Most, t.Scopes}, left),
			rail.Forget(tx, t.ID),
		)
	})
}
