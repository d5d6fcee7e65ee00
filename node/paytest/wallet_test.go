package paytest

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/souk/souk/node/pay"
	"github.com/souk/souk/protocol"
	"github.com/souk/souk/protocol/ahp"
	"github.com/souk/souk/store"
)

// A purse is a wallet with no node around it, for tests on a fake clock.
type purse struct {
	*pay.Wallet
	t     *testing.T
	store *store.Store
	disk  *disk
}

var owner, peer = protocol.GenerateSigner(), protocol.GenerateSigner().Key()

func openPurse(t *testing.T, d *disk, rails ...pay.Rail) *purse {
	if d == nil {
		d = &disk{MemFS: vfs.NewCrashableMem()}
	}
	st, err := store.OpenMemory(owner, store.Options{FS: d.under(new(saboteur), "")})
	if err != nil {
		t.Fatal(err)
	}
	p := &purse{pay.Open(st, slog.New(slog.DiscardHandler), rails...), t, st, d}
	t.Cleanup(p.close)
	return p
}

func (p *purse) close() {
	p.Close()
	p.store.Close()
}

func (p *purse) spend(amount protocol.Amount, also ...pay.Scope) error {
	claim := pay.Claim{Amount: amount, Scopes: append([]pay.Scope{pay.Node}, also...)}
	return p.store.Update(func(tx *store.Tx) error {
		return errors.Join(p.Reserve(tx, claim), p.Charge(tx, claim, peer, "", pay.Call, amount))
	})
}

func (p *purse) wantSpend(when string, amount protocol.Amount, limit string, also ...pay.Scope) {
	p.t.Helper()
	if err := p.spend(amount, also...); (err == nil) != (limit == "") || err != nil && protocol.ProblemOf(err).Limit != limit {
		p.t.Fatalf("%s: spending %v gives %v, want the limit %q", when, amount, err, limit)
	}
}

func TestSpendingLeavesAWindowNeitherEarlyNorLate(t *testing.T) {
	for _, c := range []struct {
		limit        string
		limits       pay.Limits
		window, late time.Duration
	}{{"per-hour", pay.Limits{PerHour: new(sat)}, time.Hour, 5 * time.Minute}, {"per-day", pay.Limits{PerDay: new(sat)}, 24 * time.Hour, time.Hour}} {
		for _, start := range []time.Duration{0, 37 * time.Minute, time.Hour - 1} {
			synctest.Test(t, func(t *testing.T) {
				p := openPurse(t, nil)
				p.SetBudget(pay.Node, c.limits)
				time.Sleep(start)
				p.wantSpend("at first", sat, "")
				time.Sleep(c.window)
				p.wantSpend(fmt.Sprint("a window after ", start), 1, c.limit)
				time.Sleep(c.late)
				p.wantSpend(fmt.Sprint("later, after ", start), sat, "")
			})
		}
	}
}

