package nettest

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/souk/souk/internal/api"
	"github.com/souk/souk/internal/front/control"
	"github.com/souk/souk/node/negotiate"
	"github.com/souk/souk/node/task"
	"github.com/souk/souk/node/work"
	"github.com/souk/souk/protocol"
	"github.com/souk/souk/protocol/ahp"
	"github.com/souk/souk/protocol/anp"
	"github.com/souk/souk/store"
)

// jobsPerNode bounds the work under way, which piles up behind a fault or on a slow machine.
const jobsPerNode = 16

// A job is one piece of work that a node does with another.
type job func(ctx context.Context, r *rand.Rand, from, to *trader)

// work starts jobs at the soak's rate while stormy lasts. They may go on while working does.
func (s *soak) work(stormy, working context.Context, jobs *sync.WaitGroup) {
	deck := slices.Concat(
		slices.Repeat([]job{s.plainCall}, 16), slices.Repeat([]job{s.onceOnlyCall}, 12),
		slices.Repeat([]job{s.task}, 6), slices.Repeat([]job{s.rate}, 5), []job{s.negotiate},
	)
	r, room := dice(0), make(chan struct{}, jobsPerNode*len(s.traders))
	for turn := 0; work.Pause(stormy, time.Second/time.Duration(*soakRate)); turn++ {
		if turn%len(deck) == 0 {
			r.Shuffle(len(deck), func(i, j int) { deck[i], deck[j] = deck[j], deck[i] })
		}
		next, own, from := deck[turn%len(deck)], dice(r.Uint64()), pick(r, s.traders...)
		select {
		case room <- struct{}{}:
			jobs.Go(func() {
				next(working, own, from, s.other(own, from))
				<-room
			})
		case <-stormy.Done():
		}
	}
}

// An errand is a call that has a name of its own, which its tool notes and answers with.
type errand struct {
	from, to   *trader // to is nil for a bare name
	tool, name string
	id         string
	pause      string        // seconds that the tool takes
	size       int           // of the padding in its result
	patience   time.Duration // after which the caller hangs up
	made       time.Time
	failed     bool
}

func newErrand(r *rand.Rand, from, to *trader, tool string) *errand {
	e := &errand{
		from: from, to: to, tool: tool, name: fmt.Sprint("call", serial.Add(1)), made: time.Now(),
		pause: pick(r, "0", "0", "0", "0.2", "1"), patience: pick(r, upTo(r, 300*time.Millisecond), 5*time.Second, 20*time.Second, patience),
	}
	if r.IntN(20) == 0 {
		e.size = r.IntN(200_000)
	}
	return e
}

// quickErrand is for when nothing is wrong.
func quickErrand(from, to *trader, tool string) *errand {
	return &errand{from: from, to: to, tool: tool, name: fmt.Sprint("call", serial.Add(1)), made: time.Now(), pause: "0", patience: patience}
}

// anyErrand is for any of the tools.
func anyErrand(r *rand.Rand, from, to *trader) *errand {
	if !from.hasRare() && r.IntN(4) == 0 {
		return newErrand(r, from, nil, rare)
	}
	return newErrand(r, from, to, pick(r, free, freeSafe, paid, metered, dealt))
}

func (e *errand) request() api.CallRequest {
	request := api.CallRequest{Tool: e.tool, ID: e.id, HasBody: true, Data: fmt.Appendln(nil, e.name, e.pause, e.size)}
	if e.to != nil {
		request.Tool += "@" + e.to.key
	}
	return request
}

func (e *errand) String() string {
	to := "anyone"
	if e.to != nil {
		to = e.to.name
	}
	return fmt.Sprintf("%s of %s from %s to %s (id %q)", e.name, e.tool, e.from.name, to, e.id)
}

// An answer is a call that was reported complete.
type answer struct {
	*errand
	receipt *ahp.Receipt
	at      time.Time
}

// call sends an errand once.
func (s *soak) call(ctx context.Context, e *errand) (*ahp.Receipt, error) {
	ctx, cancel := context.WithTimeout(ctx, e.patience)
	defer cancel()
	var result bytes.Buffer
	called, err := control.Stream(ctx, e.from.dir, api.Call, e.request(), nil, &result)
	if err != nil {
		if e.failed = true; errors.Is(err, protocol.Cancelled) && e.tool == metered && e.id == "" && called != nil {
			s.takePart(e, called, result.String())
		} else {
			s.expect(e, err, e.refusals()...)
		}
		return nil, err
	}
	return s.takeAnswer(e, called, result.String()), nil
}

