package ahp

import (
	"crypto/rand"
	"encoding/base32"
	"fmt"
	"strings"

	"github.com/souk/souk/protocol"
)

// A ReceiptID names a receipt. It is a secret: whoever knows it can fetch and
// read the receipt.
type ReceiptID string

// A SettlementID names a settlement, and so a call. It is no secret.
type SettlementID string

const (
	receiptPrefix    = "rcpt_"
	settlementPrefix = "stl_"
	idBytes          = 20
	maxID            = 128 // other AHP servers choose their own ids
)

var idEncoding = base32.NewEncoding("abcdefghijklmnopqrstuvwxyz234567").WithPadding(base32.NoPadding)

// NewNonce returns 16 random bytes in base64url.
func NewNonce() string {
	var nonce [16]byte
	rand.Read(nonce[:])
	return protocol.Base64.EncodeToString(nonce[:])
}

func deriveID(prefix, purpose string, parts ...string) string {
	hash := protocol.Derive(purpose, parts...)
	return prefix + idEncoding.EncodeToString(hash[:idBytes])
}

// ParseReceiptID reads the id of a receipt that a Souk node issued, as a person
// may have pasted it: in either case, with white space around it.
func ParseReceiptID(text string) (ReceiptID, error) {
	id := strings.ToLower(strings.TrimSpace(text))
	digits, tagged := strings.CutPrefix(id, receiptPrefix)
	if raw, err := idEncoding.DecodeString(digits); !tagged || err != nil ||
		len(raw) != idBytes || len(digits) != idEncoding.EncodedLen(idBytes) {
		return "", protocol.Malformed.Errorf("%.60q is not a receipt's id, which is rcpt_ and 32 letters and digits", text)
	}
	return ReceiptID(id), nil
}

// checkID admits the ids of any AHP server: they end up in keys, paths and logs.
func checkID[ID ~string](member string, id ID) error {
	if strings.Trim(string(id), ".") == "" || len(id) > maxID || strings.ContainsFunc(string(id), func(r rune) bool { return !isUnreserved(r) }) {
		return fmt.Errorf("%q must be 1 to %d letters, digits and - . _ ~, and not only dots", member, maxID)
	}
	return nil
}
