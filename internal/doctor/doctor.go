// Package doctor finds out why a node does not work, and says how to mend it.
//
// A check fails only for something that stands in the node's way. What may be no
// fault at all, such as a member that is away, passes with a fix that says "if".
package doctor

import (
	"context"
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/souk/souk/internal/config"
	"github.com/souk/souk/node"
)

// A Check is one finding. Every one that failed has a fix.
type Check struct {
	Name   string `json:"check"`
	OK     bool   `json:"ok"`
	Detail string `json:"detail"`
	Fix    string `json:"fix"`
}

func pass(format string, args ...any) Check {
	return Check{OK: true, Detail: fmt.Sprintf(format, args...)}
}

// advise is a finding with a fix, which is a failure only if it is in the way.
func advise(inTheWay bool, detail, fix string) Check {
	return Check{OK: !inTheWay, Detail: detail, Fix: fix}
}

func fail(detail, fix string) Check { return advise(true, detail, fix) }

func (c Check) named(name string) Check {
	c.Name = name
	return c
}

// A Patient is a node that is running.
type Patient struct {
	Node     *node.Node
	Dir      string
	Config   config.Config // in force
	Unlisted []string      // why each tool that is not listed is not
	Hub      *Hub          // nil unless the node is one
}

// Examine checks a running node. It dials only the node's configured peers, its own
// announced addresses, and those with whom it has an unfinished payment.
func Examine(ctx context.Context, p Patient) []Check {
	s := observe(ctx, p)
	return append([]Check{
		pass("it runs as process %d", os.Getpid()).named("node"),
		checkSettings(p.Dir, &p.Config).named("settings"),
		checkDisk(p.Dir, p.Node.Err()).named("disk"),
		s.checkPeers().named("peers"),
		s.checkNetwork().named("network"),
		s.checkDials().named("dial"),
		s.checkListening().named("listen"),
		s.checkAnnounced().named("announce"),
		s.checkMulticast().named("multicast"),
		s.checkClock().named("clock"),
		s.checkRecords().named("records"),
		checkBackends(p).named("backends"),
		checkPayments(ctx, p.Node).named("payments"),
	}, slices.Concat(checkGateway(p), checkRegistrations(ctx, p.Node), checkHub(p))...)
}

func checkBackends(p Patient) Check {
	if len(p.Unlisted) > 0 {
		return fail(some(p.Unlisted), "start the backend, and its tool is listed again by itself; or mend the tool with `souk share`, or `souk unshare` it")
	}
	return pass("tools shared: %d, and none is known to be down", len(p.Config.Tools))
}

// some words the first few of a list.
func some[T any](list []T) string {
	const most = 3
	var words []string
	for _, item := range list[:min(len(list), most)] {
		words = append(words, fmt.Sprint(item))
	}
	if len(list) > most {
		words = append(words, fmt.Sprintf("and %d more", len(list)-most))
	}
	return strings.Join(words, "; ")
}
