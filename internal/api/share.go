package api

import (
	"cmp"
	"context"
	"net/url"
	"slices"
	"strings"

	"github.com/souk/souk/internal/config"
	"github.com/souk/souk/protocol"
	"github.com/souk/souk/protocol/ahp"
	"github.com/souk/souk/protocol/tool"
)

// A ShareRequest names a tool and says what it is made of.
type ShareRequest struct {
	Name string      `json:"name"`
	Tool config.Tool `json:"tool"`
}

// A Shared is a tool that the operator shared. It holds none of its secrets.
type Shared struct {
	Name    string   `json:"tool"`
	About   string   `json:"about"`
	Type    string   `json:"type,omitempty"`
	Command []string `json:"command,omitempty"`
	URL     string   `json:"url,omitempty"` // only its scheme and host
	Public  bool     `json:"public"`
	To      []Who    `json:"to"`
	Safe    bool     `json:"safe"`
	tool.Pricing
	Reliability *ahp.Reliability `json:"reliability,omitzero"`
	Trouble     string           `json:"trouble,omitempty"`  // why it is not listed
	Unpayable   bool             `json:"unpayable,omitzero"` // from Share: it has a price, and the node no way to be paid

	// Of an MCP or model server:
	Server  string   `json:"server,omitempty"` // "mcp" or "openai"
	Tools   []string `json:"tools,omitempty"`
	Skipped []string `json:"skipped,omitempty"`
}

// A SetState is what a share has of its MCP or model server.
type SetState struct {
	Tools   []string // those on the shelf, in order
	Skipped []string // why others are not
	Down    error
}

// Share shares a tool, in place of any of that name.
var Share = Op[ShareRequest, *Shared]{"share", func(ctx context.Context, s *Session, r ShareRequest) (*Shared, error) {
	// Whole keys are kept: a name or a prefix may later come to mean someone else.
	for i, text := range r.Tool.To {
		key, err := s.Node.ResolveKey(text)
		if err != nil {
			return nil, err
		}
		r.Tool.To[i] = key.String()
	}
	if err := s.Daemon.Share(ctx, r.Name, r.Tool); err != nil {
		return nil, err
	}
	for _, shared := range s.shares() {
		if shared.Name == r.Name {
			shared.Unpayable = shared.Price > 0 && !s.canBePaid()
			return &shared, nil
		}
	}
	return nil, protocol.Conflict.Errorf("%q was unshared meanwhile", r.Name)
}}

// canBePaid reports whether the node has a rail, gives anyone credit, or sells through a gateway.
func (s *Session) canBePaid() bool {
	c, _ := s.Daemon.Config()
	credits, err := s.Node.Wallet().Credits()
	return err != nil || len(credits) > 0 || len(s.Node.Wallet().Accepts()) > 0 || len(c.RegisterWith) > 0
}

// A Named is a request about one tool.
type Named struct {
	Name string `json:"tool"`
}

// Unshare stops sharing a tool.
var Unshare = Op[Named, Named]{"unshare", func(_ context.Context, s *Session, r Named) (Named, error) {
	return r, s.Daemon.Unshare(r.Name)
}}

// Shares lists the shared tools by name.
var Shares = Op[None, []Shared]{"shares", func(_ context.Context, s *Session, _ None) ([]Shared, error) {
	return s.shares(), nil
}}

// unlisted says why each tool that is not listed is not.
func (s *Session) unlisted() (reasons []string) {
	for _, shared := range s.shares() {
		if shared.Trouble != "" {
			reasons = append(reasons, shared.Name+" is not listed: "+shared.Trouble)
		}
	}
	return reasons
}

// countTools counts each tool of a server, and each other share as one.
func (s *Session) countTools() (count int) {
	for _, shared := range s.shares() {
		if count += len(shared.Tools); shared.Server == "" {
			count++
		}
	}
	return count
}

func (s *Session) shares() []Shared {
	c, unserved := s.Daemon.Config()
	byName := map[string]*Shared{}
	for name, t := range c.Tools {
		shared := &Shared{Name: name, About: t.About, Type: t.Type, Command: t.Command, Public: t.Public, Safe: t.Safe}
		shared.Pricing, _ = t.Pricing() // the settings have been checked
		if u, err := url.Parse(t.Address()); err == nil && u.Host != "" {
			shared.URL = u.Scheme + "://" + u.Host
		}
		for _, text := range t.To {
			if key, err := protocol.ParseKey(text); err == nil {
				shared.To = append(shared.To, s.who(key))
			}
		}
		state := s.Daemon.SetState(name)
		if shared.Tools, shared.Skipped = state.Tools, state.Skipped; t.OpenAI != "" {
			shared.Server = "openai"
		} else if t.IsSet() {
			shared.Server = "mcp"
		}
		if problem := protocol.ProblemOf(cmp.Or(unserved[name], state.Down)); problem != nil {
			shared.Trouble = strings.TrimSuffix(problem.Error()+"; "+problem.Hint, "; ")
		}
		byName[tool.Fold(name)] = shared
	}
	for _, served := range s.Node.Shelf().Tools() {
		if shared := byName[tool.Fold(served.Name)]; shared != nil {
			shared.Reliability = served.Reliability
			if served.Down != nil {
				shared.Trouble = served.Down.Error()
			}
		}
	}
	var all []Shared
	for _, shared := range byName {
		all = append(all, *shared)
	}
	slices.SortFunc(all, func(a, b Shared) int { return strings.Compare(a.Name, b.Name) })
	return all
}
