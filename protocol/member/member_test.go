package member

import (
	"bytes"
	"errors"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	ma "github.com/multiformats/go-multiaddr"

	"github.com/souk/souk/protocol"
)

// A world is a network whose every record is kept, to be replayed in other orders.
type world struct {
	*testing.T
	*Roster
	founder *protocol.Signer
	records [][]byte
}

func nobody(protocol.Key) bool { return false }

func newWorld(t *testing.T) *world {
	founder := protocol.GenerateSigner()
	charter, err := SignCharter(founder, CharterBody{Founder: founder.Key(), Nonce: "n"})
	if err != nil {
		t.Fatal(err)
	}
	return &world{T: t, Roster: NewRoster(charter), founder: founder}
}

func (w *world) take(record *Record, err error) {
	w.Helper()
	if err == nil {
		record, err = w.OpenRecord(record.Bytes())
	}
	if err != nil {
		w.Fatal(err)
	}
	w.Add(record)
	w.records = append(w.records, record.Bytes())
}

func (w *world) admit(by *protocol.Signer, role Role) *protocol.Signer {
	w.Helper()
	newcomer := protocol.GenerateSigner()
	w.take(w.Admit(by, newcomer.Key(), role))
	return newcomer
}

// want checks the roles, whatever order the records come in.
func (w *world) want(roles map[*protocol.Signer]Role) {
	w.Helper()
	random := rand.New(rand.NewPCG(1, 2))
	for range 20 {
		roster := NewRoster(w.Charter)
		for _, i := range random.Perm(len(w.records)) {
			record, _ := w.OpenRecord(w.records[i])
			roster.Add(record)
		}
		for signer, want := range roles {
			if got := roster.Role(signer.Key()); got != want {
				w.Fatalf("a key that should be %v is %v", want, got)
			}
		}
	}
}

func TestKickedAdminsPastStandsAndItsFutureDoesNot(t *testing.T) {
	w := newWorld(t)
	admin := w.admit(w.founder, Admin)
	early, guest, rude, victim := w.admit(admin, Member), w.admit(admin, Guest), w.admit(admin, Member), w.admit(w.founder, Member)
	w.take(w.Remove(admin, rude.Key(), nobody))
	w.want(map[*protocol.Signer]Role{admin: Admin, early: Member, guest: Guest, rude: None})

	// The admin signs on, with a roster that has not heard of its own kick.
	puppet := protocol.GenerateSigner()
	late, err1 := w.Admit(admin, puppet.Key(), Member)
	revenge, err2 := w.Remove(admin, victim.Key(), nobody)
	raised, err3 := w.Admit(admin, guest.Key(), Member)
	w.take(w.Remove(w.founder, admin.Key(), nobody))
	w.take(raised, err3)
	w.take(late, err1)
	w.take(revenge, err2)
	w.want(map[*protocol.Signer]Role{w.founder: Founder, admin: None, early: Member, guest: Guest, rude: None, puppet: None, victim: Member})

	if _, err := w.Admit(w.founder, rude.Key(), Member); !errors.Is(err, protocol.Forbidden) {
		t.Errorf("admitting a kicked key gave %v", err)
	}
}

func TestRecordsWithoutAuthorityAreRefused(t *testing.T) {
	w, elsewhere := newWorld(t), newWorld(t)
	admin, other, plain := w.admit(w.founder, Admin), w.admit(w.founder, Admin), w.admit(w.founder, Member)
	forge := func(signer *protocol.Signer, record *Record, authority *protocol.Signer) []byte {
		record, err := w.sign(signer, record)
		if err != nil {
			t.Fatal(err)
		}
		record.authority = w.Certificate(authority.Key())
		return record.Bytes()
	}
	certificate := func(by *protocol.Signer, role Role) *Record {
		return &Record{Certificate: &Certificate{w.id, by.Key(), protocol.GenerateSigner().Key(), role}}
	}
	kick := func(by, whom *protocol.Signer) *Record {
		return &Record{Kick: &Kick{Network: w.id, Issuer: by.Key(), Member: whom.Key()}}
	}
	elsewhere.admit(elsewhere.founder, Member)
	for name, raw := range map[string][]byte{
		"a member invites":           forge(plain, certificate(plain, Guest), plain),
		"with another's authority":   forge(plain, certificate(plain, Guest), admin),
		"an admin names an admin":    forge(admin, certificate(admin, Admin), admin),
		"a member kicks":             forge(plain, kick(plain, admin), plain),
		"an admin kicks the founder": forge(admin, kick(admin, w.founder), admin),
		"another network":            elsewhere.records[0],
		"altered":                    bytes.Replace(w.records[2], []byte(`"member",`), []byte(`"admin",`), 1),
		"empty":                      []byte(`{}`),
	} {
		if _, err := w.OpenRecord(raw); err == nil {
			t.Errorf("%s: accepted", name)
		}
	}
	// This one is well formed for someone who has yet to hear that other is an admin.
	w.take(w.OpenRecord(forge(admin, kick(admin, other), admin)))
	w.want(map[*protocol.Signer]Role{other: Admin})
	if _, err := w.Remove(admin, other.Key(), nobody); !errors.Is(err, protocol.Forbidden) {
		t.Errorf("an admin kicking an admin gave %v", err)
	}
}

