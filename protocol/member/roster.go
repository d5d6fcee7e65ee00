package member

import (
	"maps"
	"slices"

	"github.com/souk/souk/protocol"
)

// A Roster works out who is on a private network, from its charter and the records
// seen so far. Their order makes no difference, unless an admin signs more than it
// has room for. It is not safe for concurrent use.
type Roster struct {
	*Charter
	certificates, kicks map[protocol.Key]map[protocol.Key]*Record // by subject, then issuer
	issued              map[protocol.Key]int                      // how many of those each issuer has
}

// NewRoster returns the roster of a charter with no records.
func NewRoster(c *Charter) *Roster {
	return &Roster{c, map[protocol.Key]map[protocol.Key]*Record{}, map[protocol.Key]map[protocol.Key]*Record{}, map[protocol.Key]int{}}
}

// Version orders one issuer's records of one kind about one key: the highest stands.
func (r *Record) Version() int64 {
	if r.Kick != nil {
		return int64(len(r.Kick.Members) + len(r.Kick.Guests) + len(r.Kick.Kicked))
	}
	return int64(r.Certificate.Role)
}

// Add takes a record in, and reports whether it was news. An issuer has room for
// a certificate and a kick for each of MaxMembers keys.
func (r *Roster) Add(record *Record) bool {
	if record.authority != nil {
		r.Add(record.authority)
	}
	records, subject, issuer := r.certificates, record.Subject(), record.Issuer()
	if record.Kick != nil {
		records = r.kicks
	}
	old := records[subject][issuer]
	ousted := r.ousting(issuer)
	full := r.issued[issuer] >= 2*MaxMembers && (ousted == nil || !ousted.spares(record))
	if old != nil && old.Version() >= record.Version() || old == nil && full {
		return false
	}
	if old == nil {
		r.issued[issuer]++
	}
	if records[subject] == nil {
		records[subject] = map[protocol.Key]*Record{}
	}
	records[subject][issuer] = record
	return true
}

// Role returns the role that a key has now: None if it was kicked.
func (r *Roster) Role(key protocol.Key) Role {
	if r.IsKicked(key) {
		return None
	}
	role, _ := r.granted(key)
	return role
}

// granted returns a key's highest role, kicks of it aside, and the certificate
// that gives it. There is none for a role from the charter.
func (r *Roster) granted(key protocol.Key) (role Role, by *Record) {
	role = r.Charter.Role(key)
	for issuer, record := range r.certificates[key] {
		given := record.Certificate.Role
		if ousted := r.ousting(issuer); ousted != nil && !ousted.spares(record) {
			// The admin may have raised a guest since, and that certificate replaces the first.
			if given = None; slices.Contains(ousted.Guests, key) {
				given = Guest
			}
		}
		if given > role || given == role && by != nil && issuer.Compare(by.Issuer()) < 0 {
			role, by = given, record
		}
	}
	return role, by
}

// ousting returns the founder's kick of key, if there is one.
func (r *Roster) ousting(key protocol.Key) *Kick {
	if record := r.kicks[key][r.Founder]; record != nil {
		return record.Kick
	}
	return nil
}

// HasKicked reports whether issuer has signed a kick of key.
func (r *Roster) HasKicked(issuer, key protocol.Key) bool { return r.kicks[key][issuer] != nil }

// IsKicked reports whether a kick of key stands.
func (r *Roster) IsKicked(key protocol.Key) bool { return r.KickOf(key) != nil }

// KickOf returns a kick of key that stands, or nil.
func (r *Roster) KickOf(key protocol.Key) *Record {
	for issuer, record := range r.kicks[key] {
		if r.kickStands(issuer, key) {
			return record
		}
	}
	return nil
}

func (r *Roster) kickStands(issuer, key protocol.Key) bool {
	if issuer == r.Founder {
		return true
	}
	// No admin outranks another. But one that was kicked as a member stays out
	// unless the founder itself has made it an admin.
	role, _ := r.granted(key)
	ousted := r.ousting(issuer)
	return role < Admin && (ousted == nil || slices.Contains(ousted.Kicked, key))
}

// Certificate returns the record that shows a key's role to someone who has only
// the charter. It is nil if the charter itself does, or the key has no role.
func (r *Roster) Certificate(key protocol.Key) *Record {
	_, by := r.granted(key)
	return by
}

// Keys returns, in order, every key that is on the network or was kicked from it.
func (r *Roster) Keys() []protocol.Key {
	keys := slices.Concat(slices.Collect(maps.Keys(r.roles)), slices.Collect(maps.Keys(r.certificates)), slices.Collect(maps.Keys(r.kicks)))
	slices.SortFunc(keys, protocol.Key.Compare)
	return slices.DeleteFunc(slices.Compact(keys), func(key protocol.Key) bool { return r.Role(key) == None && !r.IsKicked(key) })
}

