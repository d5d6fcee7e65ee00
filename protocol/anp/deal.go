package anp

import (
	"cmp"
	"fmt"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/souk/souk/protocol"
)

// DealType is the "type" of a deal.
const DealType = "souk-deal"

// A Deal accepts an offer, which ANP itself cannot do. It binds once both sides
// have signed. Make one with Chain.Deal or OpenDeal, and change it only by Sign.
type Deal struct {
	V         int            `json:"v"`
	Type      string         `json:"type"`
	Session   string         `json:"session"`
	Vendor    protocol.Key   `json:"vendor"`
	Buyer     protocol.Key   `json:"buyer"`
	Offer     jsontext.Value `json:"offer"`
	OfferHash Hash           `json:"offer_hash"`
	Seq       int            `json:"seq"` // of the log's last event when the offer was accepted
	Head      Hash           `json:"head"`
	Starts    string         `json:"starts"`

	// Each is over the canonical form of the members above.
	VendorSig string `json:"vendor_sig,omitempty"`
	BuyerSig  string `json:"buyer_sig,omitempty"`
}

// Deal returns the unsigned deal for an offer's event, at the chain's head. The
// caller knows that the offer still stands, and that both sides have the authority.
func (c *Chain) Deal(offer *Event, starts time.Time) (*Deal, error) {
	d := &Deal{V: 1, Type: DealType, Session: c.Session, Vendor: c.Vendor, Buyer: c.Buyer,
		Offer: offer.Payload, OfferHash: offer.PayloadHash, Seq: c.Seq, Head: c.Head, Starts: FormatTime(starts)}
	if err := d.check(); err != nil {
		return nil, err
	}
	return d, nil
}

// OpenDeal returns a deal that one side or both have signed; see Complete.
func OpenDeal(raw []byte) (*Deal, error) {
	if len(raw) > MaxPayload+4096 {
		return nil, protocol.TooLarge.Errorf("deal: %d bytes is over the limit of %d", len(raw), MaxPayload+4096)
	}
	var d Deal
	if err := protocol.Decode(raw, &d, json.RejectUnknownMembers(true)); err != nil {
		return nil, fmt.Errorf("deal: %w", err)
	}
	if err := d.check(); err != nil {
		return nil, fmt.Errorf("deal: %w", err)
	}
	if d.VendorSig == "" && d.BuyerSig == "" {
		return nil, protocol.BadSignature.Errorf("deal: it is not signed")
	}
	signed := d.signed()
	for key, sig := range map[protocol.Key]string{d.Vendor: d.VendorSig, d.Buyer: d.BuyerSig} {
		if err := key.CheckSignature("deal", signed, sig); sig != "" && err != nil {
			return nil, err
		}
	}
	return &d, nil
}

func (d *Deal) check() error {
	if d.V != 1 || d.Type != DealType {
		return protocol.WrongType.Errorf("expected an object of type %q whose \"v\" is 1", DealType)
	}
	if err := (&Checkpoint{d.Session, d.Vendor, d.Buyer, d.Seq, d.Head, d.Vendor}).Check(); err != nil {
		return protocol.Malformed.Errorf("%v", err)
	}
	offer, err := ParseOffer(d.Offer)
	if err != nil {
		return err
	}
	if hash, err := HashPayload(d.Offer); err != nil || hash != d.OfferHash {
		return protocol.Mismatch.Errorf("offer_hash is not that of the offer")
	}
	starts, err := ParseTime(d.Starts)
	if err == nil && offer.Expired(starts) {
		err = protocol.Expired.Errorf("the offer expired at %s", offer.ExpiresAt)
	}
	return cmp.Or(err, offer.CheckAgreeable())
}

// Bytes returns the deal as canonical JSON.
func (d *Deal) Bytes() []byte {
	raw, _ := json.Marshal(d) // check has passed every member
	raw, _ = protocol.Canonical(raw)
	return raw
}

func (d *Deal) signed() []byte {
	bare := *d
	bare.VendorSig, bare.BuyerSig = "", ""
	return bare.Bytes()
}

// ID names the deal. Signatures do not change it.
func (d *Deal) ID() protocol.Hash { return protocol.Derive("deal", string(d.signed())) }

// StartTime returns when the term begins.
func (d *Deal) StartTime() time.Time {
	starts, _ := ParseTime(d.Starts)
	return starts
}

// Terms returns the prices that the deal sets.
func (d *Deal) Terms() ([]Term, error) {
	offer, err := ParseOffer(d.Offer)
	if err != nil {
		return nil, err
	}
	return offer.Terms()
}

// Sign adds a side's signature.
func (d *Deal) Sign(signer *protocol.Signer) error {
	switch signer.Key() {
	case d.Vendor:
		d.VendorSig = sign(signer, d.signed())
	case d.Buyer:
		d.BuyerSig = sign(signer, d.signed())
	default:
		return protocol.Mismatch.Errorf("%s is neither side of the deal", signer.Key())
	}
	return nil
}

// SignedBy reports whether a side has signed.
func (d *Deal) SignedBy(side Actor) bool {
	return side == Vendor && d.VendorSig != "" || side == Buyer && d.BuyerSig != ""
}

// Complete reports whether both sides have signed.
func (d *Deal) Complete() bool { return d.SignedBy(Vendor) && d.SignedBy(Buyer) }

// CheckLog reports why the deal does not follow from a verified log: at the
// deal's head its offer must stand, and both sides must have the authority.
func (d *Deal) CheckLog(l *Log) error {
	c, err := l.Start()
	if err != nil {
		return err
	}
	if c.Session != d.Session || c.Vendor != d.Vendor || c.Buyer != d.Buyer || d.Seq > len(l.Events) || l.Events[d.Seq-1].EventHash != d.Head {
		return protocol.Mismatch.Errorf("the deal is not of this log")
	}
	var table Table
	for i := range l.Events[:d.Seq] {
		table.Note(&l.Events[i])
	}
	if err := table.CheckAccept(table.OfferBy.Other()); err != nil {
		return err
	}
	if table.OfferHash != d.OfferHash {
		return protocol.Conflict.Errorf("the deal is not for the latest offer, which is event %d", table.OfferSeq)
	}
	return nil
}
