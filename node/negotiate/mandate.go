package negotiate

import (
	"bytes"
	"errors"
	"fmt"
	"strings"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/souk/souk/protocol"
	"github.com/souk/souk/protocol/anp"
	"github.com/souk/souk/store"
)

// MaxMandate is the size of the largest mandate file, in bytes.
const MaxMandate = 256 << 10

var sides = []anp.Actor{anp.Buyer, anp.Vendor}

// A mandate is a mandate file that has been read: ANP's envelope, and the member "private".
type mandate struct {
	file     jsontext.Value
	public   *anp.Mandate
	envelope jsontext.Value // public, as it is sent
	private  private
}

func parseMandate(file []byte) (*mandate, error) {
	if len(file) > MaxMandate {
		return nil, protocol.TooLarge.Errorf("mandate: %d bytes is over the limit of %d", len(file), MaxMandate)
	}
	m := &mandate{file: bytes.TrimPrefix(file, []byte("\uFEFF"))}
	var members map[string]jsontext.Value
	if err := protocol.Decode(m.file, &members); err != nil {
		return nil, fmt.Errorf("mandate: %w", err)
	}
	secret := members["private"]
	delete(members, "private")
	var err error
	if m.envelope, err = json.Marshal(members, json.Deterministic(true)); err != nil {
		return nil, err
	} else if m.public, err = anp.ParseMandate(m.envelope); err != nil {
		return nil, err
	} else if secret == nil {
		return m, nil
	}
	if err := json.Unmarshal(secret, &m.private, json.RejectUnknownMembers(true)); err != nil {
		return nil, errInPrivate(err)
	} else if err := m.private.prepare(); err != nil {
		return nil, protocol.Malformed.Errorf("mandate: private.%v", err)
	} else if m.checkDiscreet(m.envelope) != nil {
		return nil, protocol.Malformed.Errorf("mandate: its public part, which the other side reads, has one of private.confidential")
	}
	return m, nil
}

func errInPrivate(err error) error {
	where, what := "private", "has a value of the wrong type"
	if semantic := new(json.SemanticError); errors.As(err, &semantic) {
		where += strings.ReplaceAll(string(semantic.JSONPointer), "/", ".")
	}
	if errors.Is(err, json.ErrUnknownName) {
		what = "is an unknown key"
	}
	return protocol.Malformed.Errorf("mandate: %s %s", protocol.Printable(where, 200), what)
}

func checkSide(side anp.Actor) error {
	if side != anp.Buyer && side != anp.Vendor {
		return protocol.Malformed.Errorf("%.40q is not a side: the two are %s and %s", side, anp.Buyer, anp.Vendor)
	}
	return nil
}

// SetMandate gives the node a mandate file for one side, or with an empty side for both. From
// then on it answers openings by the opposite side. Sessions keep the mandate that they opened with.
func (d *Desk) SetMandate(as anp.Actor, file []byte) error {
	m, err := parseMandate(file)
	if err != nil {
		return err
	}
	return d.forSides(as, func(tx *store.Tx, key string) { tx.Put(key, m.file) })
}

// RemoveMandate undoes SetMandate. Sessions that are open go on.
func (d *Desk) RemoveMandate(as anp.Actor) error { return d.forSides(as, (*store.Tx).Delete) }

func (d *Desk) forSides(as anp.Actor, change func(tx *store.Tx, key string)) error {
	if err := checkSide(as); err != nil && as != "" {
		return err
	}
	return d.config.Store.Update(func(tx *store.Tx) error {
		for _, side := range sides {
			if as == "" || as == side {
				change(tx, mandatePrefix+string(side))
			}
		}
		return nil
	})
}

// Mandates returns the node's mandate files by side, private parts included.
func (d *Desk) Mandates() (map[anp.Actor]jsontext.Value, error) {
	files := map[anp.Actor]jsontext.Value{}
	for item, err := range d.config.Store.Scan(store.Range{Prefix: mandatePrefix}) {
		if err != nil {
			return nil, err
		}
		files[anp.Actor(item.Name)] = bytes.Clone(item.Value)
	}
	return files, nil
}

// mandateAs returns the node's mandate for a side, or nil.
func (d *Desk) mandateAs(side anp.Actor) (*mandate, error) {
	file, found, err := d.config.Store.Get(mandatePrefix + string(side))
	if !found || err != nil {
		return nil, err
	}
	return parseMandate(file)
}

func (e *edit) mandate() (*mandate, error) {
	file, _, err := e.tx.Get(partsOf(e.ID) + mandatePart)
	if err != nil {
		return nil, err
	}
	return parseMandate(file)
}

// checkOffer reports why this side may not make an offer.
func (m *mandate) checkOffer(offer *anp.Offer) error {
	if !m.public.OfferAuthority.MayOffer() {
		return protocol.Forbidden.Errorf("the mandate gives no authority to make offers")
	}
	return m.private.check(offer)
}
