package api

import (
	"context"

	"github.com/souk/souk/node/access"
)

// An AgentRequest is about one agent.
type AgentRequest struct {
	Name string `json:"name"`
	// Grants replace those that it has. Nil leaves them, and gives a new agent the least.
	Grants *access.Grants `json:"grants,omitzero"`
}

// An Agent is an agent as the operator sees it.
type Agent struct {
	Name string `json:"name"`
	access.Grants
}

// An Admitted is an agent, and what it needs to reach the node.
type Admitted struct {
	Agent
	Token string `json:"token"`
	URL   string `json:"url"`
	New   bool   `json:"new"`
}

// AddAgent makes an agent, or sets the grants of one. Its token stays the same.
var AddAgent = Op[AgentRequest, *Admitted]{"add-agent", func(_ context.Context, s *Session, r AgentRequest) (*Admitted, error) {
	_, absent := s.Node.Agents().Named(r.Name)
	a, err := s.Node.Agents().Add(r.Name, r.Grants)
	if err != nil {
		return nil, err
	}
	return &Admitted{Agent{a.Name, a.Grants}, a.Token, s.Daemon.URLs().AgentURL, absent != nil}, nil
}}

// Agents lists the agents, without their tokens.
var Agents = Op[None, []Agent]{"agents", func(_ context.Context, s *Session, _ None) (all []Agent, _ error) {
	for _, a := range s.Node.Agents().All() {
		all = append(all, Agent{a.Name, a.Grants})
	}
	return all, nil
}}

// RemoveAgent ends an agent and its token.
var RemoveAgent = Op[AgentRequest, AgentRequest]{"remove-agent", func(_ context.Context, s *Session, r AgentRequest) (AgentRequest, error) {
	return r, s.Node.Agents().Remove(r.Name)
}}
