package protocol

import (
	"bytes"
	"crypto/sha256"
	"encoding/hex"
)

// A Hash is a SHA-256 digest, written as sha256: and lower-case hex.
type Hash [sha256.Size]byte

// HashOf returns the hash of data.
func HashOf(data []byte) Hash { return sha256.Sum256(data) }

// Derive hashes parts for one purpose, so that equal parts give unrelated
// hashes for different purposes. No part but the last may hold a line feed.
func Derive(purpose string, parts ...string) Hash {
	text := append(append(make([]byte, 0, 256), "souk "...), purpose...)
	for _, part := range parts {
		text = append(append(text, '\n'), part...)
	}
	if len(parts) == 0 {
		text = append(text, '\n')
	}
	return HashOf(text)
}

// IsZero reports whether the hash is missing.
func (h Hash) IsZero() bool { return h == Hash{} }

func (h Hash) String() string { return "sha256:" + hex.EncodeToString(h[:]) }

// AppendText appends String.
func (h Hash) AppendText(text []byte) ([]byte, error) {
	return hex.AppendEncode(append(text, "sha256:"...), h[:]), nil
}

// MarshalText writes String.
func (h Hash) MarshalText() ([]byte, error) { return h.AppendText(nil) }

// UnmarshalText reads what String writes, and no other spelling.
func (h *Hash) UnmarshalText(text []byte) error {
	digits, tagged := bytes.CutPrefix(text, []byte("sha256:"))
	raw, err := hex.AppendDecode(make([]byte, 0, len(h)), digits)
	if !tagged || err != nil || len(raw) != len(h) || bytes.ContainsAny(digits, "ABCDEF") {
		return Malformed.Errorf("%.80q is not sha256: and 64 lower-case hex digits", text)
	}
	*h = Hash(raw)
	return nil
}
