package sim

import (
	"context"
	"errors"
	"fmt"
	"testing"
	"time"

	"github.com/souk/souk/node"
	"github.com/souk/souk/node/hub"
	"github.com/souk/souk/protocol"
	"github.com/souk/souk/protocol/anp"
	"github.com/souk/souk/protocol/msg"
)

// Each Run begins at the same date, so the second has the clock set back by as long as the first took.
func TestAClockSetBackMakesNoCapturedRequestFresh(t *testing.T) {
	config, outsider := node.Config{Dir: t.TempDir(), Hub: true}, protocol.GenerateSigner()
	device := msg.Ed25519(outsider)
	var agent string
	kinds := map[string]func(*Node) (send func(*Node) error){
		"an ANP request": func(*Node) func(*Node) error {
			request := anp.SignRequest(outsider, "GET", "/", nil, time.Now())
			return func(n *Node) error {
				_, err := n.Negotiations().Authenticate(agent, request)
				return err
			}
		},
	}
	for typ, payload := range map[string]any{
		msg.TypeRegister: hub.Declaration{Agent: hub.Identity{DID: device.DID(), Name: "lamp"}, Endpoint: hub.Endpoint{Protocol: "http"}},
		msg.TypeDiscover: struct{}{},
		"message":        struct{}{},
	} {
		kinds[typ] = func(n *Node) func(*Node) error {
			m := must(device.Compose(typ, n.Hub().DID().Address(), payload))
			return func(n *Node) error {
				_, err := n.Hub().Receive(context.Background(), m.Bytes(), nil)
				return err
			}
		}
	}
	captured := map[string]func(*Node) error{}
	sendNew := func(t *testing.T, n *Node) {
		for name, sign := range kinds {
			send := sign(n)
			if err := send(n); err != nil {
				t.Fatalf("%s that is new: %v", name, err)
			} else if captured[name] == nil {
				captured[name] = send
			}
		}
	}

	Run(t, func(t *testing.T, net *Net) {
		n := net.Add(config)
		must(0, n.Negotiations().SetMandate(anp.Buyer, []byte(`{"party":"p","agent":{"name":"a","declared_ai":true},"may_discuss":["price"],
			"may_disclose":[],"will_not_disclose":[],"offer_authority":"bind_with_human_approval"}`)))
		agent = must(n.Negotiations().Register(fmt.Appendf(nil, `{"agent_name":"a","vendor_name":"v","contact_email":"a@v.example","public_key":%q,"proof":%q}`,
			anp.KeyText(outsider.Key()), anp.RegistrationProof(outsider)))).ID
		must(0, kinds[msg.TypeRegister](n)(n))
		for _, question := range must(n.Approvals().List()) {
			must(n.Approvals().Approve(t.Context(), question.ID))
		}
		sendNew(t, n)
		time.Sleep(49 * time.Hour) // by when a hub has forgotten the ids of messages too
		sendNew(t, n)
	})
	Run(t, func(t *testing.T, net *Net) {
		n := net.Add(config)
		for name, send := range captured {
			if err := send(n); !errors.Is(err, protocol.Expired) && !errors.Is(err, protocol.Unauthorized) {
				t.Errorf("the replay of %s gives %v", name, err)
			}
		}
		sendNew(t, n)
	})
}
