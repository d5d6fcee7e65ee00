package ahp

import (
	"cmp"
	"fmt"
	"strings"
	"time"

	"github.com/souk/souk/protocol"
)

// A Revocation withdraws a principal's encryption key, or its signing key and
// so the principal itself (AHP 5.3). Sig covers only Revoke and Time, as AHP
// says; Principal is added so that it can be checked away from a manifest.
type Revocation struct {
	Principal protocol.Key `json:"principal"`
	Revoke    string       `json:"revoke"`
	Time      int64        `json:"ts"`
	Sig       string       `json:"sig"`
}

// Revoke signs the revocation of key: an EncryptKey, or the signer's own Key.
func Revoke[K EncryptKey | protocol.Key](signer *protocol.Signer, key K, now time.Time) Revocation {
	r := Revocation{Principal: signer.Key(), Revoke: fmt.Sprint(key), Time: now.Unix()}
	r.Sig = protocol.Base64.EncodeToString(signer.SignBytes(r.message()))
	return r
}

// message is the canonical form of {revoke, ts}. No spelling of a key needs escaping.
func (r Revocation) message() []byte {
	return fmt.Appendf(nil, `{"revoke":"%s","ts":%d}`, r.Revoke, r.Time)
}

// Verify checks the signature, and that the principal revokes nobody else.
func (r Revocation) Verify() error {
	err := cmp.Or(needKey("principal", r.Principal), needLabel("revoke", r.Revoke, maxID), checkCount("ts", r.Time))
	if err != nil {
		return protocol.Malformed.Errorf("revocation: %v", err)
	}
	if strings.HasPrefix(r.Revoke, "x25519:") {
		err = new(EncryptKey).UnmarshalText([]byte(r.Revoke))
	} else if !r.EndsPrincipal() {
		err = protocol.Mismatch.Errorf("%s cannot revoke %q, which is not its key", r.Principal, r.Revoke)
	}
	if err != nil {
		return fmt.Errorf("revocation: %w", err)
	}
	return r.Principal.CheckSignature("revocation", r.message(), r.Sig)
}

// EndsPrincipal reports whether it is the signing key that is revoked.
func (r Revocation) EndsPrincipal() bool {
	key, err := protocol.ParseKey(r.Revoke)
	return err == nil && key == r.Principal
}
