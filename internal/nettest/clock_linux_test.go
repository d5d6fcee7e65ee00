package nettest

import (
	"strconv"
	"testing"
	"time"
)

const year = 365 * 24 * time.Hour

func TestClocksThatAreYearsWrong(t *testing.T) {
	t.Parallel()
	for name, skews := range map[string][3]time.Duration{ // of the relay, which also invites, and of two members
		"members ahead and behind": {0, 5 * year, -5 * year},
		"relay ahead":              {5 * year, 0, 0},
		"relay behind":             {-5 * year, 0, 0},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			internet := newInternet(t)
			public := internet.machine("public", 10).node()
			a := internet.home(20, strict).machine("a", 2).node()
			b := internet.home(30, strict).machine("b", 2).node()
			nodes := []*node{public, a, b}
			for i, n := range nodes {
				n.skew = skews[i]
			}
			public.up()
			meet(a.join(public), b.join(public))
			a.awaitPath(b, relayed)
			public.share()
			a.awaitTool(public)
			a.calls(public)

			for _, n := range nodes {
				if n.skew != 0 {
					n.await(strconv.Itoa(time.Now().Add(n.skew).Year())+"-", "logs") // the clock really is wrong
					n.awaitFault(`(?i)clock`)
				}
			}
		})
	}
}
