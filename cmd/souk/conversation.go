package main

import (
	"cmp"
	"fmt"
	"io"
	"strings"
	"time"

	"github.com/souk/souk/internal/api"
	"github.com/souk/souk/node/negotiate"
	"github.com/souk/souk/protocol"
	"github.com/souk/souk/protocol/anp"
)

var verbs = map[anp.Kind]string{
	anp.KindOpen: "opened", anp.KindEnvelope: "declared a mandate", anp.KindOffer: "offered", anp.KindCounter: "countered",
	anp.KindMessage: "said", anp.KindDecline: "declined", anp.KindClose: "closed the negotiation",
}

var authorities = map[anp.Authority]string{
	anp.NoAuthority:           "may make no offer",
	anp.ProposeOnly:           "may make offers, and accept none",
	anp.BindWithHumanApproval: "may make offers, and accept one if a person approves",
}

// A conversation prints events for people. Only its own headings start at the margin, so
// nothing that a side writes can pass for an event.
type conversation struct {
	w     io.Writer
	offer *anp.Offer // the last that was printed
}

func printConversation(w io.Writer, t *api.Transcript) error {
	c, n := conversation{w: w}, api.Negotiation{Session: t.Session, Name: t.Name}
	fmt.Fprintf(w, "Negotiation %s with %s. You are the %s.\n", n.ID, counterpart(n), n.As.Word())
	flags := map[int][]string{}
	for _, flag := range t.Overreach {
		flags[flag.Seq] = append(flags[flag.Seq], flag.What)
	}
	for _, e := range t.Log.Events {
		who := "You"
		if e.Actor != n.As {
			who = "The " + e.Actor.Word()
		}
		fmt.Fprintf(w, "\n%-3d %s  %s %s\n", e.Seq, localTime(e.At), who, verbs[e.Kind])
		if err := c.payload(e.Kind, e.Payload); err != nil {
			return err
		}
		for _, what := range flags[e.Seq] {
			fmt.Fprintf(w, "!   OVERREACH: %s\n", line(what))
		}
	}
	for _, d := range t.Drafts {
		fmt.Fprintf(w, "\n-   You %s, which is not in the log: %s\n", verbs[d.Kind], line(cmp.Or(d.Refusal, "it goes when the other side is back")))
		if err := c.payload(d.Kind, d.Payload); err != nil {
			return err
		}
	}
	fmt.Fprintf(w, "\n%s\n", standingOf(n))
	return nil
}

func (c *conversation) say(format string, args ...any) {
	fmt.Fprintf(c.w, "    %s\n", protocol.Printable(fmt.Sprintf(format, args...), 2*anp.MaxBody))
}

// quote prints free text whole, with its lines.
func (c *conversation) quote(text string) {
	for words := range strings.Lines(text) {
		c.say("> %s", words)
	}
}

func (c *conversation) payload(kind anp.Kind, payload []byte) error {
	content, err := anp.ParsePayload(kind, payload)
	switch {
	case err != nil:
	case content.Mandate != nil:
		c.mandate(content.Mandate)
	case content.Offer != nil:
		c.terms(content.Offer)
	case content.Message != nil:
		if content.Message.Subject != "" {
			c.say("Subject: %s", content.Message.Subject)
		}
		c.quote(content.Message.Body)
	default:
		c.quote(content.Reason)
	}
	return err
}

func (c *conversation) mandate(m *anp.Mandate) {
	c.say("For %q, the AI agent %q %s.", m.Party, m.Agent.Name, authorities[m.OfferAuthority])
	list := func(label string, items ...string) {
		if text := strings.Join(items, "; "); text != "" {
			c.say("%s: %s", label, text)
		}
	}
	list("May discuss", m.MayDiscuss...)
	list("May disclose", m.MayDisclose...)
	list("Will not disclose", m.WillNotDisclose...)
	list("Contact", m.HumanContact)
}

