package vectors

import (
	"bytes"
	"crypto"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/sha256"
	"encoding/asn1"
	"fmt"
	"math/big"
	"strings"
	"testing"
	"time"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/souk/souk/protocol"
	"github.com/souk/souk/protocol/msg"
)

func TestMessages(t *testing.T) {
	type message struct {
		Name    string        `json:"name"`
		JSON    string        `json:"json"`
		Now     int64         `json:"now"`
		Signed  string        `json:"signed,omitempty"`
		Problem protocol.Kind `json:"problem,omitempty"`
	}
	const made, minute = 1_800_000_000_000, 60_000
	seed := func(b byte) []byte { return bytes.Repeat([]byte{b}, 32) }
	node := msg.Ed25519(protocol.NewSigner([32]byte(seed(2))))
	self := msg.DIDOf(protocol.NewSigner([32]byte(seed(1))).Key())
	stranger := msg.DIDOf(protocol.NewSigner([32]byte(seed(3))).Key())
	sign := func(to msg.DID, expires int64) string {
		return string(must(node.Sign(msg.Body{
			ID: "msg_001", Type: "reading", Recipient: to.Address(), CreatedAt: made, ExpiresIn: expires,
			Payload: jsontext.Value(`{"room":"客厅","celsius":21.5,"count":3}`),
		})).Bytes())
	}
	signedOf := func(envelope string) string { return envelope[:strings.Index(envelope, `,"signature"`)] + "}" }
	good, brief := sign(self, 0), sign(self, 60)
	signed := signedOf(good)
	swap := func(old, new string) string { return strings.Replace(good, old, new, 1) }
	indented := jsontext.Value(strings.NewReplacer("21.5", "2.150e1", "客", `\u5ba2`).Replace(good))
	indented.Indent()

	// With no source of randomness ECDSA follows RFC 6979, so the file stays the same.
	key := must(ecdsa.ParseRawPrivateKey(elliptic.P256(), seed(4)))
	bySmall := strings.Replace(signed, string(node.DID()), string(must(msg.P256(key)).DID()), 1)
	digest := sha256.Sum256([]byte(bySmall))
	der := must(key.Sign(nil, digest[:], crypto.SHA256))
	var sig struct{ R, S *big.Int }
	must(asn1.Unmarshal(der, &sig))
	small := func(hex string) string { return bySmall[:len(bySmall)-1] + `,"signature":"` + hex + `"}` }

	publish(t, "messages.json", []message{
		{Name: "Ed25519", JSON: good, Now: made, Signed: signed},
		{Name: "reformatted on its way", JSON: string(indented), Now: made, Signed: signed},
		{Name: "P-256, r and s", JSON: small(fmt.Sprintf("%064x%064x", sig.R, sig.S)), Now: made, Signed: bySmall},
		{Name: "P-256, DER", JSON: small(fmt.Sprintf("%x", der)), Now: made, Signed: bySmall},
		{Name: "five minutes old", JSON: good, Now: made + 5*minute, Signed: signed},
		{Name: "at the end of expires_in", JSON: brief, Now: made + minute, Signed: signedOf(brief)},
		{Name: "older than five minutes", JSON: good, Now: made + 5*minute + 1, Problem: protocol.Expired},
		{Name: "over five minutes ahead", JSON: good, Now: made - 5*minute - 1, Problem: protocol.Expired},
		{Name: "past expires_in", JSON: brief, Now: made + minute + 1, Problem: protocol.Expired},
		{Name: "for another", JSON: sign(stranger, 0), Now: made, Problem: protocol.Mismatch},
		{Name: "forged sender", JSON: swap(string(node.DID()), string(stranger)), Now: made, Problem: protocol.BadSignature},
		{Name: "a number became a string", JSON: swap(`"count":3`, `"count":"3"`), Now: made, Problem: protocol.BadSignature},
		{Name: "a member was added", JSON: swap(`{`, `{"later":1,`), Now: made, Problem: protocol.BadSignature},
		{Name: "no signature", JSON: signed, Now: made, Problem: protocol.BadSignature},
		{Name: "duplicate names", JSON: swap(`{`, `{"type":"other",`), Now: made, Problem: malformed},
		{Name: "a number that would be rounded", JSON: swap(`"count":3`, `"count":9007199254740993`), Now: made, Problem: malformed},
	}, func(t *testing.T, v message) {
		if m, err := msg.Accept([]byte(v.JSON), self, time.UnixMilli(v.Now)); accepted(t, err, v.Problem) {
			equal(t, string(must(protocol.Canonical([]byte(text(m.Body))))), v.Signed)
		}
	})
}
