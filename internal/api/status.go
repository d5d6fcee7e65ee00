package api

import (
	"cmp"
	"context"
	"os"

	"github.com/souk/souk/internal/doctor"
	"github.com/souk/souk/node/gateway/stall"
	"github.com/souk/souk/protocol"
	"github.com/souk/souk/protocol/ahp"
)

// A NodeStatus says who a node is and how it is doing.
type NodeStatus struct {
	Key    protocol.Key `json:"key"`
	DID    string       `json:"did"`
	PeerID string       `json:"peer_id"`
	Name   string       `json:"name"`
	PID    int          `json:"pid"`
	Place
	Addrs []string `json:"addrs"`
	Peers []Peer   `json:"peers"`
	Tools int      `json:"tools"`
	URLs

	Hub *doctor.Hub `json:"hub,omitzero"` // nil unless the node is one

	Gateway       *GatewayStatus `json:"gateway,omitzero"`        // nil unless the node is one
	Registrations []stall.Status `json:"registrations,omitempty"` // with other gateways

	// Troubles are the things that the operator should see to.
	Troubles []string `json:"troubles"`
	// Carried are the tools that this start showed to another network than the last.
	Carried []string `json:"carried,omitempty"`
	// Config is the digest of the settings in force, to tell whether the file has moved on.
	Config protocol.Hash `json:"config"`
}

// URLs say where a node's servers are. One that does not run has none.
type URLs struct {
	AgentURL   string `json:"agent_url"`
	HTTPURL    string `json:"http_url"`    // of the AHP server, as its callers know it
	HTTPAddr   string `json:"http_addr"`   // the host and port that it listens on, which a proxy needs
	MetricsURL string `json:"metrics_url"` // has /metrics and /healthz
}

// A GatewayStatus says on what terms a node relays.
type GatewayStatus struct {
	Fee   ahp.Fee `json:"fee"`
	Keeps int64   `json:"keeps"` // seconds for which it gives out a settlement
}

// A Peer is a node, and how this one is connected to it.
type Peer struct {
	Who
	CallsItself string `json:"calls_itself,omitempty"` // its own words, which no KEY can stand for
	Path        string `json:"path"`                   // "direct", "relayed" or "away"; for the node itself, "here"
}

func (s *Session) peer(key protocol.Key) Peer {
	peer := Peer{s.who(key), s.Node.Discovery().NameOf(key), "here"}
	if key != s.Node.Key() {
		peer.Path = cmp.Or(string(s.Node.Network().Path(key)), "away")
	}
	return peer
}

// Who is a key, with the name that the operator gave it if any.
type Who struct {
	Key  protocol.Key `json:"key"`
	Name string       `json:"name,omitempty"`
}

// Called names a key for people: by the operator's name for it, else by its start.
func (w Who) Called() string {
	if w.Name != "" {
		return w.Name
	}
	return w.Key.Short()
}

func (s *Session) who(key protocol.Key) Who { return Who{key, s.Node.Reputation().NameOf(key)} }

// Status describes the node.
var Status = Op[None, NodeStatus]{"status", func(_ context.Context, s *Session, _ None) (NodeStatus, error) {
	key, net := s.Node.Key(), s.Node.Network()
	c, _ := s.Daemon.Config()
	status := NodeStatus{
		Key: key, DID: key.DID(), PeerID: key.PeerID().String(), Name: c.Name, PID: os.Getpid(),
		Place: s.place(), Addrs: net.DialAddrs(), Tools: s.countTools(), URLs: s.Daemon.URLs(), Carried: s.Daemon.Carried(), Config: c.Digest(),
	}
	if s.Node.Draining() {
		status.Troubles = append(status.Troubles, "the node is stopping, and takes no new calls")
	}
	for _, peer := range net.Peers() {
		status.Peers = append(status.Peers, s.peer(peer))
	}
	if err := s.Node.Err(); err != nil {
		status.Troubles = append(status.Troubles, err.Error())
	}
	for _, err := range net.DialFailures() {
		status.Troubles = append(status.Troubles, err.Error())
	}
	if status.Hub = s.Daemon.Hub(); status.Hub != nil && status.Hub.BrokerTrouble != "" {
		status.Troubles = append(status.Troubles, "no connection to the broker: "+status.Hub.BrokerTrouble)
	}
	if g := s.Node.Gateway(); g != nil {
		terms := g.Terms()
		status.Gateway = &GatewayStatus{terms.Fee, terms.Keeps}
	}
	status.Registrations = s.Node.Stalls()
	for _, r := range status.Registrations {
		if r.Problem != "" {
			status.Troubles = append(status.Troubles, doctor.Registration(r))
		}
	}
	status.Troubles = append(status.Troubles, s.unlisted()...)
	return status, nil
}}

// A DownRequest says whether to cut the calls under way short.
type DownRequest struct {
	Now bool `json:"now,omitzero"`
}

// A Stopping says what a node waits for before it stops.
type Stopping struct {
	Busy   bool    `json:"busy"`   // it has calls under way
	Within float64 `json:"within"` // the seconds that it gives them
}

// Down makes the node stop.
var Down = Op[DownRequest, Stopping]{"down", func(_ context.Context, s *Session, r DownRequest) (Stopping, error) {
	served, made := s.Node.Running()
	return Stopping{Busy: served+made > 0, Within: s.Daemon.Stop(r.Now).Seconds()}, nil
}}

// Keys lists the keys that the node knows of.
var Keys = Op[None, []Who]{"keys", func(_ context.Context, s *Session, _ None) (known []Who, _ error) {
	keys, err := s.Node.KnownKeys()
	for _, key := range keys {
		known = append(known, s.who(key))
	}
	return known, err
}}

// ResolveKey returns the key that a KEY stands for.
var ResolveKey = keyOp("resolve-key", func(_ context.Context, s *Session, key protocol.Key, _ KeyRequest) (*Who, error) {
	return new(s.who(key)), nil
})
