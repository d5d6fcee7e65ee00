package ahpserver

import (
	"crypto/hmac"
	"crypto/rand"
	"crypto/sha256"
	"encoding/binary"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/souk/souk/protocol"
	"github.com/souk/souk/protocol/ahp"
)

const (
	tokenPrefix   = "ahp_"
	tokenLife     = time.Hour
	challengeLife = time.Minute
	maxSpent      = 65536 // challenges answered within one or two of their lives
)

// An issuer makes challenges and tokens, and knows its own again by their MACs. It
// stores nothing but the challenges that were lately answered.
type issuer struct {
	tokenKey     [32]byte
	challengeKey [32]byte // new at each start, when spent is lost
	started      time.Time
	uptime       func() time.Duration

	mu    sync.Mutex
	spent map[int64]map[string]bool // by the challengeLife, since started, in which they were set
}

func newIssuer(tokenKey [32]byte, uptime func() time.Duration) *issuer {
	i := &issuer{tokenKey: tokenKey, started: time.Now(), uptime: uptime, spent: map[int64]map[string]bool{}}
	rand.Read(i.challengeKey[:])
	return i
}

// seal returns a number and some bytes with their MAC, as text.
func seal(key [32]byte, number int64, rest []byte) string {
	claims := append(binary.BigEndian.AppendUint64(nil, uint64(number)), rest...)
	mac := hmac.New(sha256.New, key[:])
	mac.Write(claims)
	return protocol.Base64.EncodeToString(mac.Sum(claims))
}

// unseal takes only the very text that seal made.
func unseal(key [32]byte, text string) (number int64, rest []byte, ok bool) {
	raw, err := protocol.Base64.DecodeString(text)
	if err != nil || len(raw) < 8+sha256.Size {
		return 0, nil, false
	}
	number, rest = int64(binary.BigEndian.Uint64(raw)), slices.Clip(raw[8:len(raw)-sha256.Size])
	return number, rest, hmac.Equal([]byte(text), []byte(seal(key, number, rest)))
}

// challenge is timed from the start, so that no change of the clock revives it.
func (i *issuer) challenge() string {
	nonce := make([]byte, 16)
	rand.Read(nonce)
	return seal(i.challengeKey, int64(time.Since(i.started)), nonce)
}

// spend accepts each fresh challenge of this issuer's once.
func (i *issuer) spend(challenge string) error {
	i.mu.Lock()
	defer i.mu.Unlock()
	now := time.Since(i.started)
	set, _, ours := unseal(i.challengeKey, challenge)
	period := set / int64(challengeLife)
	if !ours || now-time.Duration(set) > challengeLife || i.spent[period][challenge] {
		return protocol.Unauthorized.Errorf("the challenge has been used, has expired, or is not this server's").WithHint("GET %s for another", authPath)
	}
	count := 0
	for earlier, spent := range i.spent {
		if earlier < int64(now/challengeLife)-1 {
			delete(i.spent, earlier)
		} else {
			count += len(spent)
		}
	}
	if count >= maxSpent {
		return protocol.LimitReached("new_tokens", challengeLife, "the server gives at most %d tokens in two minutes", maxSpent)
	}
	if i.spent[period] == nil {
		i.spent[period] = map[string]bool{}
	}
	i.spent[period][challenge] = true
	return nil
}

// token ends by the clock, which runs while the node is off, and by the uptime, which no change of the clock moves.
func (i *issuer) token(holder protocol.Key) ahp.Token {
	expires := time.Now().Add(tokenLife).Unix()
	claims := binary.BigEndian.AppendUint64(holder[:], uint64(i.uptime()+tokenLife))
	return ahp.Token{Bearer: tokenPrefix + seal(i.tokenKey, expires, claims), Expires: expires}
}

// holder returns whose token this is. One from when the clock was far ahead, or the uptime
// before a restore, does not last the longer for it.
func (i *issuer) holder(token string) (protocol.Key, error) {
	sealed, prefixed := strings.CutPrefix(token, tokenPrefix)
	expires, claims, ours := unseal(i.tokenKey, sealed)
	const size = len(protocol.Key{})
	if !prefixed || !ours || len(claims) != size+8 {
		return protocol.Key{}, protocol.Unauthorized.Errorf("the token is not one of this server's").WithHint(tokenHint)
	}
	byClock, byUptime := time.Until(time.Unix(expires, 0)), time.Duration(binary.BigEndian.Uint64(claims[size:]))-i.uptime()
	if min(byClock, byUptime) <= 0 || max(byClock, byUptime) > 2*tokenLife {
		return protocol.Key{}, protocol.Unauthorized.Errorf("the token has expired").WithHint(tokenHint)
	}
	return protocol.Key(claims[:size]), nil
}

const tokenHint = "`souk token URL` gets one, for the header Authorization: Bearer TOKEN"
