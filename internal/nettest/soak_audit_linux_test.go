package nettest

import (
	"bytes"
	"fmt"
	"maps"
	"slices"
	"testing"
	"time"

	"github.com/go-json-experiment/json"

	"github.com/souk/souk/internal/api"
	"github.com/souk/souk/internal/front/control"
	"github.com/souk/souk/node/negotiate"
	"github.com/souk/souk/node/pay"
	"github.com/souk/souk/node/task"
	"github.com/souk/souk/protocol"
	"github.com/souk/souk/protocol/ahp"
	"github.com/souk/souk/store"
)

// books are all that one node holds.
type books struct {
	*trader
	wallet   *api.Holdings
	charged  pay.Use
	journal  []pay.Entry
	ledger   []row
	deals    map[string]api.Deal
	tasks    map[string]api.Task
	sessions map[string]api.Negotiation
	logs     map[string]*api.Transcript // nil until both sides of each have as many events
	ratings  map[string]string          // each record, by its settlement
}

type row struct {
	Role    store.Role      `json:"role"`
	Receipt ahp.ReceiptBody `json:"receipt"`
}

// evidence is what an audit goes by.
type evidence struct {
	*soak
	books  map[protocol.Key]*books
	ran    map[string]int // how often, by the call's name
	unsafe []string       // the calls whose tool is not safe to repeat
	faults []string
}

func (e *evidence) fault(format string, args ...any) {
	e.faults = append(e.faults, fmt.Sprintf(format, args...))
}

// A check finds faults in the evidence. Its spoiler makes one, of which no later check may take notice.
type check struct {
	promise string
	find    func(*evidence, *books)
	spoiler func(*evidence, *books)
}

var checks = []check{
	{"the journal sums to zero, and to the wallet", (*evidence).checkJournal, func(_ *evidence, b *books) { b.wallet.Accounts[pay.Earned]++ }},
	{"both sides of each pair agree", (*evidence).checkPairs, func(_ *evidence, b *books) { b.wallet.Balances[0].AsConsumer++ }},
	{"no cost is left open", (*evidence).checkPending, func(_ *evidence, b *books) { b.charged.Pending++ }},
	{"spending matches receipts", (*evidence).checkSpending, func(_ *evidence, b *books) { b.journal = append(b.journal, b.journal...) }},
	{"each deal's remainder matches its receipts", (*evidence).checkDeals, func(_ *evidence, b *books) {
		for _, d := range b.deals {
			d.Lines[0].Remaining++
		}
	}},
	{"no completed call is missing", (*evidence).checkLedger, func(_ *evidence, b *books) {
		b.ledger = slices.DeleteFunc(b.ledger, func(r row) bool { return r.charge() == 0 })
	}},
	{"each call is paid once, at its price", (*evidence).checkCharges, func(_ *evidence, b *books) { b.ledger = append(b.ledger, b.ledger...) }},
	{"no unsafe tool ran twice", (*evidence).checkRuns, func(e *evidence, _ *books) { e.ran[e.unsafe[0]]++ }},
	{"every task has ended", (*evidence).checkTasks, func(_ *evidence, b *books) { b.tasks["unended"] = api.Task{Task: task.Task{State: task.Running}} }},
	{"both sides of a negotiation hold one log", (*evidence).checkLogs, func(_ *evidence, b *books) {
		for _, t := range b.logs {
			t.Log.Events[0].At = b.name
		}
	}},
	{"all hold the same ratings", (*evidence).checkRatings, func(_ *evidence, b *books) { b.ratings[b.name] = "{}" }},
}

// audit waits until every check passes, and returns the evidence.
func (s *soak) audit() (e *evidence) {
	s.t.Helper()
	if !s.within(healing, "the audit passes", func() []string {
		if e = s.gather(); len(e.examine(checks...)) == 0 {
			e.readLogs() // only now, since that has an opener ask its host for news
		}
		return e.examine(checks...)
	}) {
		s.t.FailNow()
	}
	return e
}

func (e *evidence) examine(checks ...check) (faults []string) {
	for _, c := range checks {
		for _, n := range e.traders {
			e.faults = nil
			c.find(e, e.books[n.id])
			for _, fault := range e.faults {
				faults = append(faults, c.promise+": "+n.name+": "+fault)
			}
		}
	}
	return faults
}

// spoil shows that each check can fail.
func (e *evidence) spoil(t *testing.T) {
	for _, c := range checks {
		before := e.examine(c)
		for _, b := range e.books {
			c.spoiler(e, b)
		}
		if len(before) > 0 || len(e.examine(c)) == 0 {
			t.Errorf("the check that %s cannot tell spoiled books from sound ones", c.promise)
		}
	}
}

