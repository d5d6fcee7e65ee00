package config

import (
	"os"
	"strings"
	"testing"

	"github.com/souk/souk/protocol"
	"github.com/souk/souk/protocol/ahp"
)

func TestGatewaySettings(t *testing.T) {
	if c := (Settings{GatewayFee: "3%"}).Node("."); c.Gateway != nil || *c.MaxGatewayFee != 10*ahp.Percent {
		t.Errorf("with no gateway, got %+v", c)
	}
	dir := t.TempDir()
	if err := os.WriteFile(Path(dir), []byte("gateway = true\ngateway_fee = 0\nmax_gateway_fee = '2.5 %'\nwithdraw_at = 50\n"), 0o600); err != nil {
		t.Fatal(err)
	}
	stored, err := Load(dir)
	if err != nil {
		t.Fatal(err)
	}
	if c := stored.Node(dir); *c.Gateway.Fee != 0 || *c.MaxGatewayFee != 250 || c.WithdrawAt != 50*protocol.Sat {
		t.Errorf("got %+v", c)
	}
	for words, s := range map[string]Settings{
		"gateway_fee":     {GatewayFee: "101%"},
		"max_gateway_fee": {MaxGatewayFee: "-1"},
		"withdraw_at":     {WithdrawAt: "0"},
		"nor its URL":     {RegisterWith: []string{"gateway.example.org"}},
	} {
		if err := s.Check(); err == nil || !strings.Contains(err.Error(), words) {
			t.Errorf("want %q, got %v", words, err)
		}
	}
}
