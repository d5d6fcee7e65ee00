package hub

import (
	"bytes"
	"strings"
	"testing"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/souk/souk/protocol"
	"github.com/souk/souk/protocol/msg"
)

func FuzzDeclaration(f *testing.F) {
	const sender msg.DID = "did:key:z6Mkon3Necd6NkkyfoGoHxid2znGc59LU3K7mubaRcFbLfLX"
	for _, rest := range []string{
		`"capabilities":[{"id":"read","type":"heat","input_schema":{"unit":"string","at":"a time","n":1},"room":["hall"],"timeout":1.5}]`,
		`"capabilities":[{"id":"a","tool":"other.b","output_schema":{"type":"object","properties":{}}}],"groups":["group:My_Home","my-home"]`,
		`"capabilities":[{"id":"a-b"},{"id":"A_B"}]`,
		`"capabilities":[{"id":"a\u001b[2J"},null]`,
		`"capabilities":[{"id":"a","input_schema":null,"tag":"\u2028<"}]`,
	} {
		f.Add([]byte(`{"agent":{"did":"` + string(sender) + `","name":"thermo","owner":"\u001b"},"endpoint":{"protocol":"WSS","address":"x"},` + rest + `}`))
	}
	f.Fuzz(func(t *testing.T, payload []byte) {
		d, err := parseDeclaration(payload, sender)
		if err != nil {
			return
		}
		if d.Agent.DID != sender || d.Endpoint.Address != "" || strings.ContainsFunc(d.Agent.Owner+question(d, nil).Summary, protocol.IsControl) {
			t.Fatalf("it took %s", d.encode())
		}
		// An approval is matched to its declaration by these bytes, also after a restart.
		stored := new(Declaration)
		if err := protocol.Decode(d.encode(), stored); err != nil || !bytes.Equal(stored.encode(), d.encode()) {
			t.Fatalf("%s is read back as %s: %v", d.encode(), stored.encode(), err)
		} else if _, added := d.within(stored); len(added) > 0 {
			t.Fatalf("its own approval does not cover %q", added)
		}
		for _, c := range d.Capabilities {
			if schema, err := schemaOf(c.InputSchema); c.Tool != d.Agent.Name+"."+c.ID || err == nil && schema != "" && !jsontext.Value(schema).IsValid() {
				t.Fatalf("the tool %q has the schema %s", c.Tool, schema)
			}
		}
	})
}
