package sim

import (
	"fmt"
	"runtime"
	"slices"
	"testing"
	"time"

	"github.com/souk/souk/node"
	"github.com/souk/souk/node/task"
)

// remove closes a node, and keeps nothing of it.
func (n *Net) remove(gone *Node) {
	gone.Close()
	n.Nodes = slices.DeleteFunc(n.Nodes, func(other *Node) bool { return other == gone })
	gone.Node = nil
}

// visit has two new keys join, share, search, call and leave: one with a word, and one without.
func visit(t *testing.T, net *Net, resident *Node, name string) {
	var visitors []*Node
	for i := range 2 {
		n := net.Add(node.Config{Network: OpenNetwork, Peers: resident.Addrs()})
		share(t, n, fmt.Sprint(name, i), "Passes through")
		visitors = append(visitors, n)
	}
	time.Sleep(5 * time.Second)
	for i, n := range visitors {
		must(resident.Call(t.Context(), node.Request{Tool: fmt.Sprint(name, i), Anyone: true, ID: fmt.Sprint(name, i)}))
		served(t, "a visitor", n, resident, nil)
		request := node.Request{Tool: "upper", Provider: resident.Key()}
		submitted := must(n.Submit(t.Context(), task.Request{Request: request}))
		must(n.Tasks().Wait(t.Context(), nil, submitted.ID, task.Reader{}))
	}
	time.Sleep(time.Minute)
	Kill(visitors[0])
	net.remove(visitors[0])
	net.remove(visitors[1])
}

func TestWeekStaysFlat(t *testing.T) {
	if raceDetector {
		t.Skip("its million timers take too long")
	}
	Run(t, func(t *testing.T, net *Net) {
		const visits = 6 // a day
		net.Limited = true
		resident := net.addSubject(node.Config{Network: OpenNetwork, Dir: t.TempDir()})
		share(t, resident.Node, "upper", "")

		var days []map[string]int
		for day := range 7 {
			traffic := resident.Bytes()
			for i := range visits {
				next := time.After(24 * time.Hour / visits)
				visit(t, net, resident.Node, fmt.Sprintf("day%dvisit%dtool", day, i))
				<-next
			}
			days = append(days, map[string]int{
				"heap": heap(), "goroutines": runtime.NumGoroutine(), "stored bytes": resident.stored(), "traffic": int(resident.Bytes() - traffic),
			})
			t.Logf("day %d: %v", day+1, days[day])
		}
		for what, second := range days[1] {
			if last := days[6][what]; last > second+second/5 {
				t.Errorf("%s: %d on the second day, and %d on the seventh", what, second, last)
			}
		}
	})
}
