// Package demo plays Souk's story with real nodes: separate processes on loopback,
// driven by the very commands that it shows.
package demo

import (
	"context"
	"fmt"
	"io"
	"os/exec"
	"strings"

	"github.com/souk/souk/internal/api"
	"github.com/souk/souk/protocol"
	"github.com/souk/souk/protocol/ahp"
)

// A Summary is what the demo saw happen.
type Summary struct {
	Result   string        `json:"result"`
	Receipt  ahp.ReceiptID `json:"receipt"`
	Provider protocol.Key  `json:"provider"`
	Standing float64       `json:"standing"`
}

// Run narrates the story to out, with souk as the path of the program. It leaves
// no process and no file behind.
func Run(ctx context.Context, souk string, out io.Writer) (Summary, error) {
	s, err := newStage(ctx, souk, out)
	if err != nil {
		return Summary{}, err
	}
	defer s.clear()

	s.tell("Three nodes start, each a process with its own key. A and C are told only where B is.")
	b := s.start("B", "--network", "demo")
	a := s.start("A", "--network", "demo", "--peer", b.addr())
	c := s.start("C", "--network", "demo", "--peer", b.addr())

	s.tell("A shares a command with everyone.")
	upper := []string{"tr", "a-z", "A-Z"}
	if _, err := exec.LookPath("tr"); err != nil {
		upper = []string{souk, "demo", "upper"}
	}
	a.show(append([]string{"share", "upper", "--public", "--about", "Turns text into capitals", "--"}, upper...)...)

	s.tell("C has never heard of A, and finds the tool by what it does.")
	var found []api.Listing
	c.await(&found, func() bool { return len(found) > 0 }, "find", "capitals")
	c.show("find", "capitals")

	s.tell("C calls it. A is a stranger, so C must say that this will do.")
	result := strings.TrimSpace(c.show("call", "upper", "--anyone", "--data", "hello"))
	if s.err == nil && result != "HELLO" {
		s.err = fmt.Errorf("the tool answered %q", result)
	}

	s.tell("The answer came with a receipt, signed by A, for exactly those bytes. It is in C's ledger.")
	c.show("ledger")
	var receipt ahp.ReceiptBody
	c.ask(&receipt, "receipt", "last")

	s.tell("C rates the call. The rating spreads to every node, with proof that the call took place.")
	c.show("rate", "last", "5", "--tag", "fast")

	s.tell("B works out A's standing for itself. Anyone can make keys, so a stranger's rating counts for nothing...")
	var standing api.StandingOf
	b.await(&standing, func() bool { return standing.Ratings > 0 }, "standing", a.status.Key.String())
	b.show("standing", a.status.Key.Short())

	s.tell("...until B trusts C.")
	b.show("trust", c.status.Key.Short(), "--as", "C")
	b.show("standing", a.status.Key.Short())
	b.ask(&standing, "standing", a.status.Key.String())

	s.tell("A and C leave.")
	a.show("down")
	c.show("down")

	s.tell("The receipt outlives them, sealed in the DHT. Only someone who is told its id can read it.")
	b.show("receipt", string(receipt.ID))

	s.playPrivate(upper)

	s.tell("That was all real, and is now cleaned up. To do it yourself, start with: souk help share")
	return Summary{Result: result, Receipt: receipt.ID, Provider: a.status.Key, Standing: standing.Standing.Standing}, s.err
}

// playPrivate shows an invitation, a paid call, a deal and a kick, with upper as the tool's command.
func (s *stage) playPrivate(upper []string) {
	s.tell("That network was open to anyone. Unless told otherwise, a node founds a private one. D does, and invites E.")
	d, e := s.start("D"), s.start("E")
	d.show(append([]string{"share", "upper", "--"}, upper...)...)
	var token string
	for word := range strings.FieldsSeq(d.show("invite")) {
		if strings.HasPrefix(word, "souk1") {
			token = word
		}
	}

	s.tell("E pastes that line, and is a member.")
	e.show("join", token)
	e.show("call", "upper", "--data", "hello")

	s.tell("D puts a price on a tool, and lets each member owe it a little. No real money is involved.")
	d.show(append([]string{"share", "shout", "--price", "2", "--"}, upper...)...)
	d.show("credit", "members", "10")
	var found []api.Listing
	e.await(&found, func() bool { return len(found) > 0 }, "find", "shout")

	s.tell("E spends nothing until it has a budget.")
	e.showExit(1, "call", "shout", "--data", "hello")
	e.show("budget", "--per-day", "5")
	e.show("call", "shout", "--data", "hello")

	s.tell("Each keeps its own books, and they agree on what E owes.")
	e.show("statement", d.status.Key.Short())

	s.playDeal(d, e)

	s.tell("D kicks E, which loses everything at once.")
	d.show("kick", e.status.Key.Short())
	e.showExit(1, "call", "upper@"+d.status.Key.Short(), "--data", "hello")
}
