package network

import (
	"crypto/ecdh"
	"crypto/rand"
	"fmt"
	"time"

	"github.com/souk/souk/protocol/ahp"
	"github.com/souk/souk/store"
)

// bindingLife is how long a binding lasts. It is renewed at half of that.
const bindingLife = 90 * 24 * time.Hour

const encryptionKey = "/network/encryption"

// encryption is the node's X25519 key, and when its binding runs out.
type encryption struct {
	Private  []byte `json:"private"`
	NotAfter int64  `json:"not_after"`
}

// Binding returns the node's encryption key, bound to its identity (AHP 5.1).
// It makes the key on first use, and renews the binding well before it expires.
func (n *Network) Binding() (ahp.Binding, error) {
	renewBy := time.Now().Add(bindingLife / 2).Unix()
	e, _, err := store.Load[encryption](n.store, encryptionKey)
	if err == nil && e.NotAfter < renewBy {
		err = n.store.Update(func(tx *store.Tx) (err error) {
			if e, _, err = store.Load[encryption](tx, encryptionKey); err != nil {
				return err
			}
			if e.Private == nil {
				e.Private = make([]byte, 32)
				rand.Read(e.Private)
			}
			e.NotAfter = max(e.NotAfter, time.Now().Add(bindingLife).Unix())
			return tx.Save(encryptionKey, e)
		})
	}
	if err != nil {
		return ahp.Binding{}, fmt.Errorf("renew the encryption key: %w", err)
	}
	private, err := ecdh.X25519().NewPrivateKey(e.Private)
	if err != nil {
		return ahp.Binding{}, fmt.Errorf("read the encryption key: %w", err)
	}
	return ahp.Bind(n.store.Signer(), ahp.EncryptKey(private.PublicKey().Bytes()), time.Unix(e.NotAfter, 0)), nil
}
