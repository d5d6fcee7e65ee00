// Package bolt11 reads Lightning invoices, as BOLT 11 defines them.
package bolt11

import (
	"crypto/sha256"
	"strconv"
	"strings"
	"time"

	"github.com/btcsuite/btcd/address/v2/bech32"
	"github.com/decred/dcrd/dcrec/secp256k1/v4"
	"github.com/decred/dcrd/dcrec/secp256k1/v4/ecdsa"

	"github.com/souk/souk/protocol"
)

// MaxLength is the most characters in an invoice: what a QR code holds, and what lnd reads.
const MaxLength = 7089

// An invoice's data is words of five bits: a time, tagged fields, and a signature.
const timeWords, signatureWords = 7, 104

// An Invoice is a request for payment whose signature has been verified.
type Invoice struct {
	Text        string          // in lower case, with nothing around it
	Network     string          // "bc", "tb", "tbs", "bcrt" or "sb"
	Amount      protocol.Amount // 0 if it names none
	PaymentHash [32]byte
	Payee       [33]byte // the key that signed it
	Expires     time.Time
	Life        int64  // the seconds from its making to Expires
	Description string // the payee's words; empty if the invoice has only their hash
}

// Parse reads and verifies an invoice, in either case, perhaps with white space around it or
// "lightning:" before it. It does not look at the clock.
func Parse(text string) (*Invoice, error) {
	text = strings.TrimSpace(strings.TrimPrefix(text, "\uFEFF"))
	if scheme, rest, found := strings.Cut(text, ":"); found && strings.EqualFold(scheme, "lightning") {
		text = rest
	}
	if len(text) > MaxLength {
		return nil, protocol.TooLarge.Errorf("the invoice is longer than %d characters", MaxLength)
	}
	prefix, words, err := bech32.DecodeNoLimit(text)
	if err != nil {
		return nil, protocol.Malformed.Errorf("this is not a whole Lightning invoice: %s", protocol.Printable(err.Error(), 120))
	}
	invoice := &Invoice{Text: strings.ToLower(text)}
	// The decoder also takes the checksum of bech32m, which is not an invoice's.
	if again, _ := bech32.Encode(prefix, words); again != invoice.Text {
		return nil, protocol.Malformed.Errorf("the invoice has the wrong kind of checksum")
	}
	if invoice.Network, invoice.Amount, err = parsePrefix(prefix); err != nil {
		return nil, err
	}
	if len(words) < timeWords+signatureWords {
		return nil, protocol.Malformed.Errorf("the invoice is too short to hold a signature")
	}
	signed, signature := words[:len(words)-signatureWords], words[len(words)-signatureWords:]
	fields, err := readFields(signed[timeWords:])
	if err != nil {
		return nil, err
	}
	if invoice.Payee, err = signer(prefix, signed, signature, fields.bytes(tagPayee)); err != nil {
		return nil, err
	}
	invoice.PaymentHash = [32]byte(fields.bytes(tagHash))
	invoice.Description = strings.ToValidUTF8(string(fields.bytes(tagDescription)), "\uFFFD")
	invoice.Life = fields.lifetime()
	invoice.Expires = time.Unix(number(signed[:timeWords])+invoice.Life, 0).UTC()
	return invoice, nil
}

// parsePrefix reads "ln", a network, and perhaps an amount of bitcoin with a multiplier.
func parsePrefix(prefix string) (network string, _ protocol.Amount, _ error) {
	start := strings.IndexAny(prefix+"0", "0123456789")
	switch prefix[:start] {
	case "lnbc", "lntb", "lntbs", "lnbcrt", "lnsb":
		network = prefix[len("ln"):start]
	default:
		return "", 0, protocol.Malformed.Errorf("a BOLT 11 invoice does not start with %.20q", prefix[:start])
	}
	digits := prefix[start:]
	if digits == "" {
		return network, 0, nil
	}
	unit := 100_000_000 * protocol.Sat
	switch last := len(digits) - 1; digits[last] {
	case 'm':
		digits, unit = digits[:last], unit/1e3
	case 'u':
		digits, unit = digits[:last], unit/1e6
	case 'n':
		digits, unit = digits[:last], unit/1e9
	case 'p':
		if digits[last-1] != '0' {
			return "", 0, protocol.Malformed.Errorf("the invoice's amount is finer than a millisatoshi")
		}
		digits, unit = digits[:last-1], protocol.Millisat
	}
	count, err := strconv.ParseUint(digits, 10, 64)
	if err != nil || count == 0 || count > uint64(protocol.MaxAmount/unit) {
		return "", 0, protocol.Malformed.Errorf("the invoice's amount %.40q is not one that can be paid", prefix[start:])
	}
	return network, protocol.Amount(count) * unit, nil
}

// signer returns the key that signed an invoice: the one that it names, or else the one
// that its signature gives.
func signer(prefix string, signed, signatureWords, named []byte) ([33]byte, error) {
	digest := sha256.Sum256(append([]byte(prefix), padded(signed)...))
	signature := padded(signatureWords)
	var key *secp256k1.PublicKey
	var r, s secp256k1.ModNScalar
	switch recovery := signature[64]; {
	case recovery > 3 || r.SetByteSlice(signature[:32]) || s.SetByteSlice(signature[32:64]):
	case named == nil:
		const compressed = 27 + 4
		key, _, _ = ecdsa.RecoverCompact(append([]byte{compressed + recovery}, signature[:64]...), digest[:])
	case !s.IsOverHalfOrder():
		if k, err := secp256k1.ParsePubKey(named); err == nil && ecdsa.NewSignature(&r, &s).Verify(digest[:], k) {
			key = k
		}
	}
	if key == nil {
		return [33]byte{}, protocol.BadSignature.Errorf("the invoice's signature is not good")
	}
	return [33]byte(key.SerializeCompressed()), nil
}
