package network

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/souk/souk/protocol"
	"github.com/souk/souk/protocol/ahp"
	"github.com/souk/souk/protocol/member"
	"github.com/souk/souk/store"
)

const (
	placeKey = "/network/place"
	// sharedPrefix, with a network's id, is there while it has other members. That
	// must be known without loading its records.
	sharedPrefix = "/network/shared/"
	// kickedPrefix, with a network's id, lists its kicked keys, for a start that loads another's records.
	kickedPrefix  = "/network/kicked/"
	shunnedPrefix = "/network/shunned/" // key: as in members.shunned
)

// A Place is a network that a node is in, or is ready to move to.
type Place struct {
	name        string          // of an open network
	charter     *member.Charter // of a private one
	certificate *member.Record  // the node's own, unless the charter names it
	peers       map[protocol.Key]keptPeer
}

type storedPlace struct {
	Name        string         `json:"name,omitempty"`
	Charter     jsontext.Value `json:"charter,omitzero"`
	Certificate jsontext.Value `json:"certificate,omitzero"`
}

// ID tells the network from every other.
func (p Place) ID() member.ID {
	if p.charter == nil {
		return member.OpenID(p.name)
	}
	return p.charter.ID()
}

// IsFork reports whether the place is a fork of the node's present network.
func (n *Network) IsFork(p Place) bool { return p.charter != nil && p.charter.Parent == n.place.ID() }

// MoveTo makes a place where the node is from its next Open on.
func (n *Network) MoveTo(p Place) error {
	shunned := map[protocol.Key]member.ID{}
	for _, key := range n.kicked() {
		own := withRoster(n, func(r *member.Roster) bool { return r.HasKicked(n.self, key) })
		if shunned[key] = (member.ID{}); n.IsFork(p) && (own || n.members.shunned[key] == n.place.ID()) {
			shunned[key] = p.ID()
		}
	}
	return p.settle(n.store, shunned)
}

func (p Place) settle(st *store.Store, shunned map[protocol.Key]member.ID) error {
	stored := storedPlace{Name: p.name}
	if p.charter != nil {
		stored.Charter = p.charter.Bytes()
	}
	if p.certificate != nil {
		stored.Certificate = p.certificate.Bytes()
	}
	return st.Update(func(tx *store.Tx) error {
		// Invitations are good only for the stay in which they were made.
		tx.DeletePrefix(invitationPrefix)
		if p.charter != nil && (p.charter.Size() > 1 || p.certificate != nil) {
			tx.Put(sharedPrefix+p.ID().String(), nil)
		}
		for key, fork := range shunned {
			if err := tx.Save(shunnedPrefix+key.String(), fork); err != nil {
				return err
			}
		}
		for key, peer := range p.peers {
			if err := tx.Save(peerPrefix(p.ID())+key.String(), peer); err != nil {
				return err
			}
		}
		return tx.Save(placeKey, stored)
	})
}

func (s storedPlace) open() (p Place, err error) {
	if p.name = s.Name; s.Name != "" {
		return p, nil
	}
	if p.charter, err = member.OpenCharter(s.Charter); err == nil && s.Certificate != nil {
		p.certificate, err = p.charter.OpenRecord(s.Certificate)
	}
	return p, err
}

// Found returns a new private network, with the signer as its only member.
func Found(signer *protocol.Signer) (Place, error) {
	charter, err := member.SignCharter(signer, member.CharterBody{Founder: signer.Key(), Nonce: ahp.NewNonce()})
	return Place{charter: charter}, err
}

func (n *Network) loadPlace() error {
	stored, found, err := store.Load[storedPlace](n.store, placeKey)
	if found {
		n.place, err = stored.open()
	} else if err == nil {
		if n.place, err = Found(n.store.Signer()); err == nil {
			err = n.place.settle(n.store, nil)
		}
	}
	if err != nil {
		return fmt.Errorf("read which network the node is in: %w", err)
	}
	if n.config.Name != "" {
		if _, shared, err := n.store.Get(sharedPrefix + n.place.ID().String()); err != nil {
			return err
		} else if shared {
			return protocol.Conflict.Errorf("this node is in a private network with other members, so it will not start in %q", n.config.Name).
				WithHint("leave out the network's name to stay; to go, first run `souk network leave`")
		} else if err := n.shunKicked(); err != nil {
			return fmt.Errorf("bring the kicks along: %w", err)
		}
		n.place = Place{name: n.config.Name}
	}
	n.members.init(n.place)
	n.members.shunned, err = loadByKey[member.ID](n.store, shunnedPrefix)
	return err
}

// shunKicked does for the kicks what MoveTo does, when it is the settings that move the node.
func (n *Network) shunKicked() error {
	kicked, _, err := store.Load[[]protocol.Key](n.store, kickedPrefix+n.ID())
	if err != nil || len(kicked) == 0 {
		return err
	}
	return n.store.Update(func(tx *store.Tx) error {
		for _, key := range kicked {
			_, before, err := tx.Get(shunnedPrefix + key.String())
			if err == nil && !before {
				err = tx.Save(shunnedPrefix+key.String(), member.ID{})
			}
			if err != nil {
				return err
			}
		}
		return nil
	})
}

// loadByKey returns the values that are stored under a prefix and a key.
func loadByKey[T any](st *store.Store, prefix string) (map[protocol.Key]T, error) {
	values := map[protocol.Key]T{}
	for item, err := range st.Scan(store.Range{Prefix: prefix}) {
		var value T
		key, badKey := protocol.ParseKey(item.Name)
		if err = cmp.Or(err, badKey, item.Decode(&value)); err != nil {
			return nil, fmt.Errorf("read %s: %w", prefix, err)
		}
		values[key] = value
	}
	return values, nil
}

// Name returns the name of an open network, and "" for a private one.
func (n *Network) Name() string { return n.place.name }

// IsOpen reports whether the network admits whoever knows its name.
func (n *Network) IsOpen() bool { return n.place.charter == nil }

// ID tells this network from every other. Records that belong to one network
// are stored under it, so that they never cross into another.
func (n *Network) ID() string { return n.place.ID().String() }

// placeOfFork returns a fork of this network, with the peers that may come too.
func (n *Network) placeOfFork(charter *member.Charter) Place {
	p := Place{charter: charter, peers: map[protocol.Key]keptPeer{}}
	for _, key := range slices.Concat([]protocol.Key{charter.Founder}, n.kept.keys(), n.Peers(), charter.Admins, charter.Members, charter.Guests) {
		if key == n.self || charter.Role(key) == member.None || len(p.peers) == maxKept {
			continue
		}
		if addrs := n.addrsOf(key); len(addrs) > 0 {
			p.peers[key] = keptPeer{Addrs: addrs}
		}
	}
	return p
}
