package ahp

import (
	"cmp"
	"fmt"
	"strings"
	"time"

	"github.com/souk/souk/protocol"
)

// An EncryptKey is an X25519 public key, written as x25519: and base64url.
type EncryptKey [32]byte

func (k EncryptKey) String() string { return "x25519:" + protocol.Base64.EncodeToString(k[:]) }

// IsZero reports whether the key is missing.
func (k EncryptKey) IsZero() bool { return k == EncryptKey{} }

// MarshalText writes String.
func (k EncryptKey) MarshalText() ([]byte, error) { return []byte(k.String()), nil }

// UnmarshalText reads what String writes.
func (k *EncryptKey) UnmarshalText(text []byte) error {
	encoded, tagged := strings.CutPrefix(string(text), "x25519:")
	raw, err := protocol.Base64.DecodeString(encoded)
	if !tagged || err != nil || len(raw) != len(k) || strings.ContainsAny(encoded, "\r\n") {
		return protocol.Malformed.Errorf("%.60q is not an X25519 key", text)
	}
	*k = EncryptKey(raw)
	return nil
}

// A Binding ties an encryption key to a principal until NotAfter (AHP 5.1). It
// is the "keys" member of a manifest.
type Binding struct {
	Sign     protocol.Key `json:"sign"`
	Encrypt  EncryptKey   `json:"encrypt"`
	NotAfter int64        `json:"not_after"`
	Sig      string       `json:"binding"`
}

// Bind signs a binding.
func Bind(signer *protocol.Signer, key EncryptKey, notAfter time.Time) Binding {
	b := Binding{Sign: signer.Key(), Encrypt: key, NotAfter: notAfter.Unix()}
	b.Sig = protocol.Base64.EncodeToString(signer.SignBytes(b.message()))
	return b
}

// message is the canonical form of {encrypt, not_after}.
func (b Binding) message() []byte {
	return fmt.Appendf(nil, `{"encrypt":"%s","not_after":%d}`, b.Encrypt, b.NotAfter)
}

// Verify checks the binding's signature, and no clock.
func (b Binding) Verify() error {
	err := cmp.Or(needKey("sign", b.Sign), need("encrypt", !b.Encrypt.IsZero()), checkCount("not_after", b.NotAfter))
	if err != nil {
		return protocol.Malformed.Errorf("binding: %v", err)
	}
	return b.Sign.CheckSignature("binding", b.message(), b.Sig)
}

// CheckTime refuses a binding that has run out by now.
func (b Binding) CheckTime(now time.Time) error { return checkExpiry("binding", b.NotAfter, now) }

func checkExpiry(what string, notAfter int64, now time.Time) error {
	if now.Unix() > notAfter {
		return protocol.Expired.Errorf("%s: it expired at %s, and the clock says %s",
			what, time.Unix(notAfter, 0).UTC().Format(time.RFC3339), now.UTC().Format(time.RFC3339))
	}
	return nil
}
