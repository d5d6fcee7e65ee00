package main

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"math/rand/v2"
	"os"
	"path/filepath"
	"runtime/debug"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/go-json-experiment/json"

	"github.com/souk/souk/internal/api"
	"github.com/souk/souk/internal/config"
	"github.com/souk/souk/internal/front/control"
	"github.com/souk/souk/internal/interop"
	"github.com/souk/souk/node"
	"github.com/souk/souk/node/network/networktest"
	"github.com/souk/souk/node/pay"
	"github.com/souk/souk/node/pay/l402"
	"github.com/souk/souk/protocol"
	"github.com/souk/souk/protocol/ahp"
)

// newTrader starts a victim that has a mint, and so much of its ecash to spend in small top-ups. lnd may be nil.
func newTrader(t *testing.T, mint *interop.Mint, lnd *interop.LND, sats int, args ...string) *victim {
	v := &victim{t: t, dir: t.TempDir()}
	n, err := node.Open(t.Context(), node.Config{Dir: v.dir, Network: "crashes", Listen: []string{networktest.Loopback}})
	if err != nil {
		t.Fatal(err)
	}
	if err = n.Ecash().AddMint(t.Context(), mint.URL); err == nil && sats > 0 {
		_, err = n.Ecash().Receive(t.Context(), mint.Token(sats))
	}
	if err == nil && lnd != nil {
		err = n.Lightning().SetLND(t.Context(), l402.LND{URL: lnd.URL, Macaroon: lnd.Macaroon, Cert: lnd.Cert})
	}
	limits := pay.Limits{Total: new(protocol.Amount(sats) * protocol.Sat), PerProvider: new(24 * protocol.Sat)}
	if err := errors.Join(err, n.Wallet().SetBudget(pay.Node, limits), n.Wallet().SetBudget(pay.Strangers, limits), n.Close(), onLoopback(v.dir)); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(v.kill)
	v.start(args...)
	return v
}

func (v *victim) holdings() *api.Holdings {
	h, err := control.Do(v.t.Context(), v.dir, api.Wallet, api.None{})
	if err != nil {
		v.t.Fatal(err)
	}
	return h
}

// journal returns the node's entries.
func (v *victim) journal() (entries []pay.Entry) {
	var lines bytes.Buffer
	if _, err := control.Stream(v.t.Context(), v.dir, api.Entries, api.LedgerRequest{}, nil, &lines); err != nil {
		v.t.Fatal(err)
	}
	for line := range bytes.Lines(lines.Bytes()) {
		entries = append(entries, pay.Entry{})
		if err := json.Unmarshal(line, &entries[len(entries)-1]); err != nil {
			v.t.Fatal(err)
		}
	}
	return entries
}

// reasons counts the entries of the node's journal.
func (v *victim) reasons() map[pay.Reason]int {
	counts := map[pay.Reason]int{}
	for _, entry := range v.journal() {
		counts[entry.Why]++
	}
	return counts
}

