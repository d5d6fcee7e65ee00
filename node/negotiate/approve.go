package negotiate

import (
	"context"
	"fmt"
	"strings"

	"github.com/go-json-experiment/json"

	"github.com/souk/souk/node/access"
	"github.com/souk/souk/protocol"
	"github.com/souk/souk/protocol/anp"
)

// ask puts what an agent proposes before the operator, in place of its like in that session.
func (n *Negotiator) ask(ctx context.Context, id, kind string, propose func(*edit) (*Proposal, error)) (*Outcome, error) {
	var asked access.Approval
	s, err := n.desk.edit(ctx, id, func(e *edit) error {
		p, err := propose(e)
		if err != nil {
			return err
		}
		if e.Spoke = true; kind == ApproveAcceptance && e.AcceptedBy == e.As.Other() { // the operator has that question already
			asked, err = e.askOperator(ApproveDeal, "", p)
		} else {
			p.AgentID = n.agent.ID()
			asked, err = e.askOperator(kind, n.agent.Name, p)
		}
		return err
	})
	if err != nil {
		return nil, err
	}
	return &Outcome{Fate: Waiting, Approval: asked.ID, Session: s.view()}, nil
}

func (e *edit) askOperator(kind, agent string, p *Proposal) (access.Approval, error) {
	p.Session = e.ID
	offer, err := anp.ParseOffer(p.Offer)
	if err != nil {
		return access.Approval{}, err
	}
	detail, err := json.Marshal(p)
	if err != nil {
		return access.Approval{}, err
	}
	act := map[string]string{ApproveOffer: "send an offer to", ApproveAcceptance: "accept the offer of", ApproveDeal: "sign the deal with"}[kind]
	summary := fmt.Sprintf("as %s, %s %s (%.40q): %s", e.As.Word(), act, e.With.Short(), e.Party, describe(offer))
	return e.desk.config.Approvals.Ask(e.tx, access.Approval{Kind: kind, Subject: e.ID, Agent: agent, Summary: summary, Detail: detail})
}

// describe gives an offer in a line, and says what it leaves out.
func describe(offer *anp.Offer) string {
	const shown = 3
	var parts []string
	for _, l := range offer.Lines[:min(shown, len(offer.Lines))] {
		name, months := l.SKU, offer.TermMonths
		if name == "" {
			name = l.Description
		}
		if l.TermMonths != 0 {
			months = l.TermMonths
		}
		parts = append(parts, fmt.Sprintf("%s of %.30q at %s %s per %.20q, for a %d-month term", l.Quantity, name, l.UnitPrice, l.Currency, l.Unit, months))
	}
	if more := len(offer.Lines) - shown; more > 0 {
		parts = append(parts, fmt.Sprintf("%d more lines", more))
	}
	if len(offer.Conditions) > 0 || offer.Notes != "" {
		parts = append(parts, "with conditions or notes")
	}
	return strings.Join(parts, "; ")
}

func (e *edit) withdraw(kinds ...string) {
	for _, kind := range kinds {
		e.desk.config.Approvals.Withdraw(e.tx, kind, e.ID)
	}
}

// decide carries out the operator's answer. Each act withdraws its question in the same
// transaction, so a crash cannot have it done twice.
func (d *Desk) decide(ctx context.Context, a access.Approval, approved bool) (err error) {
	var p Proposal
	if err := json.Unmarshal(a.Detail, &p); err != nil {
		return err
	}
	if !approved {
		return d.deny(ctx, a, &p)
	}
	s, err := d.sessionOfAsker(a, &p)
	if err != nil {
		return err
	}
	if p.Answers != 0 {
		d.refresh(ctx, s) // what this node knows will do, if the host is away
	}
	if a.Kind != ApproveOffer {
		_, err = d.accept(ctx, s.ID, func(e *edit) error { return e.signDeal(p.Answers) })
		return err
	}
	if _, err := freshOffer(p.Offer); err != nil { // it would only end the offer that stands
		return protocol.ProblemOf(err).WithHint("deny it, and have the agent make another")
	}
	_, err = d.send(ctx, s.ID, p.Kind, p.Offer, func(e *edit) error {
		if p.Answers != 0 && p.Answers != e.Table.OfferSeq {
			return protocol.Conflict.Errorf("the counter answers event %d, and event %d has superseded that", p.Answers, e.Table.OfferSeq).
				WithHint("deny it, and have the agent look again")
		}
		e.withdraw(ApproveOffer)
		return nil
	})
	return err
}

// sessionOfAsker returns the session of a question, if the agent that asked may still act there.
func (d *Desk) sessionOfAsker(a access.Approval, p *Proposal) (*session, error) {
	if a.Agent == "" {
		return d.As(nil).find(p.Session)
	}
	if agent, err := d.config.Agents.Named(a.Agent); err == nil && agent.ID() == p.AgentID {
		if s, err := d.As(agent).find(p.Session); err == nil {
			return s, nil
		}
	}
	return nil, protocol.Forbidden.Errorf("the agent %q has been removed, or has lost its grant, since it asked", a.Agent).WithHint("deny it")
}

// deny tells the other side that its acceptance is turned down. It never heard of an agent's question.
func (d *Desk) deny(ctx context.Context, a access.Approval, p *Proposal) error {
	s := d.session(p.Session)
	if a.Kind != ApproveDeal || s == nil || !s.isLive() {
		return nil
	}
	_, err := d.send(ctx, s.ID, anp.KindDecline, anp.Reason{}, func(e *edit) error {
		if e.Table.OfferSeq != p.Answers {
			return protocol.Conflict.Errorf("the offer has been superseded meanwhile")
		}
		e.Shown = 0
		e.withdraw(ApproveDeal)
		return nil
	})
	return err
}
