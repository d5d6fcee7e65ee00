// Package anp is the wire format of the Agent Negotiation Protocol, ANP/0.1:
// mandates, offers, the hash chain of events, and signed requests. It adds two
// objects that ANP lacks: the checkpoint, which pins a log's order and length,
// and the deal, which accepts an offer.
package anp

import (
	"crypto/sha256"
	"encoding/hex"
	"strings"
	"time"

	"github.com/souk/souk/protocol"
)

// Protocol starts every string that ANP signs or hashes.
const Protocol = "ANP/0.1"

// An Actor is one side of a session.
type Actor string

// The two sides.
const (
	Vendor Actor = "vendor_agent"
	Buyer  Actor = "buyer"
)

// ParseActor reads a side as people write it: buyer or vendor, in any case.
func ParseActor(text string) (Actor, error) {
	switch strings.ToLower(strings.TrimSpace(text)) {
	case "vendor", string(Vendor):
		return Vendor, nil
	case string(Buyer):
		return Buyer, nil
	}
	return "", protocol.Malformed.Errorf("%.40q is not a side: write buyer or vendor", text)
}

// Other returns the opposite side.
func (a Actor) Other() Actor {
	if a == Vendor {
		return Buyer
	}
	return Vendor
}

// Word returns the side as people say it: "vendor" or "buyer".
func (a Actor) Word() string { return strings.TrimSuffix(string(a), "_agent") }

// A Kind says what an event is, and so what its payload holds.
type Kind string

// The seven kinds.
const (
	KindOpen     Kind = "session_open"  // Opening
	KindEnvelope Kind = "envelope"      // Mandate
	KindOffer    Kind = "offer"         // Offer
	KindCounter  Kind = "counter_offer" // Offer
	KindMessage  Kind = "message"       // Message
	KindDecline  Kind = "decline"       // Reason
	KindClose    Kind = "session_close" // Reason
)

var kinds = []Kind{KindOpen, KindEnvelope, KindOffer, KindCounter, KindMessage, KindDecline, KindClose}

// IsOffer reports whether the payload is an Offer.
func (k Kind) IsOffer() bool { return k == KindOffer || k == KindCounter }

// A Hash is a SHA-256 digest as ANP writes it: 64 lower-case hex digits.
type Hash [sha256.Size]byte

// IsZero reports whether h is missing, or is what comes before the first event.
func (h Hash) IsZero() bool { return h == Hash{} }

func (h Hash) String() string { return hex.EncodeToString(h[:]) }

// MarshalText writes String.
func (h Hash) MarshalText() ([]byte, error) { return hex.AppendEncode(nil, h[:]), nil }

// UnmarshalText reads what String writes, and no other spelling.
func (h *Hash) UnmarshalText(text []byte) error {
	var read Hash
	raw, err := hex.AppendDecode(read[:0], text)
	if err != nil || len(raw) != len(read) || hasCapital(text) {
		return protocol.Malformed.Errorf("%.70q is not 64 lower-case hex digits", text)
	}
	*h = read
	return nil
}

// hasCapital is for hex digits, of which only the capitals lack this bit.
func hasCapital(digits []byte) bool {
	const small = 0x20
	all := byte(small)
	for _, digit := range digits {
		all &= digit
	}
	return all == 0
}

// Fingerprint returns the name by which events refer to a key.
func Fingerprint(key protocol.Key) Hash { return sha256.Sum256(key[:]) }

// KeyText returns a key as ANP writes it.
func KeyText(key protocol.Key) string { return protocol.Base64.EncodeToString(key[:]) }

// ParseKey reads what KeyText writes, and no other spelling.
func ParseKey(text string) (protocol.Key, error) {
	key, err := protocol.ParseKey(text)
	if err != nil || KeyText(key) != text {
		return protocol.Key{}, protocol.Malformed.Errorf("%.60q is not a raw Ed25519 key in base64url", text)
	}
	return key, nil
}

// FormatTime writes a time as ANP does: in UTC, to the millisecond.
func FormatTime(t time.Time) string { return t.UTC().Format("2006-01-02T15:04:05.000Z") }

// ParseTime reads a time of RFC 3339.
func ParseTime(text string) (time.Time, error) {
	t, err := time.Parse(time.RFC3339, strings.ToUpper(text))
	// Package time also takes a comma, and an hour of one digit.
	if err != nil || len(text) > 64 || text[13] != ':' || text[19] == ',' {
		return time.Time{}, protocol.Malformed.Errorf("%.40q is not a time such as 2030-01-31T09:00:00Z", text)
	}
	return t, nil
}

// sign returns the signature of message as ANP writes it.
func sign(signer *protocol.Signer, message []byte) string {
	return protocol.Base64.EncodeToString(signer.SignBytes(message))
}