func TestKillsUnderPaidLoadLoseNoMoney(t *testing.T) {
	needsUnixTools(t)
	const funds, price, callers = 1 << 16, 1001, 4
	kills := 200
	if built, _ := debug.ReadBuildInfo(); slices.Contains(built.Settings, debug.BuildSetting{Key: "-race", Value: "true"}) {
		kills = 10
	}
	mint := interop.StartMint(t, interop.MintOptions{FeePPK: 100})
	shop := newTrader(t, mint, nil, 0)
	buyer := newTrader(t, mint, nil, funds, "--peer", shop.status.Addrs[0])
	withShop, folder := api.MoneyRequest{With: shop.status.Key.String()}, t.TempDir()
	counting := config.Tool{Public: true, Price: "1.001", Dir: folder, Command: []string{"sh", "-c", `read name && echo "$name" >> runs`}}
	if _, err := control.Do(t.Context(), shop.dir, api.Share, api.ShareRequest{Name: "count", Tool: counting}); err != nil {
		t.Fatal(err)
	}

	var mu sync.Mutex
	var complete []ahp.ReceiptID
	var again []string // calls with an id that were cut short
	var made sync.Map  // by a call's name, the id that the node made for it
	var fetched int    // calls that were answered under such an id
	call := func(ctx context.Context, name string) error {
		request := api.CallRequest{Tool: "count@" + withShop.With, HasBody: true, Data: []byte(name + "\n")}
		id, wasMade := made.Load(name)
		if wasMade {
			request.ID = id.(string)
		} else if strings.HasPrefix(name, "once") {
			request.ID = name
		}
		called, err := control.Stream(ctx, buyer.dir, api.Call, request, nil, io.Discard)
		mu.Lock()
		defer mu.Unlock()
		if err == nil {
			if complete = append(complete, receiptID(t, called.Papers)); wasMade {
				fetched++
			}
		} else if id := protocol.ProblemOf(err).CallID; id != "" {
			made.Store(name, id)
			again = append(again, name)
		} else if request.ID != "" {
			again = append(again, name)
		}
		return err
	}

	random := rand.New(rand.NewPCG(6, 2))
	for round := range kills {
		persevere(t, "a call gets through", func(ctx context.Context, attempt int) error {
			return call(ctx, fmt.Sprintf("first-%d-%d", round, attempt))
		})
		ctx, cancel := context.WithCancel(t.Context())
		var load sync.WaitGroup
		retries := again
		again = nil
		for _, name := range retries[max(0, len(retries)-callers):] {
			load.Go(func() { call(ctx, name) })
		}
		for c := range callers {
			load.Go(func() {
				for i := 0; i < 100 && ctx.Err() == nil; i++ {
					call(ctx, fmt.Sprintf("%s-%d-%d-%d", []string{"once", "plain"}[c%2], round, c, i))
				}
			})
		}
		if random.IntN(5) == 0 {
			load.Go(func() { control.Do(ctx, buyer.dir, api.Withdraw, withShop) })
		}
		time.Sleep(time.Duration(random.Int64N(int64(120 * time.Millisecond)))) // the random moment
		killed := []*victim{shop, buyer}[random.IntN(2)]
		killed.kill()
		cancel()
		load.Wait()
		killed.start()
	}

	// Nothing prompts the nodes to finish what is open.
	var books pay.Book
	var ofShop, ofBuyer *api.Holdings
	persevere(t, "the books agree", func(ctx context.Context, _ int) error {
		if ofShop, ofBuyer = shop.holdings(), buyer.holdings(); ofBuyer.Pending != 0 || ofBuyer.InTransit != 0 || ofShop.InTransit != 0 {
			return fmt.Errorf("the shop has %+v, and the buyer %+v", ofShop, ofBuyer)
		}
		s, err := control.Do(ctx, buyer.dir, api.Statement, withShop)
		if err != nil {
			return err
		}
		totals := mint.Totals()
		ecash, fees := ofShop.Ecash+ofBuyer.Ecash, ofShop.Accounts[pay.Fees]+ofBuyer.Accounts[pay.Fees]+1000 // and 1 sat to receive the funds
		if books = s.Ours.AsConsumer; !s.Agree || ecash != pay.Balance(totals.Unspent*1000) || fees != pay.Balance(totals.Fees*1000) || ecash+fees != funds*1000 {
			return fmt.Errorf("the statement is %+v; the wallets have %v after fees of %v, and the mint counts %+v", s, ecash, fees, totals)
		}
		return nil
	})
	receipts := buyer.ledger()
	if !maps.Equal(receipts, shop.ledger()) || slices.ContainsFunc(complete, func(id ahp.ReceiptID) bool { return !receipts[id] }) {
		t.Error("the ledgers differ, or lack a call that was reported complete")
	}
	if due := pay.Balance(len(receipts) * price); books.Charged != due || ofBuyer.Accounts[pay.Spent] != due || ofShop.Accounts[pay.Earned] != -due {
		t.Errorf("%d calls cost %v, but the shop has %+v, and the buyer %+v", len(receipts), due, ofShop, ofBuyer)
	}
	lines, err := os.ReadFile(filepath.Join(folder, "runs"))
	runs := slices.Sorted(strings.FieldsSeq(string(lines)))
	if count := len(runs); err != nil || len(slices.Compact(runs)) != count || count < len(receipts) {
		t.Errorf("a call ran twice, or was paid for and never ran: %d runs for %d receipts (%v)", count, len(receipts), err)
	}
	reasons := buyer.reasons()
	t.Logf("%d kills; %d calls answered under an id that the node made; the books are %+v; the buyer's entries are %v", kills, fetched, books, reasons)
	if reasons[pay.Disputed] > 0 || kills > 10 && (reasons[pay.Void] == 0 || reasons[pay.Withdrawal] == 0) {
		t.Error("a charge was disputed, or no kill cut a call short, or nothing was withdrawn")
	}
}
