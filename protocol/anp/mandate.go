package anp

// Authority is how far an agent may go with offers.
type Authority string

// The levels of authority. None binds without a person.
const (
	NoAuthority           Authority = "none"
	ProposeOnly           Authority = "propose_only"
	BindWithHumanApproval Authority = "bind_with_human_approval"
)

// MayOffer reports whether the agent may make offers and counters.
func (a Authority) MayOffer() bool { return a == ProposeOnly || a.MayAccept() }

// MayAccept reports whether the agent may accept the other side's offer.
func (a Authority) MayAccept() bool { return a == BindWithHumanApproval }

// A Mandate is what a side declares that its agent may do. ANP calls it the envelope.
type Mandate struct {
	Party           string    `json:"party"`
	Agent           Agent     `json:"agent"`
	MayDiscuss      []string  `json:"may_discuss"`
	MayDisclose     []string  `json:"may_disclose"`
	WillNotDisclose []string  `json:"will_not_disclose,omitzero"`
	OfferAuthority  Authority `json:"offer_authority"`
	HumanContact    string    `json:"human_contact,omitempty"`
}

// An Agent is who acts under a mandate.
type Agent struct {
	Name       string `json:"name"`
	DeclaredAI bool   `json:"declared_ai"` // must be true
}

// ParseMandate reads an envelope strictly. An error names the path of the key at fault.
func ParseMandate(raw []byte) (*Mandate, error) {
	return parse("mandate", raw, MaxPayload, (*Mandate).read)
}

var (
	mandateShape = shapeOf("party agent may_discuss may_disclose offer_authority", "will_not_disclose human_contact")
	agentShape   = shapeOf("name declared_ai", "")
)

func (m *Mandate) read(r *reader) {
	r.object(mandateShape, func(name string) {
		switch name {
		case "party":
			m.Party = r.text(1, 160)
		case "agent":
			m.Agent.read(r)
		case "may_discuss":
			m.MayDiscuss = r.texts(1, 20, 120)
		case "may_disclose":
			m.MayDisclose = r.texts(0, 20, 120)
		case "will_not_disclose":
			m.WillNotDisclose = r.texts(0, 20, 120)
		case "offer_authority":
			m.OfferAuthority = oneOf(r, NoAuthority, ProposeOnly, BindWithHumanApproval)
		case "human_contact":
			m.HumanContact = r.text(0, 320)
		}
	})
}

func (a *Agent) read(r *reader) {
	r.object(agentShape, func(name string) {
		if name == "name" {
			a.Name = r.text(1, 160)
		} else if a.DeclaredAI = r.boolean(); !a.DeclaredAI {
			r.fail("must be true: an agent declares that it is an AI")
		}
	})
}
