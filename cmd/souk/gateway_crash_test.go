package main

import (
	"context"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/souk/souk/internal/api"
	"github.com/souk/souk/internal/config"
	"github.com/souk/souk/internal/front/control"
	"github.com/souk/souk/internal/interop"
	"github.com/souk/souk/node/pay"
	"github.com/souk/souk/node/pay/l402"
	"github.com/souk/souk/node/work"
	"github.com/souk/souk/protocol/ahp"
)

func TestKillsAroundAGatewayLoseNoMoney(t *testing.T) {
	needsUnixTools(t)
	const funds, price, fee, callers = 1 << 16, 5000, 100, 6
	const leastKills, mostKills, killFor = 9, 60, 10 * time.Second
	mint, lightning := interop.StartMint(t, interop.MintOptions{FeePPK: 100}), interop.StartLightning(t)
	gateway := newTrader(t, mint, lightning.B, funds, "--gateway") // to pay out in ecash what came by Lightning
	via := gateway.status.Key.String()
	shop := newTrader(t, mint, nil, 0, "--peer", gateway.status.Addrs[0], "--register-with", via)
	buyer := newTrader(t, mint, lightning.A, funds, "--peer", gateway.status.Addrs[0])
	withGateway, folder, address := api.MoneyRequest{With: via}, t.TempDir(), "count@"+shop.status.Key.String()
	counting := config.Tool{Public: true, Price: "5", Dir: folder, Command: []string{"sh", "-c", `read name && echo "$name" >> runs`}}
	if _, err := control.Do(t.Context(), shop.dir, api.Share, api.ShareRequest{Name: "count", Tool: counting}); err != nil {
		t.Fatal(err)
	}

	var mu sync.Mutex
	var complete []ahp.ReceiptID
	var again []string // calls with an id that were cut short
	byRail, cut := map[string]int{}, 0
	call := func(ctx context.Context, name string) error {
		request := api.CallRequest{Tool: address, Via: via, HasBody: true, Data: []byte(name + "\n")}
		if strings.Contains(name, "once") {
			request.ID = name
		}
		if strings.Contains(name, "ecash") {
			request.Rail = ahp.RailCashu
		} else if strings.Contains(name, "invoice") {
			request.Rail = ahp.RailL402
		}
		called, err := control.Stream(ctx, buyer.dir, api.Call, request, nil, io.Discard)
		mu.Lock()
		defer mu.Unlock()
		if err != nil && request.ID != "" {
			again, cut = append(again, name), cut+1
		} else if err == nil {
			complete = append(complete, receiptID(t, called.Papers))
			byRail[request.Rail]++
		}
		return err
	}

	random, kills := rand.New(rand.NewPCG(9, 3)), 0
	for began := time.Now(); kills < leastKills || kills < mostKills && time.Since(began) < killFor; kills++ {
		persevere(t, "a call gets through", func(ctx context.Context, attempt int) error {
			return call(ctx, fmt.Sprintf("%s-%d-%d", []string{"first", "first-ecash", "first-invoice"}[kills/3%3], kills, attempt))
		})
		ctx, cancel := context.WithCancel(t.Context())
		var load sync.WaitGroup
		answered := work.NewBell()
		retries := again
		again = nil
		for _, name := range retries[max(0, len(retries)-callers):] {
			load.Go(func() { call(ctx, name) })
		}
		for _, kind := range [callers]string{"once", "plain", "once-ecash", "ecash", "once-invoice", "invoice"} {
			load.Go(func() {
				for i := 0; i < 100 && call(ctx, fmt.Sprintf("%s-%d-%d", kind, kills, i)) == nil; i++ {
					answered.Ring()
				}
			})
		}
		if random.IntN(3) == 0 {
			load.Go(func() { control.Do(ctx, shop.dir, api.Withdraw, withGateway) })
		}
		select { // however slow the machine, the callers have come to different steps
		case <-answered:
		case <-time.After(time.Second):
		}
		time.Sleep(time.Duration(random.Int64N(int64(80 * time.Millisecond)))) // the random moment
		killed := []*victim{gateway, shop, buyer}[kills%3]
		killed.kill()
		cancel()
		load.Wait()
		killed.start()
	}

	// Nothing prompts the nodes to finish what is open.
	var spent pay.Balance
	persevere(t, "the books agree", func(ctx context.Context, _ int) error {
		var ecash, fees, sent pay.Balance
		all := []*api.Holdings{buyer.holdings(), gateway.holdings(), shop.holdings()}
		totals := mint.Totals()
		state := fmt.Sprintf("the buyer has %+v, the gateway %+v, the shop %+v, and the mint %+v", all[0], all[1], all[2], totals)
		for _, h := range all {
			ecash, fees, sent = ecash+h.Ecash, fees+h.Accounts[pay.Fees], sent+h.Accounts[l402.Account]
			if h.Pending != 0 || h.InTransit != 0 || h.Accounts[pay.Lost] != 0 {
				return fmt.Errorf("something is open or lost: %s", state)
			}
		}
		// The gateway earns its fee, and change that is too small to send, which the buyer has among its fees.
		spent = all[0].Accounts[pay.Spent]
		earned := spent / price * fee
		for _, e := range gateway.journal() {
			if e.Why == pay.Forfeit {
				earned += pay.Balance(e.Amount)
			}
		}
		if all[2].Accounts[pay.Earned] != -spent || all[1].Accounts[pay.Earned] != -earned {
			return fmt.Errorf("what was spent was not earned: %s", state)
		}
		for _, v := range []*victim{buyer, shop} {
			if s, err := control.Do(ctx, v.dir, api.Statement, withGateway); err != nil || !s.Agree {
				return fmt.Errorf("a statement is %+v (%v): %s", s, err, state)
			}
		}
		// Receiving their funds cost the two 1 sat each, which is in no journal. The one channel has no fees.
		if ecash != pay.Balance(totals.Unspent*1000) || totals.Unspent+totals.Fees != 2*funds || fees+2000 != pay.Balance(totals.Fees*1000)+earned || sent != 0 {
			return fmt.Errorf("money is missing, or a fee is not accounted for: %s", state)
		}
		return nil
	})
	sold, bought := shop.ledger(), buyer.ledger()
	if slices.ContainsFunc(complete, func(id ahp.ReceiptID) bool { return !sold[id] || !bought[id] }) {
		t.Error("a ledger lacks a call that was reported complete")
	}
	if due := pay.Balance(len(sold) * price); spent != due {
		t.Errorf("the shop's %d calls cost %v, and the buyer spent %v", len(sold), due, spent)
	}
	lines, err := os.ReadFile(filepath.Join(folder, "runs"))
	runs := slices.Sorted(strings.FieldsSeq(string(lines)))
	if count := len(runs); err != nil || len(slices.Compact(runs)) != count || count < len(sold) {
		t.Errorf("a call ran twice, or was paid for and never ran: %d runs for %d receipts (%v)", count, len(sold), err)
	}
	reasons := buyer.reasons()
	t.Logf("%d kills; %d calls sold, %d complete, by rail %v; the buyer's entries are %v, and the shop's %v",
		kills, len(sold), len(complete), byRail, reasons, shop.reasons())
	if reasons[pay.Disputed] > 0 || cut == 0 {
		t.Error("a charge was disputed, or no kill cut a call short")
	}
}

// persevere tries for up to a minute.
func persevere(t *testing.T, what string, try func(ctx context.Context, attempt int) error) {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	var cause error
	for attempt := 0; ; attempt++ {
		err := try(ctx, attempt)
		if err == nil {
			return
		} else if ctx.Err() == nil || cause == nil {
			cause = err
		}
		if !work.Pause(ctx, 10*time.Millisecond) {
			t.Fatalf("timed out waiting until %s: %v", what, cause)
		}
	}
}
