package main

import (
	"bytes"
	"context"
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/souk/souk/internal/api"
	"github.com/souk/souk/internal/config"
	"github.com/souk/souk/internal/front/control"
	"github.com/souk/souk/node/work"
	"github.com/souk/souk/protocol/ahp"
)

// A victim is a node in a process of its own.
type victim struct {
	t       *testing.T
	dir     string
	process *exec.Cmd
	log     bytes.Buffer
	status  api.NodeStatus
}

func newVictim(t *testing.T, args ...string) *victim {
	v := &victim{t: t, dir: t.TempDir()}
	if err := onLoopback(v.dir); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(v.kill)
	v.start(args...)
	return v
}

func (v *victim) start(args ...string) {
	v.t.Helper()
	process := exec.Command("souk", append([]string{"up", "--json", "--dir", v.dir, "--network", "crashes"}, args...)...)
	process.Stderr = &v.log
	printed, err := process.StdoutPipe()
	if err == nil {
		err = process.Start()
	}
	if err != nil {
		v.t.Fatal(err)
	}
	v.process, v.status = process, api.NodeStatus{}
	value, _ := jsontext.NewDecoder(printed).ReadValue()
	if json.Unmarshal(value, &v.status) != nil || v.status.PID == 0 {
		v.t.Fatalf("the node did not start: %s", value)
	}
}

// kill is kill -9.
func (v *victim) kill() {
	if v.process == nil {
		return
	}
	v.process.Process.Kill()
	v.process.Wait()
	if log := v.log.String(); v.process.ProcessState.Exited() || strings.Contains(log, "DATA RACE") {
		v.t.Errorf("the node had failed by itself:\n%s", log)
	}
	v.process = nil
	v.log.Reset()
}

func receiptID(t *testing.T, papers api.Papers) ahp.ReceiptID {
	var receipt ahp.ReceiptBody
	if err := json.Unmarshal(papers.Receipt, &receipt); err != nil {
		t.Error(err)
	}
	return receipt.ID
}

// ledger returns the ids of the receipts that the node holds.
func (v *victim) ledger() map[ahp.ReceiptID]bool {
	var lines bytes.Buffer
	if _, err := control.Stream(v.t.Context(), v.dir, api.Ledger, api.LedgerRequest{}, nil, &lines); err != nil {
		v.t.Fatal(err)
	}
	ids := map[ahp.ReceiptID]bool{}
	for line := range bytes.Lines(lines.Bytes()) {
		var entry api.Entry
		if err := json.Unmarshal(line, &entry); err != nil {
			v.t.Fatal(err)
		}
		ids[receiptID(v.t, entry.Papers)] = true
	}
	return ids
}

func TestKillLosesNoCallAndRepeatsNone(t *testing.T) {
	needsUnixTools(t)
	const rounds, callers = 15, 4
	provider := newVictim(t)
	caller := newVictim(t, "--peer", provider.status.Addrs[0])
	address := "count@" + provider.status.Key.String()
	folder := t.TempDir()
	counting := config.Tool{Public: true, Dir: folder, Command: []string{"sh", "-c", `read name && echo "$name" >> runs && echo "$name"`}}
	if _, err := control.Do(t.Context(), provider.dir, api.Share, api.ShareRequest{Name: "count", Tool: counting}); err != nil {
		t.Fatal(err)
	}

	var mu sync.Mutex
	complete := map[string]ahp.ReceiptID{} // by the call's name
	var again []string                     // once-only calls to send again: those cut short, and some that were not
	call := func(ctx context.Context, name string) bool {
		request := api.CallRequest{Tool: address, HasBody: true, Data: []byte(name + "\n")}
		if strings.HasPrefix(name, "once") {
			request.ID = name
		}
		var result bytes.Buffer
		called, err := control.Stream(ctx, caller.dir, api.Call, request, nil, &result)
		mu.Lock()
		defer mu.Unlock()
		earlier, repeated := complete[name]
		if request.ID != "" && !repeated && (err != nil || len(complete)%8 == 0) {
			again = append(again, name)
		}
		if err != nil {
			return false
		}
		complete[name] = receiptID(t, called.Papers)
		if result.String() != name+"\n" || repeated && earlier != complete[name] {
			t.Errorf("%s gave %q with %s; its earlier receipt was %q", name, &result, complete[name], earlier)
		}
		return true
	}

	random, retried := rand.New(rand.NewPCG(2, 9)), 0
	for round := range rounds {
		ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
		for i := 0; !call(ctx, fmt.Sprintf("first-%d-%d", round, i)); i++ { // the nodes meet again
			if !work.Pause(ctx, 20*time.Millisecond) {
				t.Fatalf("round %d: no call gets through", round)
			}
		}
		retries := again
		for _, name := range retries {
			call(ctx, name)
		}
		again, retried = nil, retried+len(retries)

		var calling sync.WaitGroup
		for c := range callers {
			kind := []string{"once", "plain"}[c%2]
			calling.Go(func() {
				for i := 0; i < 1000 && call(ctx, fmt.Sprintf("%s-%d-%d-%d", kind, round, c, i)); i++ {
				}
			})
		}
		time.Sleep(time.Duration(random.Int64N(int64(150 * time.Millisecond)))) // the random moment
		killed := [][]*victim{{caller}, {caller}, {provider}, {caller}, {provider, caller}}[round%5]
		for _, v := range killed {
			v.kill()
		}
		cancel()
		calling.Wait()
		for _, v := range killed {
			v.start()
		}

		ledger := caller.ledger()
		for name, id := range complete {
			if !ledger[id] {
				t.Fatalf("round %d: %s was reported complete, and %s is not in the ledger", round, name, id)
			}
		}
	}

	lines, err := os.ReadFile(filepath.Join(folder, "runs"))
	if err != nil {
		t.Fatal(err)
	}
	runs := map[string]int{}
	for name := range strings.FieldsSeq(string(lines)) {
		if runs[name]++; runs[name] == 2 {
			t.Errorf("%s ran twice", name)
		}
	}
	for name := range complete {
		if runs[name] == 0 {
			t.Errorf("%s was reported complete, and never ran", name)
		}
	}
	if t.Logf("%d calls complete, %d runs, %d once-only calls sent again", len(complete), len(runs), retried); retried == 0 {
		t.Error("no kill cut a call short")
	}
}