// refusals are those that an errand can fairly meet with nothing broken.
func (e *errand) refusals() []protocol.Kind {
	switch e.tool {
	case rare:
		return []protocol.Kind{protocol.NotFound}
	case dealt:
		return []protocol.Kind{protocol.DealEnded, protocol.Limit}
	}
	return nil
}

// expect counts a failure that a fault explains, or that is of these kinds. Any other fails the test.
func (s *soak) expect(what any, err error, kinds ...protocol.Kind) {
	s.t.Helper()
	switch kinds = append(kinds, protocol.Unreachable, protocol.Unavailable, protocol.OutcomeUnknown); {
	case err == nil:
	case errors.Is(err, context.DeadlineExceeded), errors.Is(err, context.Canceled):
		s.count("failures: the caller hung up")
	case slices.Contains(kinds, protocol.ProblemOf(err).Kind()):
		s.count("failures: " + string(protocol.ProblemOf(err).Kind()))
	default:
		s.surprise("%v: %s: %v", what, protocol.ProblemOf(err).Kind(), err)
	}
}

func (e *errand) wants() string { return e.name + strings.Repeat(" ", e.size) }

// takePart checks a metered call that a broken link stopped, and that its node sent again: it must
// have brought just what its receipt counts, which the audit holds against the charge.
func (s *soak) takePart(e *errand, called *api.Called, part string) {
	receipt, _, err := ahp.OpenPapers(called.Receipt, called.Settlement)
	if err != nil || !strings.HasPrefix(e.wants(), part) || receipt.Usage.Out != int64(len(part)) || receipt.ResponseHash != protocol.HashOf([]byte(part)) {
		s.surprise("%v stopped with %.40q, of %d bytes, and its receipt is %s (%v)", e, part, len(part), called.Receipt, err)
	}
	s.count("metered calls stopped by a broken link")
}

func (s *soak) takeAnswer(e *errand, called *api.Called, result string) *ahp.Receipt {
	receipt, _, err := ahp.OpenPapers(called.Receipt, called.Settlement)
	if err != nil || result != e.wants() {
		s.surprise("%v: the result is %.40q, of %d bytes, and its papers: %v", e, result, len(result), err)
		return new(ahp.Receipt)
	}
	var first answer
	s.note(func() {
		if first = s.answered[e.name]; first.receipt == nil {
			s.answered[e.name] = answer{e, receipt, time.Now()}
		}
	})
	switch {
	case first.receipt != nil && first.receipt.ID != receipt.ID:
		s.surprise("%v has two receipts", e)
	case first.receipt != nil:
		s.count("ids answered twice alike")
	case receipt.Deal != "":
		s.count("calls under a deal")
	default:
		s.count("calls of " + e.tool)
	}
	return receipt
}

func (s *soak) plainCall(ctx context.Context, r *rand.Rand, from, to *trader) {
	s.call(ctx, anyErrand(r, from, to))
}

func (s *soak) onceOnlyCall(ctx context.Context, r *rand.Rand, from, to *trader) {
	e := anyErrand(r, from, to)
	if e.id = e.name; s.insist(ctx, e, 4) == nil && r.IntN(4) == 0 {
		work.Pause(ctx, upTo(r, longest()/4))
		s.call(ctx, e)
	}
}

// insist sends a call with an id until it is answered, or else leaves it to askAgain.
func (s *soak) insist(ctx context.Context, e *errand, tries int) (err error) {
	for try := range tries {
		work.Pause(ctx, time.Duration(try)*longest()/20)
		if _, err = s.call(ctx, e); err == nil {
			if e.failed {
				s.count("ids answered after a failure")
			}
			return nil
		}
		e.patience = max(e.patience, 5*time.Second)
	}
	s.note(func() { s.unanswered = append(s.unanswered, e) })
	return err
}

// mayBeLost reports whether a kill may have cut the errand's run short, for good.
func (s *soak) mayBeLost(e *errand) bool {
	return !tools[e.tool].Safe && slices.ContainsFunc(s.traders, func(n *trader) bool {
		_, killed := n.killedAfter(e.made)
		return killed && (e.to == nil || e.to == n)
	})
}

