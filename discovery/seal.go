package discovery

import (
	"bytes"
	"crypto/cipher"
	"crypto/ed25519"
	"crypto/hmac"
	"crypto/sha256"
	"slices"

	"golang.org/x/crypto/chacha20poly1305"

	"github.com/souk/souk/protocol"
	"github.com/souk/souk/protocol/ahp"
)

// A sealed receipt is a signature, a nonce, and the padded receipt, encrypted.
const (
	sealContext  = "souk sealed receipt\n"
	sealOverhead = ed25519.SignatureSize + chacha20poly1305.NonceSize + chacha20poly1305.Overhead
)

// paddedSize returns the size class of a receipt of up to ahp.MaxReceipt bytes.
func paddedSize(size int) int {
	class := 1 << 10
	for class < size {
		class *= 4
	}
	return min(class, ahp.MaxReceipt)
}

// A seal is the keys that derive from a receipt's id.
type seal struct {
	id     ahp.ReceiptID
	writer *protocol.Signer
	cipher cipher.AEAD
}

func sealOf(id ahp.ReceiptID) seal {
	key := protocol.Derive("receipt encryption key", string(id))
	aead, _ := chacha20poly1305.New(key[:]) // fails only for a key of another size
	return seal{id, protocol.NewSigner(protocol.Derive("receipt write key", string(id))), aead}
}

func (s seal) key() string { return valueKey(receiptNamespace, s.writer.Key()) }

// close seals a receipt. The nonce derives from the content, so that both parties
// make the same record, and yet no nonce serves two texts.
func (s seal) close(receipt []byte) []byte {
	padded := make([]byte, paddedSize(len(receipt)))
	copy(padded, receipt)
	nonceKey := protocol.Derive("receipt nonce key", string(s.id))
	mac := hmac.New(sha256.New, nonceKey[:])
	mac.Write(padded)
	nonce := mac.Sum(nil)[:chacha20poly1305.NonceSize]
	body := s.cipher.Seal(slices.Clone(nonce), nonce, padded, nil)
	return append(s.writer.SignBytes(append([]byte(sealContext), body...)), body...)
}

// checkSealed is all that a storing node can tell: that the writer knew the id.
func checkSealed(writer protocol.Key, sealed []byte) error {
	if size := len(sealed) - sealOverhead; size > ahp.MaxReceipt || size != paddedSize(size) {
		return protocol.Malformed.Errorf("no sealed receipt has %d bytes", len(sealed))
	}
	sig, body := sealed[:ed25519.SignatureSize], sealed[ed25519.SignatureSize:]
	if !writer.Verify(append([]byte(sealContext), body...), sig) {
		return protocol.BadSignature.Errorf("a sealed receipt is not signed by the key that it is stored under")
	}
	return nil
}

// open returns the verified receipt inside a record.
func (s seal) open(sealed []byte) (*ahp.Receipt, error) {
	if err := checkSealed(s.writer.Key(), sealed); err != nil {
		return nil, err
	}
	body := sealed[ed25519.SignatureSize:]
	padded, err := s.cipher.Open(nil, body[:chacha20poly1305.NonceSize], body[chacha20poly1305.NonceSize:], nil)
	if err != nil {
		return nil, protocol.Malformed.Errorf("a sealed receipt cannot be decrypted")
	}
	receipt, err := ahp.OpenReceipt(bytes.TrimRight(padded, "\x00"))
	if err != nil {
		return nil, err
	}
	if receipt.ID != s.id {
		return nil, protocol.Mismatch.Errorf("a sealed receipt has another id than the one that it is stored under")
	}
	return receipt, nil
}
