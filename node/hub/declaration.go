package hub

import (
	"cmp"
	"slices"
	"strings"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/souk/souk/node/access"
	"github.com/souk/souk/protocol"
	"github.com/souk/souk/protocol/msg"
	"github.com/souk/souk/protocol/tool"
)

// A Declaration is the payload of a register.
type Declaration struct {
	Agent        Identity     `json:"agent"`
	Capabilities []Capability `json:"capabilities"`
	Endpoint     Endpoint     `json:"endpoint"`
	Groups       []string     `json:"groups,omitempty"`
}

// An Identity is who a device says that it is.
type Identity struct {
	DID   msg.DID `json:"did"`
	Name  string  `json:"name"`
	Owner string  `json:"owner,omitempty"`
}

// An Endpoint is a way to send envelopes.
type Endpoint struct {
	Protocol string `json:"protocol"`
	Address  string `json:"address,omitempty"`
}

// A Capability is something that a device does, or a node's tool.
type Capability struct {
	ID           string         `json:"id"`
	Tool         string         `json:"tool,omitempty"` // its name on the network, which the hub gives it
	Type         string         `json:"type,omitempty"`
	Summary      string         `json:"summary,omitempty"`
	InputSchema  jsontext.Value `json:"input_schema,omitzero"`
	OutputSchema jsontext.Value `json:"output_schema,omitzero"`
	Safe         bool           `json:"safe,omitzero"`
	Timeout      float64        `json:"timeout,omitzero"` // seconds
	Tags         jsontext.Value `json:",embed"`           // every other member
}

// A Standing is the payload of the ack of a register or a heartbeat.
type Standing struct {
	ReplyTo string   `json:"reply_to"`
	Status  Status   `json:"status"`
	Name    string   `json:"name"`
	Waiting []string `json:"waiting,omitempty"` // what an approved device has added
}

// A Status is what the operator has said of a device.
type Status string

// The statuses.
const (
	Pending  Status = "pending"
	Approved Status = "approved"
	Denied   Status = "denied"
)

var protocols = map[string]string{
	"ws": overWS, "wss": overWS, "websocket": overWS, "mqtt": overMQTT, "mqtts": overMQTT, "http": overHTTP, "https": overHTTP,
}

// parseDeclaration returns a sender's declaration in one spelling.
func parseDeclaration(payload []byte, sender msg.DID) (*Declaration, error) {
	if len(payload) > maxDeclaration {
		return nil, protocol.TooLarge.Errorf("a declaration is at most %d bytes", maxDeclaration)
	} else if msg.Depth(payload) > maxDepth {
		return nil, protocol.TooLarge.Errorf("a declaration nests at most %d deep", maxDepth)
	}
	d := new(Declaration)
	if err := protocol.Decode(payload, d); err != nil {
		return nil, protocol.Malformed.Errorf("the declaration: %v", err)
	}
	d.Endpoint = Endpoint{Protocol: protocols[strings.ToLower(d.Endpoint.Protocol)]}
	d.Agent.Owner = protocol.Printable(d.Agent.Owner, 100)
	switch name := d.Agent.Name; {
	case d.Agent.DID == "":
		return nil, protocol.Malformed.Errorf("the declaration has no agent.did")
	case d.Agent.DID != sender:
		return nil, protocol.Mismatch.Errorf("%s cannot register under another's DID, %s", sender, d.Agent.DID)
	case access.CheckName(name) != nil || strings.Contains(name, "."): // a.b and c would be a and b.c
		return nil, protocol.Malformed.Errorf("%.60q cannot name a device", name).
			WithHint("use up to 40 of the letters a to z, digits, _ and -, and start with a letter or digit")
	case d.Endpoint.Protocol == "":
		return nil, protocol.Malformed.Errorf("endpoint.protocol must be mqtt, ws or http")
	case len(d.Capabilities) > maxCapabilities || len(d.Groups) > maxGroups:
		return nil, protocol.TooLarge.Errorf("a device has at most %d capabilities and %d groups", maxCapabilities, maxGroups)
	}
	for i := range d.Capabilities {
		c := &d.Capabilities[i]
		c.Tool = d.Agent.Name + "." + c.ID
		if err := cmp.Or(tool.CheckName(c.ID), tool.CheckName(c.Tool)); err != nil {
			return nil, protocol.Malformed.Errorf("the id of capability %d: %v", i+1, err)
		} else if d.capability(c.ID) != c {
			return nil, protocol.Malformed.Errorf("two capabilities have the id %q", c.ID)
		} else if c.Timeout < 0 || c.Timeout > tool.MaxTimeout.Seconds() {
			return nil, protocol.Malformed.Errorf("the timeout of %q must be 0 to %.0f seconds", c.ID, tool.MaxTimeout.Seconds())
		}
	}
	for i, name := range d.Groups {
		group, err := msg.Group(strings.TrimPrefix(name, "group:"))
		if err != nil {
			return nil, err
		}
		d.Groups[i], _ = group.Group()
	}
	slices.Sort(d.Groups)
	d.Groups = slices.Compact(d.Groups)
	return d, nil
}

func (d *Declaration) capability(id string) *Capability {
	id = tool.Fold(id)
	for i := range d.Capabilities {
		if tool.Fold(d.Capabilities[i].ID) == id {
			return &d.Capabilities[i]
		}
	}
	return nil
}

// within returns the part of a declaration that an earlier approval covers, and names the rest.
func (d *Declaration) within(approved *Declaration) (part *Declaration, added []string) {
	part = &Declaration{Agent: d.Agent, Endpoint: d.Endpoint}
	for _, c := range d.Capabilities {
		if approved.capability(c.ID) != nil {
			part.Capabilities = append(part.Capabilities, c)
		} else {
			added = append(added, c.ID)
		}
	}
	for _, group := range d.Groups {
		if slices.Contains(approved.Groups, group) {
			part.Groups = append(part.Groups, group)
		} else {
			added = append(added, "group:"+group)
		}
	}
	return part, added
}

// encode returns nil for nil.
func (d *Declaration) encode() []byte {
	if d == nil {
		return nil
	}
	raw, _ := json.Marshal(d) // it was decoded from JSON
	return raw
}

var plainTypes = []string{"string", "number", "integer", "boolean", "object", "array"}

// schemaOf returns the JSON Schema that a declared one stands for. That may be one already,
// or names with words for their types, of which those that JSON lacks become descriptions.
func schemaOf(declared jsontext.Value) (string, error) {
	if len(declared) == 0 {
		return "", nil
	}
	var members map[string]any
	if err := protocol.Decode(declared, &members); err != nil {
		return "", protocol.Malformed.Errorf("a schema must be an object")
	}
	if _, has := members["properties"].(map[string]any); members["type"] == "object" && (has || len(members) == 1) {
		return string(declared), nil
	}
	for name, kind := range members {
		word, isWord := kind.(string)
		switch plain := strings.ToLower(word); {
		case slices.Contains(plainTypes, plain):
			members[name] = map[string]string{"type": plain}
		case isWord:
			members[name] = map[string]string{"description": word}
		default:
			members[name] = struct{}{}
		}
	}
	schema, err := json.Marshal(map[string]any{"type": "object", "properties": members}, json.Deterministic(true))
	return string(schema), err
}
