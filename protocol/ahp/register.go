package ahp

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/souk/souk/protocol"
	"github.com/souk/souk/protocol/tool"
)

// Where a gateway is reached over HTTP. The first two are WebSockets.
const (
	RegisterPath    = "/gateway/register"
	SessionPath     = "/gateway/session"
	DirectoryPath   = "/gateway/directory"
	SettlementsPath = "/gateway/settlements"
)

// Limits of a registration.
const (
	MaxRegistration = 1 << 20 // bytes
	MaxAudience     = 256     // keys
	MaxRevocations  = 64
)

// RegistrationBody offers a provider's tools to one audience through one gateway (AHP 7.1).
type RegistrationBody struct {
	Principal   protocol.Key `json:"principal"`
	Name        string       `json:"name,omitempty"`
	Keys        Binding      `json:"keys"`
	Revocations []Revocation `json:"revocations,omitempty"`
	Tools       []Listing    `json:"tools"`
	Audience    *Audience    `json:"audience,omitzero"` // nil is everybody
	Time        int64        `json:"ts"`

	// Gateway and Challenge are those of the link's hello, so it is good on no other link.
	Gateway   protocol.Key `json:"gateway"`
	Challenge string       `json:"challenge"`
	Fee       Fee          `json:"fee"` // that the provider accepts
}

// A Listing is a tool in a registration. SignRegistration derives AHP's path, cost and unit.
type Listing struct {
	Path string `json:"path"`
	Cost string `json:"cost"`
	Unit string `json:"unit"`
	Capability
}

// An Audience is who may see and call the tools of a registration.
type Audience struct {
	MembersOf string         `json:"members_of,omitempty"` // the id of the provider's network
	Keys      []protocol.Key `json:"keys,omitempty"`
}

// Admits reports whether a key, which may be a member of the gateway's network, is in the audience.
// That network may not be the provider's: either can leave or fork without the other.
func (a *Audience) Admits(key protocol.Key, network string, isMember bool) bool {
	return a == nil || isMember && a.MembersOf == network || !key.IsZero() && slices.Contains(a.Keys, key)
}

// A Registration is a RegistrationBody that its principal signed.
type Registration struct {
	RegistrationBody
	protocol.Signed
}

// Format implements protocol.Statement.
func (*RegistrationBody) Format() protocol.Format {
	return protocol.Format{Type: "ahp-register", MaxSize: MaxRegistration}
}

// Author implements protocol.Statement.
func (r *RegistrationBody) Author() protocol.Key { return r.Principal }

// Check implements protocol.Statement.
func (r *RegistrationBody) Check() error {
	switch {
	case len(r.Tools) > MaxCapabilities:
		return tooManyTools()
	case len(r.Revocations) > MaxRevocations:
		return fmt.Errorf("it has more than %d revocations", MaxRevocations)
	case r.Audience != nil && len(r.Audience.Keys) > MaxAudience:
		return fmt.Errorf("its audience has more than %d keys", MaxAudience)
	case r.Keys.Sign != r.Principal:
		return errors.New(`"keys" are another principal's`)
	case r.Fee < 0 || r.Fee > MaxFee:
		return errors.New(`"fee" is outside 0% to 100%`)
	}
	names := make(toolNames, len(r.Tools))
	for _, t := range r.Tools {
		if err := t.Check(); err != nil {
			return err
		}
		if cost, err := protocol.ParseAmount(t.Cost, t.Unit); err != nil || cost != t.Price || t.Path != ToolPath(t.Name) {
			return fmt.Errorf("the path or cost of %q is not its name or price", t.Name)
		}
		if err := names.add(t.Name); err != nil {
			return err
		}
	}
	for _, revocation := range r.Revocations {
		if revocation.Principal != r.Principal {
			return errors.New("one of its revocations is another principal's")
		} else if err := revocation.Verify(); err != nil {
			return err
		}
	}
	return cmp.Or(
		needKey("principal", r.Principal),
		checkLabel("name", r.Name, MaxNodeName),
		needKey("gateway", r.Gateway),
		needLabel("challenge", r.Challenge, maxWord),
		checkCount("ts", r.Time),
		r.Keys.Verify(),
	)
}

// CheckTime refuses a registration whose binding has run out by now, or that revokes its own keys.
func (r *RegistrationBody) CheckTime(now time.Time) error {
	for _, revocation := range r.Revocations {
		if revocation.EndsPrincipal() || revocation.Revoke == r.Keys.Encrypt.String() {
			return protocol.Expired.Errorf("%s has revoked a key in this registration", r.Principal.Short())
		}
	}
	return r.Keys.CheckTime(now)
}

// Find returns the tool at a ToolPath, whatever its case, or nil.
func (r *RegistrationBody) Find(path string) *Capability {
	name := tool.Fold(ToolName(path))
	for i := range r.Tools {
		if t := &r.Tools[i]; t.Path == path || tool.Fold(t.Name) == name {
			return &t.Capability
		}
	}
	return nil
}

// SignRegistration signs a registration as its principal.
func SignRegistration(signer *protocol.Signer, body RegistrationBody) (*Registration, error) {
	body.Tools = slices.Clone(body.Tools)
	for i, t := range body.Tools {
		body.Tools[i] = Listing{Path: ToolPath(t.Name), Cost: t.Price.String(), Unit: "sat", Capability: t.Capability}
	}
	r := &Registration{RegistrationBody: body}
	return sign(signer, r, &r.RegistrationBody, &r.Signed)
}

// OpenRegistration verifies a registration, with its binding and revocations. It checks
// no clock (see CheckTime), nor which gateway and link it is for.
func OpenRegistration(raw []byte) (*Registration, error) {
	// As in a manifest, three bytes of JSON can make a whole struct.
	if len(raw) <= MaxRegistration && bytes.Count(raw, []byte(",")) >= MaxCapabilities {
		var lists struct {
			Tools       []skipped `json:"tools"`
			Revocations []skipped `json:"revocations"`
		}
		protocol.Decode(raw, &lists) // any other fault is found below
		if len(lists.Tools) > MaxCapabilities || len(lists.Revocations) > MaxRevocations {
			return nil, protocol.Malformed.Errorf("ahp-register: it lists more than %d tools or %d revocations", MaxCapabilities, MaxRevocations)
		}
	}
	r := new(Registration)
	return open(raw, r, &r.RegistrationBody, &r.Signed)
}