// askAgain sends each unanswered id once the network is whole. Only a provider's death excuses it now.
func (s *soak) askAgain() {
	s.eachPair(func(from, to *trader) {
		for _, e := range s.unanswered {
			if e.from != from || e.to != to && (e.to != nil || to.index > 0) { // the first node has the rare tool, so it is not from
				continue
			}
			e.patience = patience
			s.succeeds(e.String()+" is answered", func() error {
				_, err := s.call(s.t.Context(), e)
				if errors.Is(err, protocol.OutcomeUnknown) && s.mayBeLost(e) {
					s.count("ids left unknown by a kill")
					return nil
				}
				return err
			})
		}
	})
}

func (s *soak) rate(ctx context.Context, r *rand.Rand, from, to *trader) {
	receipt, err := s.call(ctx, newErrand(r, from, to, pick(r, free, paid)))
	for range 1 + r.IntN(2) { // the second replaces the first
		if err != nil {
			return
		}
		_, err = do(from, api.Rate, api.RateRequest{Receipt: string(receipt.ID), Score: 3 + r.IntN(3)})
		if s.expect("rating", err); err == nil {
			s.note(func() { s.rated[string(receipt.Settlement)] = true })
			s.count("ratings")
		}
	}
}

// A submission is a task that its node acknowledged.
type submission struct {
	*errand
	task      string
	cancelled bool // or that was tried
}

func (s *soak) task(ctx context.Context, r *rand.Rand, from, to *trader) {
	e := newErrand(r, from, to, pick(r, free, freeSafe, paid, metered, dealt))
	e.id = e.name
	for ; ctx.Err() == nil; work.Pause(ctx, time.Second) {
		submitted, err := do(from, api.SubmitTask, api.TaskRequest{CallRequest: e.request()})
		if s.expect(e, err, e.refusals()...); err != nil {
			continue
		}
		cancel := r.IntN(6) == 0
		s.note(func() { s.submitted = append(s.submitted, submission{e, submitted.ID, cancel}) })
		if s.count("tasks"); cancel {
			work.Pause(ctx, upTo(r, 300*time.Millisecond))
			_, err := do(from, api.CancelTask, api.IDRequest{ID: submitted.ID})
			if s.expect(e, err); err == nil {
				s.count("tasks cancelled")
			}
		}
		return
	}
	s.surprise("%v could not be submitted", e)
}

// readTasks takes each task's result as a call's. One that has none must have a reason.
func (s *soak) readTasks() {
	for _, sub := range s.submitted {
		if t := must(sub.from, api.TaskStatus, api.IDRequest{ID: sub.task}); t.State != task.Done {
			kind := t.Problem.Kind()
			s.count("tasks ended as " + string(kind))
			if !(kind == protocol.Cancelled && sub.cancelled || kind == protocol.DealEnded && sub.tool == dealt || kind == protocol.OutcomeUnknown && s.mayBeLost(sub.errand)) {
				s.surprise("the task %v is %s: %s: %v", sub.errand, t.State, kind, t.Problem)
			}
			continue
		}
		var result bytes.Buffer
		if called, err := control.Stream(s.t.Context(), sub.from.dir, api.WaitTask, api.TaskReading{ID: sub.task}, nil, &result); err != nil {
			s.surprise("the task %v is done, but: %v", sub.errand, err)
		} else {
			s.count("tasks done")
			s.takeAnswer(sub.errand, called, result.String())
		}
	}
}

// negotiate takes two nodes to a deal, whatever comes between, and calls under it.
func (s *soak) negotiate(ctx context.Context, r *rand.Rand, buyer, vendor *trader) {
	opener, opening := buyer, api.Counterpart{With: vendor.key, As: "buyer"}
	if r.IntN(2) == 0 {
		opener, opening = vendor, api.Counterpart{With: buyer.key, As: "vendor"}
	}
	opened, err := do(opener, api.OpenNegotiation, api.OpenRequest{Counterpart: opening})
	if s.expect("opening", err); err != nil {
		s.note(func() { s.unopened++ })
		return
	}
	id, quantity := opened.SessionID, 2+r.Int64N(5)
	var sides sync.WaitGroup
	for _, n := range []*trader{buyer, vendor} {
		terms := api.Terms{Tool: dealt, Quantity: &quantity, Price: fmt.Sprintf("0.%03d", 1+r.IntN(999))}
		sides.Go(func() {
			_, err := do(n, api.Say, api.ActRequest{Session: id, Text: "Good day."})
			s.expect("greeting in "+id, err)
			for start := time.Now(); ; {
				view, err := n.haggle(id, terms)
				if s.expect("haggling in "+id, err, protocol.Conflict); view.Deal != "" {
					return
				} else if !work.Pause(ctx, min(100*time.Millisecond+time.Since(start)/4, 3*time.Second)) {
					s.surprise("%s has no deal: %+v (%v)", n.name, view, err)
					return
				}
			}
		})
	}
	if sides.Wait(); ctx.Err() != nil {
		return
	}
	s.count("deals")
	closer := pick(r, buyer, vendor)
	_, err = do(closer, api.CloseNegotiation, api.ActRequest{Session: id})
	s.expect("closing "+id, err)
	for range 2 { // at once, so that they race for the last of it
		own := dice(r.Uint64())
		sides.Go(func() {
			for range 1 + own.Int64N(quantity/2+1) {
				if e := newErrand(own, buyer, vendor, dealt); own.IntN(2) == 0 {
					s.call(ctx, e)
				} else {
					e.id = e.name
					s.insist(ctx, e, 2)
				}
			}
		})
	}
	sides.Wait()
}