func TestForkKeepsRolesLessWhomItNames(t *testing.T) {
	w := newWorld(t)
	forker, guest, bad, gone := w.admit(w.founder, Member), w.admit(w.founder, Guest), w.admit(w.founder, Admin), w.admit(w.founder, Member)
	w.take(w.Remove(w.founder, gone.Key(), nobody))
	fork, err := w.Fork(forker, "n", []protocol.Key{bad.Key()}, nobody)
	if err != nil {
		t.Fatal(err)
	}
	for signer, want := range map[*protocol.Signer]Role{forker: Founder, w.founder: Admin, guest: Guest, bad: None, gone: None} {
		if got := fork.Role(signer.Key()); got != want {
			t.Errorf("a key that should be %v is %v", want, got)
		}
	}
	if fork.Parent != w.ID() || fork.ID() == w.ID() {
		t.Errorf("the fork of %v is %v, of %v", w.ID(), fork.ID(), fork.Parent)
	}
	if _, err := w.Fork(guest, "n", nil, nobody); !errors.Is(err, protocol.Forbidden) {
		t.Errorf("a guest's fork gave %v", err)
	}
}

func TestFullNetworkFitsItsRecords(t *testing.T) {
	w := newWorld(t)
	admin := w.admit(w.founder, Admin)
	for i := range MaxMembers - 2 {
		w.Add(&Record{Certificate: &Certificate{w.id, admin.Key(), protocol.Key{1, byte(i), byte(i >> 8)}, Member}})
	}
	if _, err := w.Admit(admin, protocol.Key{2}, Member); !errors.Is(err, protocol.TooLarge) {
		t.Errorf("one too many gave %v", err)
	}
	if _, err := w.Fork(admin, "n", nil, nobody); err != nil {
		t.Error(err)
	}
	w.take(w.Remove(w.founder, admin.Key(), nobody))
}

func TestAdminThatFloodsTheRosterCanStillBeRemoved(t *testing.T) {
	w := newWorld(t)
	admin, plain := w.admit(w.founder, Admin), w.admit(w.founder, Member)
	known := w.admit(admin, Member)
	for i := range 3 * MaxMembers {
		w.Add(&Record{Certificate: &Certificate{w.id, admin.Key(), protocol.Key{1, byte(i), byte(i >> 8)}, Member}})
	}
	met := func(key protocol.Key) bool { return key == known.Key() }
	if fork, err := w.Fork(plain, "n", []protocol.Key{admin.Key()}, met); err != nil || fork.Size() != 3 {
		t.Errorf("forking gave %v", err)
	}
	w.take(w.Remove(w.founder, admin.Key(), met))
	if w.admit(w.founder, Member); len(w.Keys()) != 5 || w.Role(known.Key()) != Member {
		t.Errorf("the roster has %d keys", len(w.Keys()))
	}
}

var sample = Token{
	Network: ID{1}, Inviter: protocol.NewSigner([32]byte{1}).Key(), Secret: Secret{2},
	Addrs: []ma.Multiaddr{ma.StringCast("/ip4/192.0.2.5/tcp/7685")},
}

func TestTokenSurvivesAChatProgram(t *testing.T) {
	text := sample.String()
	if len(text) > 140 {
		t.Errorf("a token with one address has %d characters", len(text))
	}
	var wrapped []string
	for piece := range slices.Chunk([]byte(text), 30) {
		wrapped = append(wrapped, string(piece))
	}
	for _, pasted := range []string{
		text, strings.ToUpper(text), "  “" + text + "”.\r\n", "`souk join " + text + "`",
		strings.Join(wrapped, "\r\n> "), strings.Join(wrapped, "\u200b"), strings.Join(wrapped, "-\n"), strings.Join(wrapped, "\u00a0"),
	} {
		if got, err := ParseToken(pasted); err != nil || got.String() != text {
			t.Errorf("%q gave %v", pasted, err)
		}
	}
	for i := len(tokenPrefix); i < len(text); i++ {
		typo := map[bool]string{true: "b", false: "a"}[text[i] == 'a']
		for _, bad := range []string{text[:i], text[:i] + text[i+1:], text[:i] + typo + text[i+1:]} {
			if _, err := ParseToken(bad); !errors.Is(err, protocol.Malformed) {
				t.Fatalf("%q gave %v", bad, err)
			}
		}
	}
	if _, err := ParseToken("cashuBo2Ftd2h0"); !errors.Is(err, protocol.WrongType) {
		t.Errorf("another program's token gave %v", err)
	}
}

func FuzzToken(f *testing.F) {
	f.Add([]byte(strings.Repeat("k", 48) + "\x04open\x08\x04\x7f\x00\x00\x01\x06\x00\x01"))
	f.Add([]byte(sample.String()))
	f.Fuzz(func(t *testing.T, raw []byte) {
		ParseToken(string(raw))
		if token, ok := decodeToken(bytes.NewBuffer(raw)); ok && len(token.String()) <= maxToken {
			if again, err := ParseToken(token.String()); err != nil || again.String() != token.String() {
				t.Errorf("%+v came back as %+v, %v", token, again, err)
			}
		}
	})
}

func FuzzRecord(f *testing.F) {
	founder := protocol.NewSigner([32]byte{1})
	charter, _ := SignCharter(founder, CharterBody{Founder: founder.Key(), Nonce: "n"})
	record, _ := NewRoster(charter).Admit(founder, protocol.Key{7}, Member)
	f.Add(record.Bytes())
	f.Add(charter.Bytes())
	f.Fuzz(func(t *testing.T, raw []byte) {
		if opened, err := charter.OpenRecord(raw); err == nil && *opened.Certificate != *record.Certificate {
			t.Errorf("%s passed for signed", raw)
		}
		if opened, err := OpenCharter(raw); err == nil && opened.ID() != charter.ID() {
			t.Errorf("%s passed for signed", raw)
		}
	})
}