func (s *soak) gather() *evidence {
	e := &evidence{soak: s, books: map[protocol.Key]*books{}, ran: map[string]int{}}
	for _, n := range s.traders {
		b := &books{
			trader: n, wallet: must(n, api.Wallet, api.None{}), charged: must(n, api.Budget, api.BudgetRequest{}).Charged,
			deals:    index(must(n, api.Deals, api.None{}), func(d api.Deal) string { return d.ID }),
			tasks:    index(must(n, api.Tasks, api.None{}), func(t api.Task) string { return t.ID }),
			sessions: index(must(n, api.Negotiations, api.None{}), func(s api.Negotiation) string { return s.SessionID }),
			journal:  decode[pay.Entry](n, output(n, api.Entries, api.LedgerRequest{})),
			ledger:   decode[row](n, output(n, api.Ledger, api.LedgerRequest{})),
			ratings:  map[string]string{},
		}
		records := output(n, api.ExportRatings, api.ExportRequest{})
		for i, r := range decode[struct {
			Rating ahp.RatingBody `json:"rating"`
		}](n, records) {
			b.ratings[string(r.Rating.Settlement)] += string(records[i])
		}
		e.books[n.id] = b
	}
	for name, tool := range tools {
		for _, call := range s.runs(name) {
			if e.ran[call]++; !tool.Safe {
				e.unsafe = append(e.unsafe, call)
			}
		}
	}
	return e
}

func (e *evidence) readLogs() {
	for _, b := range e.books {
		b.logs = map[string]*api.Transcript{}
		for id := range b.sessions {
			b.logs[id] = must(b.trader, api.NegotiationLog, api.IDRequest{ID: id})
		}
	}
}

func index[T any](all []T, key func(T) string) map[string]T {
	byKey := map[string]T{}
	for _, one := range all {
		byKey[key(one)] = one
	}
	return byKey
}

// output returns the lines that an operation writes.
func output[Request, Response any](n *trader, op api.Op[Request, Response], request Request) [][]byte {
	var out bytes.Buffer
	if _, err := control.Stream(n.t.Context(), n.dir, op, request, nil, &out); err != nil {
		n.t.Fatalf("%s: %s: %v", n.name, op.Name(), err)
	}
	return slices.Collect(bytes.Lines(out.Bytes()))
}

func decode[T any](n *trader, lines [][]byte) []T {
	values := make([]T, len(lines))
	for i, line := range lines {
		if err := json.Unmarshal(line, &values[i]); err != nil {
			n.t.Fatalf("%s: %v in %s", n.name, err, line)
		}
	}
	return values
}

func balanceWith(wallet *api.Holdings, n *trader) api.PeerBalance {
	if i := slices.IndexFunc(wallet.Balances, func(b api.PeerBalance) bool { return b.With == n.id }); i >= 0 {
		return wallet.Balances[i]
	}
	return api.PeerBalance{}
}

func (r *row) charge() protocol.Amount { return (&ahp.Receipt{ReceiptBody: r.Receipt}).Charge() }

func (e *evidence) checkJournal(b *books) {
	totals, sum := maps.Clone(b.wallet.Accounts), b.wallet.Ecash+b.wallet.InTransit
	for _, with := range b.wallet.Balances {
		totals[pay.At(with.With)], totals[pay.For(with.With)] = with.AsConsumer, with.AsProvider
	}
	for _, total := range totals {
		sum += total
	}
	if sum != 0 {
		e.fault("the accounts sum to %v", sum)
	}
	for _, entry := range b.journal {
		totals[entry.From] += pay.Balance(entry.Amount)
		totals[entry.To] -= pay.Balance(entry.Amount)
	}
	for account, gap := range totals {
		if gap != 0 {
			e.fault("%s is %v off its entries", account, gap)
		}
	}
}

func (e *evidence) checkPairs(b *books) {
	for _, other := range e.books {
		if ours, theirs := balanceWith(b.wallet, other.trader).AsConsumer, balanceWith(other.wallet, b.trader).AsProvider; ours != -theirs {
			e.fault("it owes %s %v, who counts %v", other.name, -ours, theirs)
		}
	}
}

func (e *evidence) checkPending(b *books) {
	if b.charged.Pending != 0 || b.wallet.InTransit != 0 {
		e.fault("%v is pending, and %v in transit", b.charged.Pending, b.wallet.InTransit)
	}
}

// checkSpending pairs each entry that moves money with a receipt.
func (e *evidence) checkSpending(b *books) {
	unmatched := map[pay.Entry]int{}
	var spent protocol.Amount
	for _, r := range b.ledger {
		entry := pay.Entry{From: pay.Earned, To: pay.For(r.Receipt.Consumer), Amount: r.charge(), Why: pay.Call, Ref: string(r.Receipt.Settlement)}
		if r.Role == store.Consumer {
			entry.From, entry.To = pay.At(r.Receipt.Provider), pay.Spent
			spent += entry.Amount
		}
		if entry.Amount > 0 {
			unmatched[entry]++
		}
	}
	for _, entry := range b.journal {
		if entry.Time = (time.Time{}); entry.Why != pay.Void || entry.Amount != 0 {
			unmatched[entry]--
		}
	}
	for entry, more := range unmatched {
		if more != 0 {
			e.fault("%d more receipts than entries for %+v", more, entry)
		}
	}
	if spent != b.charged.Total {
		e.fault("its receipts come to %v, and its budget counts %v", spent, b.charged.Total)
	}
}

