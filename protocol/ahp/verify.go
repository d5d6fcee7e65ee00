package ahp

import (
	"cmp"
	"time"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/souk/souk/protocol"
)

// Verify checks any signed object of this package, with its expiry, and says
// what it is. It also takes a receipt paired with its settlement, as
// {"receipt": …, "settlement": …}, and an anchored rating. The type is empty if it cannot be told.
func Verify(raw []byte, now time.Time) (typ string, err error) {
	var shape struct {
		Type    string         `json:"type"`
		Binding jsontext.Value `json:"binding"`
		Revoke  jsontext.Value `json:"revoke"`

		Rating     jsontext.Value `json:"rating"`
		Receipt    jsontext.Value `json:"receipt"`
		Settlement jsontext.Value `json:"settlement"`
	}
	if err := protocol.Decode(raw, &shape); err != nil {
		return "", err
	}
	switch typ = shape.Type; {
	case typ == "ahp-receipt":
		_, err = OpenReceipt(raw)
	case typ == "ahp-settlement":
		_, err = OpenSettlement(raw)
	case typ == "ahp-rating":
		_, err = OpenRating(raw)
	case typ == "souk-complaint":
		_, err = OpenComplaint(raw)
	case typ == "souk-vouches":
		_, err = OpenVouches(raw)
	case typ == "ahp-envelope":
		_, err = OpenEnvelope(raw)
	case typ == "souk-auth":
		_, err = OpenProof(raw)
	case typ == "ahp-usage":
		_, err = OpenTrailer(raw)
	case typ == "ahp-register":
		var r *Registration
		if r, err = OpenRegistration(raw); err == nil {
			err = r.CheckTime(now)
		}
	case typ == "ahp-manifest":
		var m *Manifest
		if m, err = OpenManifest(raw); err == nil {
			err = m.CheckTime(now)
		}
	case typ != "":
		return "", protocol.WrongType.Errorf("there is no signed object of type %.60q", typ)
	case shape.Rating != nil:
		typ = "ahp-rating"
		_, err = OpenAnchoredRating(raw)
	case shape.Receipt != nil:
		typ = "ahp-receipt"
		_, _, err = OpenPapers(shape.Receipt, shape.Settlement)
	case shape.Binding != nil:
		var b Binding
		typ, err = "ahp-binding", protocol.Decode(raw, &b)
		err = cmp.Or(err, b.Verify(), b.CheckTime(now))
	case shape.Revoke != nil:
		var r Revocation
		typ, err = "ahp-revocation", protocol.Decode(raw, &r)
		err = cmp.Or(err, r.Verify())
	default:
		return "", protocol.WrongType.Errorf(`this is not a signed object: it has no "type"`)
	}
	return typ, err
}

// OpenPapers verifies the two objects that end a call, and that they tell of the
// same trade.
func OpenPapers(rawReceipt, rawSettlement []byte) (*Receipt, *Settlement, error) {
	r, err := OpenReceipt(rawReceipt)
	if err != nil {
		return nil, nil, err
	}
	s, err := r.OpenSettlement(rawSettlement)
	if err != nil {
		return nil, nil, err
	}
	return r, s, nil
}

// OpenSettlement verifies a settlement, and that it tells of the same trade as the receipt.
func (r *ReceiptBody) OpenSettlement(raw []byte) (*Settlement, error) {
	if len(raw) == 0 {
		return nil, protocol.Malformed.Errorf("the receipt came without its settlement")
	}
	s, err := openSettlementOf(r, raw)
	if err != nil {
		return nil, err
	}
	var member string
	switch {
	case r.Settlement != s.ID:
		member = "the settlement's id"
	case r.Provider != s.Provider || r.Consumer != s.Consumer:
		member = "the parties"
	case r.Tool != s.Tool || r.Model != s.Model:
		member = "the tool"
	case r.Charge() != s.Charge() || r.Usage != s.Usage && !s.omitsUsage():
		member = "the amount or usage"
	default:
		return s, nil
	}
	return nil, protocol.Mismatch.Errorf("the receipt and the settlement disagree on %s", member)
}
