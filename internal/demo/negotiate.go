package demo

import (
	"cmp"
	"os"
	"path/filepath"

	"github.com/go-json-experiment/json"

	"github.com/souk/souk/internal/api"
	"github.com/souk/souk/node/access"
)

// playDeal has e, which owes d 2 sat for each call of shout, negotiate a lower price.
func (s *stage) playDeal(d, e *actor) {
	s.tell("E would like a better price. Each gives its node a mandate, and D's has a floor of 1 sat that never leaves it.")
	d.giveMandate("vendor", map[string]any{"price_floor": 1})
	e.giveMandate("buyer", map[string]any{"price_ceiling": 1.5})
	e.show("negotiate", "open", d.status.Key.Short(), "--as", "buyer")
	var opened []api.Negotiation
	if e.ask(&opened, "negotiate", "list"); s.err != nil {
		return
	}
	session := opened[0].ID[:8]
	e.show("negotiate", "offer", session, "--tool", "shout", "--quantity", "100", "--price", "0.5")

	s.tell("The mandate keeps D from going below its floor, so it counters at the floor.")
	d.showExit(1, "negotiate", "accept", session)
	d.show("negotiate", "counter", session, "--price", "1")
	e.show("negotiate", "log", session)

	s.tell("E accepts. It is a deal when D's operator has approved it too.")
	e.show("negotiate", "accept", session)
	var waiting []access.Approval
	if d.await(&waiting, func() bool { return len(waiting) > 0 }, "approvals"); s.err != nil {
		return
	}
	d.show("approvals")
	d.show("approve", waiting[0].ID)

	s.tell("E's calls now cost what was agreed, and count the deal down.")
	var deals []api.Deal
	e.await(&deals, func() bool { return len(deals) > 0 }, "deals")
	e.show("call", "shout", "--data", "hello")
	e.show("deals")
}

// giveMandate gives the node the starter mandate, with these private limits.
func (a *actor) giveMandate(side string, private map[string]any) {
	var mandate map[string]any
	if a.ask(&mandate, "negotiate", "starter", "--as", side); a.err != nil {
		return
	}
	mandate["party"], mandate["private"] = a.name, private
	file, err := json.Marshal(mandate)
	a.err = cmp.Or(err, os.WriteFile(filepath.Join(a.dir, side+".json"), file, 0o600))
	a.show("negotiate", "mandate", side+".json", "--as", side)
}
