package node

import (
	"context"
	"errors"
	"strings"
	"time"

	"github.com/souk/souk/node/access"
	"github.com/souk/souk/node/mail"
	"github.com/souk/souk/protocol"
	"github.com/souk/souk/protocol/msg"
)

// Mail returns the node's outbox, inbox and groups.
func (n *Node) Mail() *mail.Office { return n.stay.Load().mail }

// Inbox is the office's, which goes on waiting when the node moves.
func (n *Node) Inbox(ctx context.Context, r mail.Reading) (*mail.Page, error) {
	for until := time.Now().Add(r.Wait); ; r.Wait = max(0, time.Until(until)) {
		s := n.stay.Load()
		if page, err := s.mail.Inbox(ctx, r); !errors.Is(err, protocol.Unavailable) || !n.awaitNext(ctx, s) {
			return page, err
		}
	}
}

// ResolveAddress reads a recipient as a person gives it: a DID, group:NAME, or whatever ResolveKey takes.
func (n *Node) ResolveAddress(text string) (msg.Address, error) {
	text = strings.TrimSpace(text)
	to, err := msg.ParseAddress(text)
	if err == nil || strings.HasPrefix(strings.ToLower(text), "group:") || strings.HasPrefix(text, "did:key:zDn") {
		return to, err
	}
	key, err := n.ResolveKey(text)
	if err != nil {
		return "", err
	}
	return msg.DIDOf(key).Address(), nil
}

// Send sends a message as the node. It reaches a stranger only if the agent may call strangers.
func (a *Agent) Send(ctx context.Context, l mail.Letter) (*mail.Report, error) {
	agent, err := a.withMessages()
	if err != nil {
		return nil, err
	}
	l.KnownOnly = l.KnownOnly || !agent.Strangers
	return a.node.Mail().Send(ctx, l)
}

// Inbox reads the node's inbox.
func (a *Agent) Inbox(ctx context.Context, r mail.Reading) (*mail.Page, error) {
	if _, err := a.withMessages(); err != nil {
		return nil, err
	}
	page, err := a.node.Inbox(ctx, r)
	if _, lost := a.withMessages(); lost != nil { // while it waited
		return nil, lost
	}
	return page, err
}

func (a *Agent) withMessages() (*access.Agent, error) {
	agent, err := a.current()
	if err == nil && !agent.Messages {
		return nil, protocol.Forbidden.Errorf("the agent %s may not send or read messages", a.name).
			WithHint("its operator can allow that: souk agent add %s --messages", a.name)
	}
	return agent, err
}
