package doctor

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/souk/souk/node"
	"github.com/souk/souk/node/gateway/stall"
)

// Registration says how a node's registration with a gateway stands.
func Registration(r stall.Status) string {
	switch {
	case !r.Registered:
		return fmt.Sprintf("not registered with %s: %s", r.Place, cmp.Or(r.Problem, "it has not answered yet"))
	case r.Problem != "":
		return fmt.Sprintf("registered with %s, but %s", r.Place, r.Problem)
	}
	return fmt.Sprintf("registered with %s, for a fee of %s; tools listed there: %d", r.Place, r.Fee, len(r.Tools))
}

// checkRegistrations has a check for each gateway. One that has only just been dialled gets a moment.
func checkRegistrations(ctx context.Context, n *node.Node) (checks []Check) {
	young := func(r stall.Status) bool { return !r.Registered && r.Fee == "" && time.Since(r.Since) < settleWait }
	for began := time.Now(); slices.ContainsFunc(n.Stalls(), young) && ctx.Err() == nil && time.Since(began) < settleWait; {
		time.Sleep(20 * time.Millisecond)
	}
	for _, r := range n.Stalls() {
		check := pass("%s", Registration(r))
		switch {
		case !r.Registered:
			check = fail(check.Detail, "the node tries again by itself; mend the address with `souk up --detach --register-with KEY|URL`, "+
				"accept its fee with --max-gateway-fee, or give it up with `souk config unset register_with`")
		case r.Problem != "":
			check = fail(check.Detail, "share fewer tools, or with fewer keys")
		case len(r.Tools) == 0:
			check = advise(false, check.Detail, "if a tool should be listed there, share it --public, or with an audience that the gateway is in")
		}
		checks = append(checks, check.named("registration"))
	}
	return checks
}

// checkGateway has nothing to say of a node that is not one.
func checkGateway(p Patient) []Check {
	g := p.Node.Gateway()
	if g == nil {
		return nil
	}
	terms := g.Terms()
	check := pass("it relays calls, for a fee of %v", terms.Fee)
	if len(terms.Rails) == 0 {
		check = advise(false, check.Detail+", but has no rail", "if it should take more than free calls and those on credit, run `souk wallet add-mint URL` or `souk wallet add-lnd URL`")
	} else if p.Config.HTTP == "" {
		check = advise(false, check.Detail+", within its network only", "if others should reach it by URL, run `souk up --detach --http HOST:PORT`")
	}
	return []Check{check.named("gateway")}
}
