package main

import (
	"context"
	"fmt"
	"path/filepath"
	"slices"
	"strconv"
	"sync/atomic"
	"time"

	"github.com/souk/souk/node"
	"github.com/souk/souk/node/task"
	"github.com/souk/souk/protocol/tool"
)

// The sizes of suite tasks, which -small divides.
var (
	hubDevices  = 500
	queuedTasks = 10_000
)

// tasksSuite times a task through a hub, weighs a full hub, and drains a long queue.
func tasksSuite(l *lab) []row { return slices.Concat(roundTripRows(l), crowdRows(l), queueRows(l)) }

// queueRows submits tasks while their provider is away, and times their ends, as the sender
// records them, once it is back. Both nodes are in this process, each with a store on disk.
func queueRows(l *lab) []row {
	runs := make([]atomic.Int32, queuedTasks)
	count := tool.Tool{Name: "count", Public: true, Handler: tool.HandlerFunc(func(_ context.Context, w tool.Writer, r *tool.Request) error {
		body, err := r.ReadBody()
		if err != nil {
			return err
		}
		i, err := strconv.Atoi(string(body))
		if err == nil {
			runs[i].Add(1)
			_, err = w.Write(body)
		}
		return err
	})}
	sender, err := openNode(l.ctx, setup{Dir: filepath.Join(l.dir, "sender")})
	l.check(err)
	defer sender.Close()
	openProvider := func() *node.Node {
		n, err := node.Open(l.ctx, node.Config{
			Dir: filepath.Join(l.dir, "provider"), Network: "bench", Listen: []string{"/ip4/127.0.0.1/tcp/0"}, Peers: sender.Addrs(),
			Prepare: func(n *node.Node) error { return n.Share(count) },
		})
		l.check(err)
		return n
	}
	provider := openProvider()
	key := provider.Key()
	l.check(provider.Reputation().Trust(sender.Key(), ""))
	l.check(sender.Reputation().Trust(key, ""))
	_, err = sender.Find(l.ctx, count.Name)
	l.check(err)
	l.check(provider.Close())

	ids := make([]string, queuedTasks)
	for i := range ids {
		t, err := sender.Submit(l.ctx, task.Request{Request: node.Request{Tool: count.Name, Provider: key, Data: []byte(strconv.Itoa(i))}})
		l.check(err)
		ids[i] = t.ID
	}
	provider = openProvider()
	defer provider.Close()
	ends, once := make([]time.Time, queuedTasks), 0
	for i, id := range slices.Backward(ids) { // so that reading hardly competes with the queue
		result, err := sender.Tasks().Wait(l.ctx, nil, id, task.Reader{})
		if l.check(err); string(result.Data) != strconv.Itoa(i) {
			l.check(fmt.Errorf("task %d gave %q", i, result.Data))
		}
		t, err := sender.Tasks().Status(nil, id)
		l.check(err)
		ends[i] = t.Finished
	}
	for i := range runs {
		if runs[i].Load() == 1 {
			once++
		}
	}

	slices.SortFunc(ends, time.Time.Compare)
	rate := func(ends []time.Time) float64 { return float64(len(ends)-1) / ends[len(ends)-1].Sub(ends[0]).Seconds() }
	var rows []row
	var tenths []float64
	for from, size := 0, queuedTasks/10; from < queuedTasks; from += size {
		tenths = append(tenths, rate(ends[max(0, from-1):from+size]))
		rows = append(rows, report(fmt.Sprintf("queue, tenth %d, to the whole", len(tenths)), "tasks/s", tenths[len(tenths)-1], rate(ends)))
	}
	return append(rows,
		report("queue, the slowest tenth, to the median one", "tasks/s", slices.Min(tenths), median(tenths)).atLeast(0.7),
		report("queue, those that ran exactly once, to all", "tasks", float64(once), float64(queuedTasks)).atLeast(1),
	)
}
