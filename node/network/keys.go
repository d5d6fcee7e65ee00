package network

import (
	"context"
	"crypto/ecdh"
	"crypto/rand"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/souk/souk/protocol"
	"github.com/souk/souk/protocol/ahp"
	"github.com/souk/souk/store"
)

const (
	// bindingLife is how long a binding lasts. It is renewed at half of that.
	bindingLife = 90 * 24 * time.Hour
	// MaxRotations is how many of a principal's revoked encryption keys are remembered.
	MaxRotations = 32

	encryptionKey = "/network/encryption"
	revokedPrefix = "/network/revoked/" // key: true. These outlast a move.
)

// encryption is the node's X25519 key, when its binding runs out, and what the
// node has revoked.
type encryption struct {
	Private     []byte           `json:"private"`
	NotAfter    int64            `json:"not_after"`
	Revocations []ahp.Revocation `json:"revocations,omitempty"`
}

// renew makes a key if there is none, and moves the binding's end on.
func (e *encryption) renew() {
	if e.Private == nil {
		e.Private = make([]byte, 32)
		rand.Read(e.Private)
	}
	e.NotAfter = max(e.NotAfter+1, time.Now().Add(bindingLife).Unix())
}

func (e *encryption) bind(signer *protocol.Signer) (ahp.Binding, error) {
	private, err := ecdh.X25519().NewPrivateKey(e.Private)
	if err != nil {
		return ahp.Binding{}, fmt.Errorf("read the encryption key: %w", err)
	}
	return ahp.Bind(signer, ahp.EncryptKey(private.PublicKey().Bytes()), time.Unix(e.NotAfter, 0)), nil
}

// encryption returns the stored state, with a binding that has long to run.
func (n *Network) encryption() (encryption, error) {
	e, _, err := store.Load[encryption](n.store, encryptionKey)
	if err != nil || e.NotAfter >= time.Now().Add(bindingLife/2).Unix() {
		return e, err
	}
	return n.changeEncryption(func(e *encryption) error { e.renew(); return nil })
}

func (n *Network) changeEncryption(change func(*encryption) error) (e encryption, _ error) {
	defer n.keys.changes.Add(1)
	err := n.store.Update(func(tx *store.Tx) (err error) {
		if e, _, err = store.Load[encryption](tx, encryptionKey); err == nil {
			err = change(&e)
		}
		if err != nil {
			return err
		}
		return tx.Save(encryptionKey, e)
	})
	if err != nil {
		return e, fmt.Errorf("update the encryption key: %w", err)
	}
	return e, nil
}

// Binding returns the node's encryption key, bound to its identity (AHP 5.1).
// It makes the key on first use, and renews the binding well before it expires.
func (n *Network) Binding() (ahp.Binding, error) {
	_, binding, err := n.EncryptionKey()
	return binding, err
}

// ownKey is the encryption key as it was after so many changes.
type ownKey struct {
	private [32]byte
	binding ahp.Binding
	changes int64
}

// EncryptionKey is Binding with the key's private half. It is quick enough for every call.
func (n *Network) EncryptionKey() (private [32]byte, _ ahp.Binding, _ error) {
	own, changes := n.keys.own.Load(), n.keys.changes.Load()
	if own == nil || own.changes != changes || own.binding.NotAfter < time.Now().Add(bindingLife/2).Unix() {
		e, err := n.encryption()
		if err != nil {
			return private, ahp.Binding{}, err
		}
		binding, err := e.bind(n.store.Signer())
		if err != nil {
			return private, ahp.Binding{}, err
		}
		own = &ownKey{[32]byte(e.Private), binding, changes}
		n.keys.own.Store(own)
	}
	return own.private, own.binding, nil
}

// RotateKey replaces the node's encryption key, and revokes the old one (AHP 5.3).
// The revocation spreads to every node, and the new binding goes out in the manifest.
func (n *Network) RotateKey(ctx context.Context) (ahp.Binding, error) {
	signer := n.store.Signer()
	e, err := n.changeEncryption(func(e *encryption) error {
		if e.Private == nil {
			e.renew()
		}
		old, err := e.bind(signer)
		if extra := len(e.Revocations) - MaxRotations; extra >= 0 && !n.keys.isRevoked(n.self) {
			e.Revocations = e.Revocations[extra+1:]
		}
		e.Private, e.Revocations = nil, append(e.Revocations, ahp.Revoke(signer, old.Encrypt, time.Now()))
		e.renew()
		return err
	})
	if err != nil {
		return ahp.Binding{}, err
	}
	defer n.readdress()
	if err := n.publishRevocation(ctx, e.Revocations[len(e.Revocations)-1]); err != nil {
		return ahp.Binding{}, fmt.Errorf("revoke the old key: %w", err)
	}
	return e.bind(signer)
}

// RevokeKey revokes the node's own identity, for good. Every node that hears of it
// refuses the key, and counts its ratings for nothing.
func (n *Network) RevokeKey(ctx context.Context) (ahp.Revocation, error) {
	revocation := ahp.Revoke(n.store.Signer(), n.self, time.Now())
	_, err := n.changeEncryption(func(e *encryption) error {
		if i := slices.IndexFunc(e.Revocations, ahp.Revocation.EndsPrincipal); i >= 0 {
			revocation = e.Revocations[i]
		} else {
			e.Revocations = append(e.Revocations, revocation)
		}
		return nil
	})
	if err == nil {
		err = n.publishRevocation(ctx, revocation)
	}
	return revocation, err
}

// keys is the node's own encryption key, and what others have revoked.
type keys struct {
	own     atomic.Pointer[ownKey]
	changes atomic.Int64

	mu      sync.RWMutex
	revoked map[protocol.Key]bool
	rotated map[string]bool // by a principal, a space and an encryption key
}

func (n *Network) loadKeys() (err error) {
	n.keys.rotated = map[string]bool{}
	n.keys.revoked, err = loadByKey[bool](n.store, revokedPrefix)
	return err
}

func (k *keys) isRevoked(key protocol.Key) bool {
	k.mu.RLock()
	defer k.mu.RUnlock()
	return k.revoked[key]
}

func (n *Network) noteRevoked(key protocol.Key) {
	n.keys.mu.Lock()
	known := n.keys.revoked[key]
	n.keys.revoked[key] = true
	n.keys.mu.Unlock()
	if !known {
		n.store.UpdateLazily(func(tx *store.Tx) error { return tx.Save(revokedPrefix+key.String(), true) }) // the set has it too
		n.membersChanged()
	}
}

func (k *keys) noteRotation(summary string, held bool) {
	k.mu.Lock()
	defer k.mu.Unlock()
	if k.rotated[summary] = true; !held {
		delete(k.rotated, summary)
	}
}

// CheckBinding refuses a binding whose principal has revoked its encryption key.
func (n *Network) CheckBinding(b ahp.Binding) error {
	n.keys.mu.RLock()
	defer n.keys.mu.RUnlock()
	if n.keys.rotated[b.Sign.String()+" "+b.Encrypt.String()] {
		return protocol.Expired.Errorf("%s has revoked the encryption key in this binding", b.Sign.Short())
	}
	return nil
}