func (e *evidence) checkCharges(b *books) {
	seen := map[protocol.Hash]bool{} // every call has a name of its own in its request
	for _, r := range b.ledger {
		pricing, _ := tools[ahp.ToolName(r.Receipt.Tool)].Pricing()
		if d, ok := b.deals[r.Receipt.Deal]; ok {
			pricing = d.Lines[0].Pricing
		}
		due := pricing.Price
		if pricing.Per != "" {
			due = (pricing.Price*protocol.Amount(r.Receipt.Usage.In+r.Receipt.Usage.Out) + 99) / 100
		}
		// A caller who hangs up before any output pays nothing.
		if r.charge() != due && (r.charge() != 0 || r.Receipt.Error == "") {
			e.fault("%v is due for %+v", due, r.Receipt)
		}
		if r.charge() > 0 && seen[r.Receipt.RequestHash] {
			e.fault("a second charge: %+v", r.Receipt)
		}
		seen[r.Receipt.RequestHash] = seen[r.Receipt.RequestHash] || r.charge() > 0
	}
}

func (e *evidence) checkDeals(b *books) {
	used := map[string]int64{}
	for _, r := range b.ledger {
		if r.Receipt.Deal != "" && r.charge() > 0 {
			used[r.Receipt.Deal]++
		}
	}
	for id, d := range b.deals {
		if line := d.Lines[0]; line.Remaining != line.Quantity-used[id] || line.State == "waived" || line.State == "used up" && line.Remaining > 0 {
			e.fault("%d receipts name %s, which is %+v", used[id], id, line)
		}
		if other := e.books[d.With]; !bytes.Equal(other.deals[id].Signed, d.Signed) {
			e.fault("%s does not hold %s", other.name, id)
		}
	}
}

// lastMoments is for how long before a kill a provider may lose its own row of a free call with no
// id, which it does not sync. It promises 100 ms; the rest is for a loaded machine.
const lastMoments = 5 * time.Second

func (e *evidence) checkLedger(b *books) {
	held := map[ahp.ReceiptID]int{}
	for _, r := range b.ledger {
		held[r.Receipt.ID]++
	}
	for _, a := range e.answered {
		if held[a.receipt.ID] == 1 || a.from != b.trader && a.receipt.Provider != b.id {
			continue
		}
		when, killed := b.killedAfter(a.made)
		if later, again := b.killedAfter(a.at.Add(-lastMoments)); again {
			when = later
		}
		unsynced := a.from != b.trader && a.id == "" && a.receipt.Charge() == 0
		if held[a.receipt.ID] > 1 || !unsynced || !killed || when.Sub(a.at) > lastMoments {
			e.fault("%d rows for %v", held[a.receipt.ID], a.errand)
		}
	}
}

func (e *evidence) checkRuns(b *books) {
	for _, a := range e.answered {
		if a.from == b.trader && e.ran[a.name] == 0 {
			e.fault("%v never ran", a.errand)
		}
	}
	for _, call := range e.unsafe {
		if e.ran[call] > 1 && b.index == 0 { // once is enough to say it
			e.fault("%s ran %d times", call, e.ran[call])
		}
	}
}

func (e *evidence) checkTasks(b *books) {
	for _, t := range b.tasks {
		if !t.State.Ended() {
			e.fault("%+v", t.Task)
		}
	}
	for _, sub := range e.submitted {
		if _, held := b.tasks[sub.task]; !held && sub.from == b.trader {
			e.fault("the task %v is lost", sub.errand)
		}
	}
}

func (e *evidence) checkLogs(b *books) {
	var orphans int
	for id, ours := range b.sessions {
		other := e.books[ours.With]
		theirs, shared := other.sessions[id]
		switch {
		case !shared && ours.Host && ours.Events == 2: // the answer to its opening was lost, and its opener was told so
			orphans++
		case !shared || ours.Events != theirs.Events || ours.Deal != theirs.Deal || ours.Unsent > 0 || ours.Status == negotiate.Broken:
			e.fault("it has %+v, and %s %+v", ours.Session, other.name, theirs.Session)
		case b.logs != nil:
			log, _ := json.Marshal(b.logs[id].Log)
			copied, _ := json.Marshal(other.logs[id].Log)
			if _, err := b.logs[id].Log.Verify(b.logs[id].Evidence(), other.logs[id].Evidence()); err != nil || !bytes.Equal(log, copied) {
				e.fault("the log of %s is not %s's (%v)", id, other.name, err)
			}
		}
	}
	if orphans > e.unopened {
		e.fault("it hosts %d negotiations that their openers lack", orphans)
	}
}

func (e *evidence) checkRatings(b *books) {
	if first := e.books[e.traders[0].id]; !maps.Equal(b.ratings, first.ratings) {
		e.fault("its %d are not the %d of %s", len(b.ratings), len(first.ratings), first.name)
	}
	for settlement := range e.rated {
		if b.ratings[settlement] == "" {
			e.fault("it lacks that of %s", settlement)
		}
	}
}
