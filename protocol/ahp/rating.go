package ahp

import (
	"cmp"
	"fmt"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/souk/souk/protocol"
)

// Limits of a rating.
const (
	MaxTags           = 8
	MaxTag            = 48      // bytes
	MaxAnchoredRating = 5 << 10 // bytes
)

// RatingBody is a consumer's opinion of one call (AHP 9.2).
type RatingBody struct {
	Settlement SettlementID `json:"settlement"`
	Subject    protocol.Key `json:"subject"`
	SubjectKey EncryptKey   `json:"subject_key,omitzero"`
	Rater      protocol.Key `json:"rater"`
	Score      int          `json:"score"` // 1 to 5
	Tags       []string     `json:"tags,omitempty"`
	Time       int64        `json:"ts"`
}

// A Rating is a RatingBody that its rater signed. It counts for nothing until
// it is anchored.
type Rating struct {
	RatingBody
	protocol.Signed
}

// Format implements protocol.Statement.
func (*RatingBody) Format() protocol.Format {
	return protocol.Format{Type: "ahp-rating", MaxSize: 2 << 10}
}

// Author implements protocol.Statement.
func (r *RatingBody) Author() protocol.Key { return r.Rater }

// Check implements protocol.Statement.
func (r *RatingBody) Check() error {
	if r.Score < 1 || r.Score > 5 {
		return fmt.Errorf("the score must be from 1 to 5, not %d", r.Score)
	}
	return cmp.Or(
		checkLabels("tags", r.Tags, MaxTags, MaxTag),
		checkID("settlement", r.Settlement),
		needKey("subject", r.Subject),
		needKey("rater", r.Rater),
		checkCount("ts", r.Time),
	)
}

// SignRating signs a rating as its rater.
func SignRating(signer *protocol.Signer, body RatingBody) (*Rating, error) {
	r := &Rating{RatingBody: body}
	return sign(signer, r, &r.RatingBody, &r.Signed)
}

// OpenRating verifies a rating's signature, and nothing about its settlement.
func OpenRating(raw []byte) (*Rating, error) {
	r := new(Rating)
	return open(raw, r, &r.RatingBody, &r.Signed)
}

// An AnchoredRating is a rating with the settlement that proves the rater made
// the call. It is the form in which ratings travel.
type AnchoredRating struct {
	Rating     *Rating
	Settlement *Settlement
}

// Anchor checks that a rating is about this settlement, by its consumer, of its
// provider (AHP 9.2). Anybody can sign a settlement as its gateway, the rater
// too, so whether that key is believed is for the caller to judge.
func Anchor(rating *Rating, settlement *Settlement) (*AnchoredRating, error) {
	switch {
	case rating.Settlement != settlement.ID:
		return nil, protocol.Mismatch.Errorf("the rating is of settlement %s, not %s", rating.Settlement, settlement.ID)
	case rating.Rater != settlement.Consumer:
		return nil, protocol.Mismatch.Errorf("the rater %s did not make the call", rating.Rater)
	case rating.Subject != settlement.Provider:
		return nil, protocol.Mismatch.Errorf("the rating's subject %s did not serve the call", rating.Subject)
	}
	return &AnchoredRating{Rating: rating, Settlement: settlement}, nil
}

// OpenAnchoredRating verifies what AnchoredRating.Bytes makes.
func OpenAnchoredRating(raw []byte) (*AnchoredRating, error) {
	if len(raw) > MaxAnchoredRating {
		return nil, protocol.TooLarge.Errorf("rating: %d bytes is over the limit of %d", len(raw), MaxAnchoredRating)
	}
	var pair struct {
		Rating     jsontext.Value `json:"rating"`
		Settlement jsontext.Value `json:"settlement"`
	}
	if err := protocol.Decode(raw, &pair); err != nil {
		return nil, fmt.Errorf("rating: %w", err)
	}
	if pair.Rating == nil || pair.Settlement == nil {
		return nil, protocol.Malformed.Errorf(`a rating travels as {"rating": …, "settlement": …}`)
	}
	rating, err := OpenRating(pair.Rating)
	if err != nil {
		return nil, err
	}
	settlement, err := OpenSettlement(pair.Settlement)
	if err != nil {
		return nil, err
	}
	return Anchor(rating, settlement)
}

// Bytes returns {"rating": …, "settlement": …}, each as it was received.
func (a *AnchoredRating) Bytes() []byte {
	return fmt.Appendf(nil, `{"rating":%s,"settlement":%s}`, a.Rating.Bytes(), a.Settlement.Bytes())
}

// MarshalJSON returns Bytes.
func (a *AnchoredRating) MarshalJSON() ([]byte, error) { return a.Bytes(), nil }
