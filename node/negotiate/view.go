package negotiate

import (
	"time"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/souk/souk/protocol"
	"github.com/souk/souk/protocol/anp"
)

// The kinds of approval that a desk asks for. The subject of each is a session's id, and its
// detail a Proposal.
const (
	ApproveOffer      = "offer"  // an agent's offer or counter-offer
	ApproveAcceptance = "accept" // an agent's acceptance
	ApproveDeal       = "deal"   // the other side has signed; denying it declines the offer
)

// A Proposal is what the operator is asked to approve.
type Proposal struct {
	Session string         `json:"session"`
	Kind    anp.Kind       `json:"kind,omitempty"` // of the event to send; none for an acceptance
	Offer   jsontext.Value `json:"offer"`
	Answers int            `json:"answers,omitzero"` // the event with the offer that is countered or accepted
	AgentID string         `json:"agent_id,omitempty"`
}

// An Opening says whom to negotiate with: a node by its key, or an ANP host by its URL.
type Opening struct {
	With protocol.Key

	URL     string
	Org     string // the host's handle for the buyer
	Sandbox bool   // the host's sandbox, in place of an Org

	// As is this node's side. Without it, that is the vendor's at a URL, and elsewhere the
	// buyer's, unless the node has a mandate as vendor alone.
	As anp.Actor
	// Mandate is a mandate file for this session, in place of the node's. Only the operator gives one.
	Mandate []byte
}

// A Status is where a negotiation stands.
type Status string

// A deal outlasts the close, so Agreed goes before Closed.
const (
	Ongoing  Status = "open"
	Accepted Status = "accepted" // the deal is signed, but not in force
	Agreed   Status = "agreed"   // it is
	Closed   Status = "closed"
	Broken   Status = "broken" // the two sides hold different logs; nothing more is sent or taken
)

// A Session is a negotiation in brief.
type Session struct {
	ID      string       `json:"id"`
	Status  Status       `json:"status"`
	As      anp.Actor    `json:"as"` // this node's side
	With    protocol.Key `json:"with"`
	Party   string       `json:"party"` // what the other side calls itself, made printable
	Host    bool         `json:"host"`  // the other side opened it
	HTTP    bool         `json:"http"`
	URL     string       `json:"url,omitempty"`
	Sandbox bool         `json:"sandbox"`
	Agent   string       `json:"agent,omitempty"` // the agent that opened it
	Opened  time.Time    `json:"opened"`
	Updated time.Time    `json:"updated"`
	Events  int          `json:"events"`
	Unsent  int          `json:"unsent"` // this side's events that the other has yet to get

	Offer      int       `json:"offer,omitzero"` // the event with the offer that stands, if one does
	OfferBy    anp.Actor `json:"offer_by,omitempty"`
	Expired    bool      `json:"expired,omitzero"`      // it is too late to sign for that offer
	AcceptedBy anp.Actor `json:"accepted_by,omitempty"` // who signed first
	// Countersigned says that this side has signed second. It binds if the first had not taken its signature back.
	Countersigned bool   `json:"countersigned,omitzero"`
	Deal          string `json:"deal,omitempty"`    // its id, once it is in force
	Trouble       string `json:"trouble,omitempty"` // why it is broken, or an acceptance was refused
}

// A Fate is what became of something that a Negotiator was asked to do.
type Fate string

// The fates.
const (
	Appended Fate = "appended" // both sides have it; of an acceptance, the signature
	Queued   Fate = "queued"   // it is on disk, and goes when the other side is back
	Waiting  Fate = "waiting"  // for the operator's approval
)

// An Outcome is the result of an act in a negotiation.
type Outcome struct {
	Fate     Fate    `json:"fate"`
	Seq      int     `json:"seq,omitzero"`    // the event's number, once it has one
	Delay    string  `json:"delay,omitempty"` // why it is queued
	Approval string  `json:"approval,omitempty"`
	Session  Session `json:"session"`
}

// A Draft is an event of this side that is not in the log.
type Draft struct {
	Kind    anp.Kind       `json:"kind"`
	Payload jsontext.Value `json:"payload"`
	Refusal string         `json:"refusal,omitempty"` // the host's; without one the draft is yet to go
}

// A Record is all that the node has of a negotiation.
type Record struct {
	Session Session  `json:"session"`
	Log     *anp.Log `json:"log"`
	// Checkpoints has this node's of the whole log, the other side's last, and one of the
	// other side's that disagrees with the log, if it gave one. A host over HTTP has only the
	// first, and its client none.
	Checkpoints []jsontext.Value `json:"checkpoints"`
	Deal        jsontext.Value   `json:"deal,omitzero"` // once both have signed
	Overreach   []anp.Flag       `json:"overreach"`
	Drafts      []Draft          `json:"drafts"`
	// Stale says why the host could not be asked for news, if it could not.
	Stale string `json:"stale,omitempty"`
}
