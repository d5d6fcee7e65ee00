package node

import (
	"cmp"
	"io"
	"slices"

	"github.com/souk/souk/node/gateway/link"
	"github.com/souk/souk/node/gateway/stall"
	"github.com/souk/souk/protocol"
	"github.com/souk/souk/protocol/ahp"
)

// Stalls returns how the node's registration stands with each gateway of Config.RegisterWith.
func (n *Node) Stalls() []stall.Status { return n.stay.Load().stalls.Statuses() }

// stalls returns the settings of the node's registrations.
func (c Config) stalls() (stall.Config, error) {
	config := stall.Config{
		Name: c.Name, MaxFee: *cmp.Or(c.MaxGatewayFee, new(stall.DefaultMaxFee)), WithdrawAt: cmp.Or(c.WithdrawAt, stall.DefaultWithdrawAt),
	}
	for _, text := range c.RegisterWith {
		place, err := link.ParsePlace(text)
		if err != nil {
			return config, err
		} else if !slices.Contains(config.Places, place) {
			config.Places = append(config.Places, place)
		}
	}
	switch {
	case len(config.Places) > stall.MaxGateways:
		return config, protocol.TooLarge.Errorf("a node registers with at most %d gateways", stall.MaxGateways)
	case config.MaxFee < 0 || config.MaxFee > ahp.MaxFee:
		return config, protocol.Malformed.Errorf("the most that a gateway may take is from 0%% to 100%%")
	case config.WithdrawAt < protocol.Sat:
		return config, protocol.Malformed.Errorf("earnings are withdrawn from a gateway at 1 sat or more")
	}
	return config, nil
}

// openStalls prepares the registrations, if there are any.
func (s *stay) openStalls(n *Node) error {
	config, err := n.config.stalls()
	if err != nil || len(config.Places) == 0 {
		return err
	}
	config.Path, config.Changed = s.path, &s.offered
	s.stalls = stall.Open(config)
	// It closes after the path, which ends its calls.
	s.parts = slices.Insert(s.parts, slices.Index(s.parts, io.Closer(s.path)), io.Closer(s.stalls))
	return nil
}
