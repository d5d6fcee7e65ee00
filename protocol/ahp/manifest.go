package ahp

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/souk/souk/protocol"
	"github.com/souk/souk/protocol/tool"
)

// Limits of a manifest. Sizes are in bytes.
const (
	MaxManifest     = 4 << 20
	MaxCapabilities = 1000
	MaxAbout        = 8 << 10
	MaxSchema       = 64 << 10
	MaxAddrs        = 32
	MaxNodeName     = 64
	maxAddr         = 1 << 10
	maxRails        = 16
)

// ManifestBody says who a node is and what it offers: AHP's manifest (4.1),
// with what a network without origins needs besides.
type ManifestBody struct {
	AHP       string       `json:"ahp"` // "1"
	Name      string       `json:"name,omitempty"`
	Principal protocol.Key `json:"principal"`
	Keys      Binding      `json:"keys"`
	Rails     []string     `json:"rails"`

	Seq          int64        `json:"seq"`     // a counter; the higher replaces the lower
	Expires      int64        `json:"expires"` // binds those who got it second-hand
	Addrs        []string     `json:"addrs"`   // multiaddrs
	Capabilities []Capability `json:"capabilities"`

	// For is set on a manifest made for one caller. It may list private tools,
	// and is never forwarded.
	For protocol.Key `json:"for,omitzero"`
	// Partial is set when capabilities or their schemas were left out for size.
	Partial bool `json:"partial,omitzero"`
}

// A Capability describes one tool.
type Capability struct {
	Name         string         `json:"name"`
	About        string         `json:"description,omitempty"`
	Type         string         `json:"type,omitempty"`
	Model        string         `json:"model,omitempty"`
	InputSchema  jsontext.Value `json:"input_schema,omitzero"`
	OutputSchema jsontext.Value `json:"output_schema,omitzero"`
	tool.Pricing
	Safe        bool         `json:"safe,omitzero"`    // to repeat
	Private     bool         `json:"private,omitzero"` // not meant for the whole network
	Timeout     int64        `json:"timeout,omitzero"` // seconds
	Reliability *Reliability `json:"reliability,omitzero"`
}

// Reliability is a tool's record as its own provider measured it.
type Reliability struct {
	Calls       int64   `json:"calls"`
	SuccessRate float64 `json:"success_rate"`
	AverageMS   int64   `json:"average_time_ms"`
}

// A Manifest is a ManifestBody that its principal signed.
type Manifest struct {
	ManifestBody
	protocol.Signed
}

// Format implements protocol.Statement.
func (*ManifestBody) Format() protocol.Format {
	return protocol.Format{Type: "ahp-manifest", MaxSize: MaxManifest}
}

// Author implements protocol.Statement.
func (m *ManifestBody) Author() protocol.Key { return m.Principal }

// Check implements protocol.Statement.
func (m *ManifestBody) Check() error {
	switch {
	case m.AHP != "1":
		return errors.New(`"ahp" must be "1"`)
	case len(m.Capabilities) > MaxCapabilities:
		return tooManyTools()
	case m.Keys.Sign != m.Principal:
		return errors.New(`"keys" are another principal's`)
	}
	names := make(toolNames, len(m.Capabilities))
	for _, c := range m.Capabilities {
		if err := c.Check(); err != nil {
			return err
		}
		if err := names.add(c.Name); err != nil {
			return err
		}
		if c.Private && m.For.IsZero() {
			return errors.New("it lists a private tool, and is not for one caller")
		}
	}
	return cmp.Or(
		needKey("principal", m.Principal),
		checkLabel("name", m.Name, MaxNodeName),
		checkLabels("addrs", m.Addrs, MaxAddrs, maxAddr),
		checkLabels("rails", m.Rails, maxRails, maxWord),
		checkCount("seq", m.Seq),
		checkCount("expires", m.Expires),
		m.Keys.Verify(),
	)
}

// toolNames is the folded names that a list has had so far.
type toolNames map[string]bool

func (seen toolNames) add(name string) error {
	folded := tool.Fold(name)
	if seen[folded] {
		return fmt.Errorf("it lists %q twice", name)
	}
	seen[folded] = true
	return nil
}

// Check reports what keeps a capability out of a manifest.
func (c *Capability) Check() error {
	if err := tool.CheckName(c.Name); err != nil {
		return err
	}
	err := cmp.Or(
		checkText("description", c.About, MaxAbout),
		checkLabel("type", c.Type, tool.MaxName),
		checkLabel("model", c.Model, maxModel),
		checkSchema("input_schema", c.InputSchema),
		checkSchema("output_schema", c.OutputSchema),
		c.Pricing.Check(),
		checkCount("timeout", c.Timeout),
		c.Reliability.check(),
	)
	if err != nil {
		return protocol.Malformed.Errorf("tool %q: %v", c.Name, err)
	}
	return nil
}

// checkSchema judges a schema as a reader will meet it: in canonical form, three
// levels down. One bad schema would otherwise spoil the whole manifest.
func checkSchema(member string, schema jsontext.Value) error {
	if schema == nil {
		return nil
	}
	const before, after = `[[{"":`, `}]]`
	canonical, err := protocol.Canonical(slices.Concat([]byte(before), schema, []byte(after)))
	if err != nil {
		return fmt.Errorf("%q: %w", member, err)
	}
	if len(canonical)-len(before+after) > MaxSchema {
		return fmt.Errorf("%q is over the limit of %d bytes", member, MaxSchema)
	}
	return nil
}

func (r *Reliability) check() error {
	if r == nil {
		return nil
	}
	if !(r.SuccessRate >= 0 && r.SuccessRate <= 1) {
		return errors.New(`"success_rate" is outside 0 to 1`)
	}
	return cmp.Or(checkCount("calls", r.Calls), checkCount("average_time_ms", r.AverageMS))
}

// CheckTime refuses a manifest that has run out by now. It is for manifests that
// came second-hand: one from its own principal is current whatever the clocks say.
func (m *ManifestBody) CheckTime(now time.Time) error {
	return cmp.Or(checkExpiry("manifest", m.Expires, now), m.Keys.CheckTime(now))
}

// SignManifest signs a manifest as its principal.
func SignManifest(signer *protocol.Signer, body ManifestBody) (*Manifest, error) {
	body.AHP = "1"
	m := &Manifest{ManifestBody: body}
	return sign(signer, m, &m.ManifestBody, &m.Signed)
}

// OpenManifest verifies a manifest and its binding. It checks no clock: see CheckTime.
func OpenManifest(raw []byte) (*Manifest, error) {
	// Three bytes of JSON can make a whole Capability, so count them first.
	if len(raw) <= MaxManifest && bytes.Count(raw, []byte(",")) >= MaxCapabilities {
		var lists struct {
			Capabilities []skipped `json:"capabilities"`
		}
		protocol.Decode(raw, &lists) // any other fault is found below
		if len(lists.Capabilities) > MaxCapabilities {
			return nil, protocol.Malformed.Errorf("ahp-manifest: %v", tooManyTools())
		}
	}
	m := new(Manifest)
	return open(raw, m, &m.ManifestBody, &m.Signed)
}

func tooManyTools() error { return fmt.Errorf("it lists more than %d tools", MaxCapabilities) }

// skipped stands for any JSON value, and takes no memory.
type skipped struct{}

func (*skipped) UnmarshalJSONFrom(dec *jsontext.Decoder) error { return dec.SkipValue() }
