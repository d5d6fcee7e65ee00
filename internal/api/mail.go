package api

import (
	"context"
	"io"
	"time"

	"github.com/souk/souk/node/mail"
	"github.com/souk/souk/protocol/msg"
)

var mailOps = []Operation{Send, Inbox, InboxSenders, Outbox, CancelMessage, Groups, JoinGroup, LeaveGroup}

// A SendRequest sends a message, whose payload is the session's input.
type SendRequest struct {
	To        string `json:"to"` // a KEY, a DID or group:NAME
	Type      string `json:"type,omitempty"`
	ID        string `json:"msg_id,omitempty"`
	ExpiresMS int64  `json:"expires_ms,omitzero"`
	WaitMS    int64  `json:"wait_ms,omitzero"`
}

// Send stores a message, and says who has it so far.
var Send = Op[SendRequest, *mail.Report]{"send", func(ctx context.Context, s *Session, r SendRequest) (*mail.Report, error) {
	to, err := s.Node.ResolveAddress(r.To)
	if err != nil {
		return nil, err
	}
	payload, err := io.ReadAll(io.LimitReader(s.In, msg.MaxSize+1)) // one more, to be refused
	if err != nil {
		return nil, err
	}
	return s.Node.Mail().Send(ctx, mail.Letter{
		To: to, Type: r.Type, Payload: payload, ID: r.ID,
		Expires: time.Duration(r.ExpiresMS) * time.Millisecond, Wait: time.Duration(r.WaitMS) * time.Millisecond,
	})
}}

// An InboxRequest asks for a page of the inbox.
type InboxRequest struct {
	After  int64 `json:"after,omitzero"`
	Unread bool  `json:"unread,omitzero"`
	Wait   bool  `json:"wait,omitzero"` // up to a minute, if there is nothing
}

// An InboxPage is a page, and the operator's names for its senders.
type InboxPage struct {
	mail.Page
	Names map[string]string `json:"names"` // by DID
}

// Inbox reads messages.
var Inbox = Op[InboxRequest, *InboxPage]{"inbox", func(ctx context.Context, s *Session, r InboxRequest) (*InboxPage, error) {
	reading := mail.Reading{After: r.After, Unread: r.Unread}
	if r.Wait {
		reading.Wait = time.Minute
	}
	page, err := s.Node.Inbox(ctx, reading)
	if err != nil {
		return nil, err
	}
	names := map[string]string{}
	for _, item := range page.Items {
		if key, ok := item.Message.Sender.Key(); ok {
			names[string(item.Message.Sender)] = s.who(key).Name
		}
	}
	return &InboxPage{*page, names}, nil
}}

// Senders is whose messages a node takes.
type Senders struct {
	Anyone *bool `json:"anyone,omitzero"` // strangers' too. Nil in a request changes nothing
}

// InboxSenders sets or shows them.
var InboxSenders = Op[Senders, Senders]{"inbox-senders", func(_ context.Context, s *Session, r Senders) (Senders, error) {
	if r.Anyone != nil {
		return r, s.Node.Mail().TakeAnyone(*r.Anyone)
	}
	anyone, err := s.Node.Mail().TakesAnyone()
	return Senders{&anyone}, err
}}

// Outbox lists what is queued, and the latest that failed.
var Outbox = Op[None, []mail.Delivery]{"outbox", func(_ context.Context, s *Session, _ None) ([]mail.Delivery, error) {
	return s.Node.Mail().Outbox()
}}

// CancelMessage stops retrying a message.
var CancelMessage = Op[IDRequest, []mail.Delivery]{"cancel-message", func(_ context.Context, s *Session, r IDRequest) ([]mail.Delivery, error) {
	return s.Node.Mail().Cancel(r.ID)
}}

// A Group is a name that nodes have joined.
type Group struct {
	Name   string `json:"name"`
	Joined bool   `json:"joined"` // by this node
	Nodes  []Who  `json:"nodes"`  // the others
	Hubs   []Who  `json:"hubs"`   // with devices in it
}

// Groups lists those of the node, its members and its trusted keys.
var Groups = Op[None, []Group]{"groups", func(_ context.Context, s *Session, _ None) ([]Group, error) {
	return s.groups(), nil
}}

func (s *Session) groups() (all []Group) {
	for _, g := range s.Node.Mail().Groups() {
		group := Group{Name: g.Name, Joined: g.Joined}
		for _, key := range g.Nodes {
			group.Nodes = append(group.Nodes, s.who(key))
		}
		for _, key := range g.Hubs {
			group.Hubs = append(group.Hubs, s.who(key))
		}
		all = append(all, group)
	}
	return all
}

// A GroupRequest is about one group.
type GroupRequest struct {
	Name string `json:"name"`
}

// JoinGroup and LeaveGroup return the group as it then is.
var (
	JoinGroup  = groupOp("join-group", (*mail.Office).Join)
	LeaveGroup = groupOp("leave-group", (*mail.Office).Leave)
)

func groupOp(name string, change func(*mail.Office, context.Context, string) error) Op[GroupRequest, *Group] {
	return Op[GroupRequest, *Group]{name, func(ctx context.Context, s *Session, r GroupRequest) (*Group, error) {
		address, err := msg.ParseAddress(r.Name) // group:NAME means NAME
		if _, ok := address.Group(); err != nil || !ok {
			if address, err = msg.Group(r.Name); err != nil {
				return nil, err
			}
		}
		folded, _ := address.Group()
		if err := change(s.Node.Mail(), ctx, folded); err != nil {
			return nil, err
		}
		for _, g := range s.groups() {
			if g.Name == folded {
				return &g, nil
			}
		}
		return &Group{Name: folded}, nil
	}}
}