func TestARefusalSaysWhenTheBudgetWillHaveRoom(t *testing.T) {
	agent := pay.OfAgent("helper", "1")
	for name, c := range map[string]struct {
		node, agent pay.Limits
		amount      protocol.Amount
		want        time.Duration
	}{
		"an hour":                  {node: pay.Limits{PerHour: new(sat)}, amount: sat, want: 64 * time.Minute},
		"a day":                    {node: pay.Limits{PerDay: new(2 * sat)}, amount: sat, want: 22*time.Hour + 59*time.Minute},
		"a day, for both payments": {node: pay.Limits{PerDay: new(2 * sat)}, amount: 2 * sat, want: 24*time.Hour + 59*time.Minute},
		"the later of two scopes":  {pay.Limits{PerHour: new(sat)}, pay.Limits{PerDay: new(2 * sat)}, sat, 22*time.Hour + 59*time.Minute},
		"a total":                  {node: pay.Limits{Total: new(2 * sat)}, amount: sat},
		"a total behind a day":     {node: pay.Limits{PerDay: new(2 * sat), Total: new(2*sat + 1)}, amount: sat},
		"more than a day allows":   {node: pay.Limits{PerDay: new(2 * sat)}, amount: 3 * sat},
		"another scope's per-call": {pay.Limits{PerDay: new(2 * sat)}, pay.Limits{PerCall: new(sat), Total: new(9 * sat)}, 2 * sat, 0},
	} {
		synctest.Test(t, func(t *testing.T) {
			p := openPurse(t, nil)
			p.SetBudget(pay.Node, c.node)
			p.SetBudget(agent, cmp.Or(c.agent, pay.Limits{Total: new(9 * sat)}))
			p.wantSpend("at first", sat, "", agent)
			time.Sleep(2 * time.Hour)
			p.wantSpend("two hours on", sat, "", agent)
			time.Sleep(time.Minute)
			wait := time.Duration(protocol.ProblemOf(p.spend(c.amount, agent)).RetryAfter) * time.Second
			if wait != c.want {
				t.Fatalf("%s: retry after %v, want %v", name, wait, c.want)
			} else if name != "an hour" && name != "the later of two scopes" { // simulated days are slow
				return
			}
			if time.Sleep(wait - time.Second); p.spend(c.amount, agent) == nil {
				t.Fatalf("%s: there was room sooner", name)
			}
			time.Sleep(time.Second)
			p.wantSpend(name+", after the wait", c.amount, "", agent)
		})
	}
}

// Each bubble's clock starts in the year 2000, so it also goes back.
func TestNoJumpOfTheClockOrRestartFreesABudget(t *testing.T) {
	d := &disk{MemFS: vfs.NewCrashableMem()}
	for life, jump := range []time.Duration{1000 * time.Hour, 9000 * time.Hour, 0, 1001 * time.Hour, 48 * time.Hour} {
		synctest.Test(t, func(t *testing.T) {
			time.Sleep(jump)
			p := openPurse(t, d)
			if life == 0 {
				p.SetBudget(pay.Node, pay.Limits{PerHour: new(sat)})
				time.Sleep(9 * time.Minute) // which the crash takes off its uptime
				p.wantSpend("at first", sat, "")
			} else {
				time.Sleep(15 * time.Minute)
			}
			if p.wantSpend(fmt.Sprint("in life ", life), 1, "per-hour"); life == 4 {
				time.Sleep(25 * time.Minute)
				p.wantSpend("after an hour of running", sat, "")
			} else if life%2 == 0 {
				d.fate.Store(lost)
			}
			p.close()
			d = d.remains()
		})
	}
}

// A hollow rail has no funds, and refuses every proof.
type hollow struct{ pay.Rail }

func (hollow) Name() string                  { return "hollow" }
func (hollow) Watch(func())                  {}
func (hollow) Recover(context.Context) error { return nil }
func (hollow) Accepts() (ahp.Offer, bool)    { return ahp.Offer{Rail: "hollow"}, true }

func (hollow) Offer(context.Context, pay.Bill) (ahp.Offer, error) {
	return ahp.Offer{Rail: "hollow"}, nil
}
func (hollow) Reclaim(context.Context, string) (bool, error) { return false, nil }
func (hollow) Forget(*store.Tx, string) error                { return nil }

func (hollow) Pay(context.Context, pay.Payment) (pay.Paid, error) {
	return pay.Paid{}, protocol.Unavailable.Errorf("no funds")
}

func (hollow) Collect(context.Context, string, pay.Bill, pay.Account) (protocol.Amount, error) {
	return 0, protocol.Malformed.Errorf("that is no proof")
}

// facing gives the purse a provider that owes it 10 sat, and counts the withdrawals that it is asked for.
func (p *purse) facing(onStatement func()) *atomic.Int32 {
	asked := new(atomic.Int32)
	p.Attach(func(_ context.Context, _ protocol.Key, m *pay.Message) (*pay.Reply, error) {
		if m.Op == "withdraw" {
			asked.Add(1)
		} else {
			onStatement()
		}
		return &pay.Reply{Free: pay.Balance(10 * sat), Offers: []ahp.Offer{{Rail: "hollow"}}, Amount: 10 * sat, Proof: "rubbish"}, nil
	})
	return asked
}

