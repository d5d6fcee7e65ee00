package main

import (
	"bytes"
	"io"
	"net/http"
	"testing"

	"github.com/rogpeppe/go-internal/testscript"

	"github.com/souk/souk/node/hub"
	"github.com/souk/souk/protocol"
	"github.com/souk/souk/protocol/msg"
)

// TestDevices runs testdata/devices, which has one more command:
//
//	register URL NAME ID   register a new device with one capability
func TestDevices(t *testing.T) {
	testscript.Run(t, testscript.Params{
		Dir: "testdata/devices",
		Setup: func(env *testscript.Env) error {
			env.Defer(func() {
				if err := stopNodesUnder(env.WorkDir); err != nil {
					t.Error(err)
				}
			})
			return nil
		},
		Cmds: map[string]func(*testscript.TestScript, bool, []string){"on": on, "exits": exits, "json": hasMember, "keep": keep, "register": register},
	})
}

func register(ts *testscript.TestScript, _ bool, args []string) {
	read := func(response *http.Response, err error) *msg.Message {
		ts.Check(err)
		defer response.Body.Close()
		raw, err := io.ReadAll(response.Body)
		if ts.Check(err); response.StatusCode != http.StatusOK {
			ts.Fatalf("%s: %s", response.Status, raw)
		}
		m, err := msg.Open(raw)
		ts.Check(err)
		return m
	}
	me := msg.Ed25519(protocol.GenerateSigner())
	m, err := me.Compose(msg.TypeRegister, read(http.Get(args[0]+"/time?nonce=1")).Sender.Address(), hub.Declaration{
		Agent:        hub.Identity{DID: me.DID(), Name: args[1], Owner: "me\x1b[2J"},
		Capabilities: []hub.Capability{{ID: args[2]}}, Endpoint: hub.Endpoint{Protocol: "http"},
	})
	ts.Check(err)
	read(http.Post(args[0]+"/register", "application/json", bytes.NewReader(m.Bytes())))
}