// terms prints all of an offer, and then how it differs from the one before.
func (c *conversation) terms(o *anp.Offer) {
	for _, l := range o.Lines {
		name, term := l.Description, ""
		if l.SKU != "" {
			name = l.SKU + " (" + l.Description + ")"
		}
		if l.TermMonths != 0 {
			term = ", for " + plural(l.TermMonths, "month")
		}
		c.say("%s: %s × %s at %s %s%s", name, l.Quantity, l.Unit, l.UnitPrice, l.Currency, term)
	}
	c.say("For %s. The offer expires %s.", plural(o.TermMonths, "month"), localTime(o.ExpiresAt))
	if o.TotalAnnual != nil {
		c.say("Annual total: %s %s", o.TotalAnnual, o.Currency)
	}
	for _, condition := range o.Conditions {
		c.say("Condition: %s", condition)
	}
	c.quote(o.Notes)
	if err := o.CheckAgreeable(); err != nil {
		c.say("No deal can be made of this: %v", err)
	}
	if c.offer != nil {
		changes := api.ChangedTerms(c.offer, o)
		for _, change := range changes {
			c.say("Changed: %s", change)
		}
		if len(changes) == 0 {
			c.say("The terms are unchanged.")
		}
	}
	c.offer = o
}

func localTime(text string) string {
	if t, err := anp.ParseTime(text); err == nil {
		return t.Local().Format(time.DateTime)
	}
	return line(text)
}

// counterpart names the other side by what is proved of it, and not by what it calls itself.
func counterpart(n api.Negotiation) string {
	name := cmp.Or(line(n.URL), called(api.Who{Key: n.With, Name: n.Name}))
	if n.Sandbox {
		return name + " (sandbox)"
	}
	return name
}

// shortID is enough of a session's id to type.
func shortID(id string) string { return id[:min(len(id), 8)] }

// briefly is standingOf for a table.
func briefly(n api.Negotiation) string {
	words := string(n.Status)
	switch {
	case n.Expired && n.Status != negotiate.Broken:
		words = "the offer has expired"
	case n.Countersigned:
		words = "signed by both"
	case n.Status == negotiate.Accepted && n.AcceptedBy == n.As:
		words = "signed by you"
	case n.Status == negotiate.Accepted:
		words = "signed by them"
	case n.Status != negotiate.Ongoing || n.Offer == 0:
	case n.OfferBy == n.As:
		words = "your offer stands"
	default:
		words = "their offer stands"
	}
	if n.Unsent > 0 {
		words += fmt.Sprintf(", %d unsent", n.Unsent)
	}
	return words
}

// standingOf says where a negotiation stands, and what can be done next.
func standingOf(n api.Negotiation) string {
	var words string
	switch id := shortID(n.ID); {
	case n.Status == negotiate.Broken:
		words = "It is broken off."
	case n.Status == negotiate.Agreed:
		words = "Both sides have signed the deal " + n.Deal + ". `souk deals` shows what remains of it."
	case n.Status == negotiate.Closed:
		words = "It is closed, with no deal."
	case n.Expired:
		words = fmt.Sprintf("The offer in event %d has expired, and can no longer be signed for.", n.Offer)
	case n.Countersigned:
		words = "You have signed too. The deal binds once the other side has your signature, unless it has taken back its own by then."
	case n.Status == negotiate.Accepted && n.AcceptedBy == n.As:
		words = "You have signed the deal. It binds once the other side signs too."
	case n.Status == negotiate.Accepted:
		words = fmt.Sprintf("The other side has signed the deal. `souk negotiate accept %s --offer %d` signs it too.", id, n.Offer)
	case n.Offer == 0:
		words = "No offer stands."
	case n.OfferBy == n.As:
		words = fmt.Sprintf("Your offer in event %d stands.", n.Offer)
	case n.HTTP:
		words = fmt.Sprintf("Their offer in event %d stands. ANP has no acceptance, so over HTTP there is no deal to sign.", n.Offer)
	default:
		words = fmt.Sprintf("Their offer in event %d stands. `souk negotiate accept %s --offer %[1]d` signs a deal for it.", n.Offer, id)
	}
	if n.Trouble != "" {
		words += "\nTrouble: " + line(n.Trouble)
	}
	return words
}