// A choosy rail refuses every proof as one that it cannot take.
type choosy struct{ hollow }

func (choosy) Collect(context.Context, string, pay.Bill, pay.Account) (protocol.Amount, error) {
	return 0, protocol.Mismatch.Errorf("that is of another mint")
}

func TestAWithdrawalPaidInWhatCannotBeTakenEnds(t *testing.T) {
	p := openPurse(t, nil, choosy{})
	p.facing(func() {})
	if _, err := p.Withdraw(t.Context(), peer); err == nil || !strings.Contains(err.Error(), "still owed") || p.Recover(t.Context()) != nil {
		t.Fatal(err)
	}
}

func TestAWithdrawalThatTheDiskLostIsNeverAskedFor(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := openPurse(t, nil, hollow{})
		asked := p.facing(func() { p.disk.fate.Store(lost) })
		_, err := p.Withdraw(t.Context(), peer)
		time.Sleep(time.Minute)
		if p.Recover(t.Context()); err == nil || asked.Load() > 0 {
			t.Fatalf("it was asked for %d times (%v)", asked.Load(), err)
		}
	})
}

func TestAWithdrawalPaidInRubbishEndsAndIsStillOwed(t *testing.T) {
	p := openPurse(t, nil, hollow{})
	p.facing(func() {})
	_, err := p.Withdraw(t.Context(), peer)
	if totals, _ := p.Totals(); err == nil || !strings.Contains(err.Error(), "no proof") || len(totals) > 0 {
		t.Fatalf("got %v, and the books hold %v", err, totals)
	}
	p.Close()
	if err := p.Recover(t.Context()); err != nil {
		t.Fatal(err)
	}
}

func TestAStatementShowsOnlyWhatIsOnDisk(t *testing.T) {
	for name, tell := range map[string]func(*purse){
		"asked": func(p *purse) {
			p.Answer(context.Background(), pay.Caller{Key: peer}, true, &pay.Message{Op: "statement"})
		},
		"asking": func(p *purse) { p.Statement(context.Background(), peer) },
	} {
		synctest.Test(t, func(t *testing.T) {
			p := openPurse(t, nil)
			p.store.UpdateLazily(func(tx *store.Tx) error { // as an Update is, until its sync
				return pay.Move(tx, pay.Entry{From: pay.For(peer), To: pay.Outside, Amount: sat, Why: pay.Settled})
			})
			tell(p)
			if books, err := openPurse(t, p.disk.clone()).Books(peer); books.AsProvider.Settled == 0 {
				t.Errorf("%s: a crash would take back what the peer was told (%v)", name, err)
			}
		})
	}
}

func TestWithdrawalsOfNothingTakeLittleOrNoRoom(t *testing.T) {
	p := openPurse(t, nil, hollow{})
	size := func() (bytes int) {
		for item := range p.store.Scan(store.Range{Prefix: "/pay/"}) {
			bytes += len(item.Name) + len(item.Value)
		}
		return bytes
	}
	withdraw := func(id string) (grew int) {
		before := size()
		m := &pay.Message{Op: "withdraw", ID: id, Amount: sat, Offer: ahp.Offer{Rail: "hollow", Invoice: strings.Repeat("x", 200_000)}}
		if reply, err := p.Answer(t.Context(), pay.Caller{Key: peer}, true, m); err != nil || reply.Refusal == nil {
			t.Fatalf("got %+v, %v", reply, err)
		}
		return size() - before
	}
	if grew := withdraw("a"); grew > 0 {
		t.Errorf("a key with no account left %d bytes", grew)
	}
	p.store.Update(func(tx *store.Tx) error {
		return pay.Move(tx, pay.Entry{From: pay.For(peer), To: pay.Outside, Amount: sat, Why: pay.TopUp})
	})
	if grew := withdraw("b"); grew > 2000 {
		t.Errorf("a customer left %d bytes", grew)
	}
}