// Admit signs the record that gives key a role. It does not add it.
func (r *Roster) Admit(signer *protocol.Signer, key protocol.Key, role Role) (*Record, error) {
	if err := r.CheckInviter(signer.Key(), role); err != nil {
		return nil, err
	}
	if r.IsKicked(key) {
		return nil, protocol.Forbidden.Errorf("%s was kicked from this network, and a kick is for good", key.Short())
	}
	if r.Role(key) == None && len(r.Keys()) >= MaxMembers {
		return nil, protocol.TooLarge.Errorf("the network is full: it holds %d keys, counting those that were kicked", MaxMembers)
	}
	return r.sign(signer, &Record{Certificate: &Certificate{Network: r.id, Issuer: signer.Key(), Member: key, Role: role}})
}

// CheckInviter reports why a key may not invite others to a role.
func (r *Roster) CheckInviter(inviter protocol.Key, role Role) error {
	switch own := r.Role(inviter); {
	case role < Guest || role > Admin:
		return protocol.Malformed.Errorf("an invitation is for a guest, a member or an admin")
	case own == Admin && role == Admin:
		return protocol.Forbidden.Errorf("only the network's founder can invite an admin")
	case !own.Governs(role):
		return protocol.Forbidden.Errorf("only the network's founder and its admins can invite")
	}
	return nil
}

// credible returns Keys. Only an admin that cheats can make those more than a network
// holds, and then the keys that only it vouches for are left out, unless they were met.
func (r *Roster) credible(suspects []protocol.Key, met func(protocol.Key) bool) []protocol.Key {
	keys := r.Keys()
	if len(keys) > MaxMembers {
		keys = slices.DeleteFunc(keys, func(key protocol.Key) bool {
			role, by := r.granted(key)
			return !met(key) && (role == None || by != nil && slices.Contains(suspects, by.Issuer()))
		})
	}
	return keys[:min(len(keys), MaxMembers)]
}

// Remove signs the record that kicks key. It does not add it. met reports whether
// the signer knows a key first-hand.
func (r *Roster) Remove(signer *protocol.Signer, key protocol.Key, met func(protocol.Key) bool) (*Record, error) {
	if existing := r.kicks[key][signer.Key()]; existing != nil && r.IsKicked(key) {
		return existing, nil
	}
	own := r.Role(signer.Key())
	switch role, _ := r.granted(key); {
	case key == signer.Key():
		return nil, protocol.Forbidden.Errorf("a node cannot kick itself").WithHint("to go, run `souk network leave`")
	case role == None:
		return nil, protocol.NotFound.Errorf("%s is not on this network", key.Short())
	case !own.Governs(role):
		who := map[Role]string{Founder: "nobody", Admin: "only the founder"}[role]
		if who == "" {
			who = "only the founder or an admin"
		}
		return nil, protocol.Forbidden.Errorf("%s can kick the %v %s", who, role, key.Short()).
			WithHint("any member can start afresh without it: souk network fork --without %s", key.Short())
	}
	kick := &Kick{Network: r.id, Issuer: signer.Key(), Member: key}
	for _, other := range r.credible([]protocol.Key{key}, met) {
		switch admitted := r.certificates[other][key]; {
		case r.kicks[other][key] != nil && r.kickStands(key, other):
			kick.Kicked = append(kick.Kicked, other)
		case admitted != nil && admitted.Certificate.Role == Guest:
			kick.Guests = append(kick.Guests, other)
		case admitted != nil:
			kick.Members = append(kick.Members, other)
		}
	}
	return r.sign(signer, &Record{Kick: kick})
}

func (r *Roster) sign(signer *protocol.Signer, record *Record) (_ *Record, err error) {
	var statement protocol.Statement = record.Certificate
	if record.Kick != nil {
		statement = record.Kick
	}
	if record.signed, err = protocol.Sign(signer, statement); err != nil {
		return nil, err
	}
	if r.Charter.Role(signer.Key()) < Admin {
		record.authority = r.Certificate(signer.Key())
	}
	return record, nil
}

// Fork signs the charter of a new network with everyone in this one but those
// named. They keep their roles, save that this one's founder becomes an admin.
func (r *Roster) Fork(signer *protocol.Signer, nonce string, without []protocol.Key, met func(protocol.Key) bool) (*Charter, error) {
	if role, _ := r.granted(signer.Key()); role < Member {
		return nil, protocol.Forbidden.Errorf("a guest cannot fork the network")
	}
	for _, key := range without {
		if key == signer.Key() {
			return nil, protocol.Malformed.Errorf("a node cannot be left out of its own fork")
		}
		if r.Role(key) == None && !r.IsKicked(key) {
			return nil, protocol.NotFound.Errorf("%s is not on this network", key.Short())
		}
	}
	body := CharterBody{Founder: signer.Key(), Nonce: nonce, Parent: r.id}
	lists := map[Role]*[]protocol.Key{Guest: &body.Guests, Member: &body.Members, Admin: &body.Admins, Founder: &body.Admins}
	for _, key := range r.credible(without, met) {
		if list := lists[r.Role(key)]; list != nil && key != body.Founder && !slices.Contains(without, key) {
			*list = append(*list, key)
		}
	}
	return SignCharter(signer, body)
}
