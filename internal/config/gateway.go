package config

import (
	"fmt"

	"github.com/souk/souk/node"
	"github.com/souk/souk/node/gateway"
	"github.com/souk/souk/protocol"
	"github.com/souk/souk/protocol/ahp"
)

// Percent is a fee as it was written. In the file it is text or a number.
type Percent string

// UnmarshalText takes a TOML number as Sat does.
func (p *Percent) UnmarshalText(text []byte) error { return (*Sat)(p).UnmarshalText(text) }

// setGateways gives c the settings for being a gateway, and for registering with others.
func (s Settings) setGateways(c *node.Config) error {
	s = s.WithDefaults()
	fee, err := ahp.ParseFee(string(s.GatewayFee))
	if err != nil {
		return fmt.Errorf("gateway_fee: %w", err)
	}
	most, err := ahp.ParseFee(string(s.MaxGatewayFee))
	if err != nil {
		return fmt.Errorf("max_gateway_fee: %w", err)
	}
	enough, err := ParseSat(string(s.WithdrawAt))
	if err != nil || enough < protocol.Sat {
		return protocol.Malformed.Errorf("withdraw_at is 1 sat or more, not %.40q", s.WithdrawAt)
	}
	c.RegisterWith, c.MaxGatewayFee, c.WithdrawAt = s.RegisterWith, &most, enough
	if s.Gateway {
		c.Gateway = &gateway.Settings{Fee: &fee, URL: s.ProxiedAs}
	}
	return nil
}
