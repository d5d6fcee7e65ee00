package anp

import (
	"crypto/rand"
	"crypto/sha256"
	"fmt"
	"strings"
	"time"

	"github.com/souk/souk/protocol"
)

// The headers of a signed request.
const (
	HeaderAgent     = "x-anp-agent"
	HeaderTimestamp = "x-anp-timestamp"
	HeaderNonce     = "x-anp-nonce"
	HeaderSignature = "x-anp-signature"
)

// Limits on signed requests.
const (
	MaxSkew   = 300 * time.Second // between a request's timestamp and the host's clock
	NonceLife = 2 * MaxSkew       // how long a host must remember a nonce
	MaxNonce  = 128               // bytes
)

// A Request is what is signed of an HTTP request.
type Request struct {
	Method, Path string // the path has no query
	Body         []byte // as sent

	Timestamp, Nonce, Signature string // the headers
}

// SignRequest returns a request with a fresh nonce.
func SignRequest(signer *protocol.Signer, method, path string, body []byte, now time.Time) Request {
	r := Request{Method: method, Path: path, Body: body, Timestamp: FormatTime(now), Nonce: rand.Text()}
	r.Signature = sign(signer, r.signed())
	return r
}

func (r Request) signed() []byte {
	return fmt.Appendf(nil, "%s\n%s\n%s\n%s\n%s\n%x", Protocol, strings.ToUpper(r.Method), r.Path, r.Timestamp, r.Nonce, sha256.Sum256(r.Body))
}

// Verify checks the time and the signature. The caller then spends the nonce,
// and tells the sender nothing of which check failed.
func (r Request) Verify(key protocol.Key, now time.Time) error {
	at, err := ParseTime(r.Timestamp)
	switch {
	case err != nil:
		return fmt.Errorf("request: %w", err)
	case now.Sub(at).Abs() > MaxSkew:
		return protocol.Expired.Errorf("request: its timestamp is more than %v from this clock", MaxSkew)
	case r.Nonce == "" || len(r.Nonce) > MaxNonce || strings.Contains(r.Method+r.Path+r.Nonce, "\n"):
		return protocol.Malformed.Errorf("request: a nonce has 1 to %d bytes, and no part has a line feed", MaxNonce)
	}
	return key.CheckSignature("request", r.signed(), r.Signature)
}

// RegistrationProof shows a host that the signer holds its key.
func RegistrationProof(signer *protocol.Signer) string {
	return sign(signer, registration(signer.Key()))
}

// CheckRegistration returns the key of a registration whose proof is good.
func CheckRegistration(publicKey, proof string) (protocol.Key, error) {
	key, err := ParseKey(publicKey)
	if err == nil {
		err = key.CheckSignature("registration", registration(key), proof)
	}
	if err != nil {
		return protocol.Key{}, err
	}
	return key, nil
}

func registration(key protocol.Key) []byte { return []byte(Protocol + "\nregister\n" + KeyText(key)) }
