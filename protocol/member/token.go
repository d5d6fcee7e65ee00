package member

import (
	"bytes"
	"encoding/base32"
	"encoding/binary"
	"hash/crc32"
	"strings"
	"unicode"

	ma "github.com/multiformats/go-multiaddr"

	"github.com/souk/souk/protocol"
)

// A Secret is what makes a token an invitation. Only its inviter is ever told it.
type Secret [16]byte

// Ticket is how the inviter knows the secret, without keeping it.
func (s Secret) Ticket() protocol.Hash { return TicketOf(s.Pass()) }

// Pass is what a relay is shown. It does not give the secret away.
func (s Secret) Pass() protocol.Hash { return protocol.Derive("invitation pass", string(s[:])) }

// TicketOf returns the ticket that a pass is good for.
func TicketOf(pass protocol.Hash) protocol.Hash {
	return protocol.Derive("invitation ticket", string(pass[:]))
}

// A Token is an invitation as it is pasted.
type Token struct {
	Network ID
	Name    string // of an open network; empty for a private one
	Inviter protocol.Key
	Secret  Secret

	// Addrs is where the inviter may be reached, directly or through a relay. An
	// address for TCP also stands for QUIC on the same port.
	Addrs []ma.Multiaddr
}

const (
	tokenPrefix = "souk1"
	maxToken    = 4096 // characters
)

// Letters of one case and digits: a chat program neither styles nor links them,
// and a double click selects them all.
var tokenEncoding = base32.NewEncoding("abcdefghijklmnopqrstuvwxyz234567").WithPadding(base32.NoPadding)

// String returns the token as text.
func (t Token) String() string {
	field := func(raw, value []byte) []byte { return append(binary.AppendUvarint(raw, uint64(len(value))), value...) }
	raw := field(append(t.Inviter[:], t.Secret[:]...), []byte(t.Name))
	if t.Name == "" {
		raw = append(raw, t.Network[:]...)
	}
	for _, addr := range t.Addrs {
		raw = field(raw, addr.Bytes())
	}
	return tokenPrefix + tokenEncoding.EncodeToString(binary.BigEndian.AppendUint32(raw, crc32.ChecksumIEEE(raw)))
}

// ParseToken reads a token as it may come out of a chat program: in any case, broken
// by spaces, line breaks, hyphens and quote marks, or with its command before it.
func ParseToken(text string) (Token, error) {
	if len(text) > 4*maxToken {
		return Token{}, protocol.TooLarge.Errorf("this is too long to be an invitation")
	}
	text = strings.Map(func(r rune) rune {
		if !unicode.IsLetter(r) && !unicode.IsNumber(r) {
			return -1
		}
		return unicode.ToLower(r)
	}, text)
	encoded, ok := strings.CutPrefix(strings.TrimPrefix(text, "soukjoin"), tokenPrefix)
	if !ok {
		return Token{}, protocol.WrongType.Errorf("this is not a Souk invitation, which starts with %s", tokenPrefix).
			WithHint("run `souk invite` on a node of the network, and paste the line that it prints")
	}
	raw, err := tokenEncoding.DecodeString(encoded)
	if end := len(raw) - crc32.Size; err == nil && end >= 0 && len(encoded) <= maxToken &&
		tokenEncoding.EncodeToString(raw) == encoded && binary.BigEndian.Uint32(raw[end:]) == crc32.ChecksumIEEE(raw[:end]) {
		if token, ok := decodeToken(bytes.NewBuffer(raw[:end])); ok {
			return token, nil
		}
	}
	return Token{}, protocol.Malformed.Errorf("the invitation is mistyped or cut short").WithHint("copy all of it again")
}

func decodeToken(raw *bytes.Buffer) (t Token, ok bool) {
	ok = true
	fixed := func(into []byte) { ok = ok && copy(into, raw.Next(len(into))) == len(into) }
	field := func() []byte {
		size, err := binary.ReadUvarint(raw)
		if ok = ok && err == nil && size <= uint64(raw.Len()); !ok {
			return nil
		}
		return raw.Next(int(size))
	}
	fixed(t.Inviter[:])
	fixed(t.Secret[:])
	if t.Name = string(field()); t.Name == "" {
		fixed(t.Network[:])
	} else {
		t.Network = OpenID(t.Name)
	}
	for ok && raw.Len() > 0 {
		addr, err := ma.NewMultiaddrBytes(field())
		t.Addrs, ok = append(t.Addrs, addr), ok && err == nil
	}
	return t, ok && !t.Inviter.IsZero()
}