// haggle takes the node's next step, by its own view: the buyer offers, the vendor counters, the
// buyer accepts, and the vendor's operator approves.
func (n *trader) haggle(id string, terms api.Terms) (view negotiate.Session, err error) {
	all, err := do(n, api.Negotiations, api.None{})
	if err != nil {
		return view, err
	}
	i := slices.IndexFunc(all, func(s api.Negotiation) bool { return s.SessionID == id })
	if i < 0 {
		return view, errors.New(n.name + " has lost the negotiation")
	}
	switch view = all[i].Session; {
	case view.Deal != "" || view.Unsent > 0:
	case view.As == anp.Buyer && view.Offer == 0:
		_, err = do(n, api.Offer, api.ActRequest{Session: id, Terms: terms})
	case view.As == anp.Vendor && view.OfferBy == anp.Buyer:
		_, err = do(n, api.Counter, api.ActRequest{Session: id, Terms: terms})
	case view.As == anp.Buyer && view.OfferBy == anp.Vendor && view.AcceptedBy == "":
		_, err = do(n, api.Accept, api.ActRequest{Session: id})
	case view.As == anp.Vendor && view.AcceptedBy == anp.Buyer:
		waiting, err := do(n, api.Approvals, api.None{})
		for _, question := range waiting {
			if question.Subject == id {
				_, err = do(n, api.Approve, api.IDRequest{ID: question.ID})
			}
		}
		return view, err
	}
	return view, err
}

// meet has a node call another before any fault. A bare name can later move to any that has served it.
func (s *soak) meet(from, to *trader) {
	tool := free
	if to.hasRare() {
		tool = rare
	}
	s.succeeds(from.name+" calls "+to.name, func() error {
		_, err := do(from, api.Call, quickErrand(from, to, tool).request())
		return err
	})
}

// spendToTheLimit shows that the provider holds nothing of a caller's balance, which no report
// tells: a call that takes the last millisatoshi of its credit goes through.
func (s *soak) spendToTheLimit(from, to *trader) {
	price, _ := tools[paid].Pricing()
	s.succeeds(to.name+" holds nothing of "+from.name+"'s", func() error {
		held, err := do(to, api.Wallet, api.None{})
		if err != nil {
			return err
		}
		limit := price.Price + protocol.Amount(balanceWith(held, from).AsProvider)
		if _, err = do(to, api.SetCredit, api.MoneyRequest{With: from.key, Amount: limit}); err == nil {
			_, err = s.call(s.t.Context(), quickErrand(from, to, paid))
		}
		_, failure := do(to, api.SetCredit, api.MoneyRequest{With: from.key, Amount: limit + 1_000_000*protocol.Sat})
		return errors.Join(err, failure)
	})
}

// useUpDeals shows the same of deals: all that remains of each can be had.
func (s *soak) useUpDeals() {
	s.eachPair(func(from, to *trader) {
		s.succeeds(from.name+" uses up its deals with "+to.name, func() error {
			deals, err := do(from, api.Deals, api.None{})
			for _, d := range deals {
				for left := d.Lines[0].Remaining; left > 0 && err == nil && d.With == to.id && d.Role == store.Consumer; left-- {
					var receipt *ahp.Receipt
					if receipt, err = s.call(s.t.Context(), quickErrand(from, to, dealt)); err == nil && receipt.Deal == "" {
						s.surprise("%s paid %s the list price, with %d calls of the deal %s left", from.name, to.name, left, d.ID)
					}
				}
			}
			return err
		})
	})
}
