// Package config reads and edits a node's one settings file, config.toml. The
// file is optional, and may be written by hand: edits keep its comments.
package config

import (
	"cmp"
	"log/slog"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/souk/souk/node"
	"github.com/souk/souk/node/call"
	"github.com/souk/souk/node/gateway"
	"github.com/souk/souk/node/gateway/stall"
	"github.com/souk/souk/protocol"
	"github.com/souk/souk/protocol/tool"
)

// Config is the whole file.
type Config struct {
	Settings
	Tools map[string]Tool `toml:"tools"`
}

// Settings are what a node reads when it starts. docs/config.md describes each.
type Settings struct {
	Name     string   `toml:"name" json:"name"`
	Network  string   `toml:"network" json:"network"`
	Listen   []string `toml:"listen" json:"listen"`
	Announce []string `toml:"announce" json:"announce"`
	Peers    []string `toml:"peers" json:"peers"`
	Receipts string   `toml:"receipts" json:"receipts"`
	LogLevel string   `toml:"log_level" json:"log_level"`

	Metrics     string `toml:"metrics" json:"metrics"`
	StopTimeout string `toml:"stop_timeout" json:"stop_timeout"`

	AgentAddr string `toml:"agent_addr" json:"agent_addr"`
	HTTP      string `toml:"http" json:"http"`
	TLSCert   string `toml:"tls_cert" json:"tls_cert"`
	TLSKey    string `toml:"tls_key" json:"tls_key"`
	ProxiedAs string `toml:"proxied_as" json:"proxied_as"`

	Hub      bool   `toml:"hub" json:"hub"`
	HubAddr  string `toml:"hub_addr" json:"hub_addr"`
	HubClear bool   `toml:"hub_clear" json:"hub_clear"`
	MQTT     string `toml:"mqtt" json:"mqtt"` // may hold a password
	MQTTCA   string `toml:"mqtt_ca" json:"mqtt_ca"`

	Gateway       bool     `toml:"gateway" json:"gateway"`
	GatewayFee    Percent  `toml:"gateway_fee" json:"gateway_fee"`
	RegisterWith  []string `toml:"register_with" json:"register_with"`
	MaxGatewayFee Percent  `toml:"max_gateway_fee" json:"max_gateway_fee"`
	WithdrawAt    Sat      `toml:"withdraw_at" json:"withdraw_at"`

	Policy   string   `toml:"policy" json:"policy"`
	Gateways []string `toml:"gateways" json:"gateways"`
	// The numbers are pointers, since 0 is not their default.
	AHPDirect         *float64 `toml:"ahp_direct" json:"ahp_direct"`
	AHPUnknownGateway *float64 `toml:"ahp_unknown_gateway" json:"ahp_unknown_gateway"`
	AHPConsensus      *float64 `toml:"ahp_consensus" json:"ahp_consensus"`
}

// Path returns the settings file of the node in dir.
func Path(dir string) string { return filepath.Join(dir, "config.toml") }

// Digest is equal for equal settings and tools, and gives away none of their secrets.
func (c Config) Digest() protocol.Hash {
	text, _ := json.Marshal([]any{c.WithDefaults(), c.Tools}, json.Deterministic(true), jsontext.AllowInvalidUTF8(true))
	return protocol.HashOf(text)
}

// WithDefaults returns the settings with the defaults that have a name spelt out.
func (s Settings) WithDefaults() Settings {
	s.Receipts, s.LogLevel = cmp.Or(s.Receipts, string(call.PublishNotable)), cmp.Or(s.LogLevel, "info")
	s.Policy = strings.ToLower(cmp.Or(s.Policy, Voice))
	s.GatewayFee = cmp.Or(s.GatewayFee, Percent(gateway.DefaultFee.String()))
	s.MaxGatewayFee = cmp.Or(s.MaxGatewayFee, Percent(stall.DefaultMaxFee.String()))
	s.WithdrawAt = cmp.Or(s.WithdrawAt, Sat(stall.DefaultWithdrawAt.String()))
	s.StopTimeout = cmp.Or(s.StopTimeout, defaultStopTimeout)
	p := s.AHPPolicy()
	s.AHPDirect, s.AHPUnknownGateway, s.AHPConsensus = &p.Direct, &p.UnknownGateway, &p.Consensus
	return s
}

// Check reports the first setting that cannot be right.
func (s Settings) Check() error { return cmp.Or(s.checkEach(), s.checkTLS(), s.checkHub()) }

// checkEach checks the settings that can be wrong on their own.
func (s Settings) checkEach() error {
	_, err := s.Level()
	_, badBroker := s.Broker()
	return cmp.Or(err, badBroker, s.setGateways(new(node.Config)), s.checkReputation(), s.checkAddrs(), s.checkService(), s.Node(".").Check())
}

// Node returns settings that have passed Check as the library takes them.
func (s Settings) Node(dir string) node.Config {
	policy, _ := s.PolicyNamed(s.Policy)
	gateways, _ := s.gateways()
	c := node.Config{
		Dir: dir, Name: s.Name, Network: s.Network, Listen: s.Listen, Announce: s.Announce, Peers: s.Peers,
		Receipts: node.Publishing(strings.ToLower(s.Receipts)), Policy: policy, Gateways: gateways, Hub: s.Hub,
	}
	s.setGateways(&c)
	return c
}

// Level returns the least level that is logged.
func (s Settings) Level() (level slog.Level, _ error) {
	if level.UnmarshalText([]byte(s.WithDefaults().LogLevel)) != nil {
		return 0, protocol.Malformed.Errorf("log_level is debug, info, warn or error, not %.40q", s.LogLevel)
	}
	return level, nil
}

// ParseDuration is time.ParseDuration, with d for days and w for weeks, and
// nothing below zero.
func ParseDuration(text string) (time.Duration, error) {
	for suffix, unit := range map[string]time.Duration{"d": 24 * time.Hour, "w": 7 * 24 * time.Hour} {
		if digits, ok := strings.CutSuffix(text, suffix); ok {
			if n, err := strconv.ParseUint(digits, 10, 13); err == nil { // 13 bits of weeks cannot overflow
				return time.Duration(n) * unit, nil
			}
		}
	}
	d, err := time.ParseDuration(text)
	if err != nil || d < 0 {
		return 0, protocol.Malformed.Errorf("%.40q is not a duration such as 90s, 10m, 2h or 7d", text)
	}
	return d, nil
}

// ForAll returns, in order, the names of the tools that are meant for a whole network:
// the public ones and, unless onlyPublic, those for the members.
func (c Config) ForAll(onlyPublic bool) (names []string) {
	for name, t := range c.Tools {
		if t.Public || !onlyPublic && len(t.To) == 0 {
			names = append(names, name)
		}
	}
	slices.Sort(names)
	return names
}

// Find returns the name under which the file has a tool, however it is spelt.
func (c Config) Find(name string) (stored string, ok bool) {
	for stored := range c.Tools {
		if tool.Fold(stored) == tool.Fold(name) {
			return stored, true
		}
	}
	return "", false
}
