package negotiate

import (
	"context"
	"crypto/rand"
	"crypto/sha256"
	"fmt"
	"net/mail"
	"slices"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/go-json-experiment/json"
	"github.com/google/uuid"

	"github.com/souk/souk/node/access"
	"github.com/souk/souk/protocol"
	"github.com/souk/souk/protocol/anp"
	"github.com/souk/souk/store"
)

// ApproveRegistration is the kind of approval by which a person verifies an agent that
// registered over HTTP. Denying it revokes the agent.
const ApproveRegistration = "registration"

const (
	maxUnverified = 4096 // past it, each new registration pushes out the oldest
	maxName       = 160  // characters
	maxEmail      = 320

	orgKey             = "/negotiate/web/org"
	registeredKey      = "/negotiate/web/registered" // how many ever have
	registrationPrefix = "/negotiate/web/agent/"     // id: Registration
	ringPrefix         = "/negotiate/web/ring/"      // place: id
)

// Clearance is what a registered agent may do.
type Clearance string

// An agent starts in the sandbox. Only the operator moves it.
const (
	SandboxOnly Clearance = "sandbox"
	Verified    Clearance = "verified"
	Revoked     Clearance = "revoked"
)

// A Registration is an outside agent that has proved its key. The rest is its own word.
type Registration struct {
	ID          string       `json:"id"`
	Key         protocol.Key `json:"key"`
	Fingerprint anp.Hash     `json:"fingerprint"`
	Registrant  `json:",inline"`
	Status      Clearance `json:"status"`
	Time        time.Time `json:"time"`
}

// A Registrant is who an agent says that it is.
type Registrant struct {
	AgentName    string `json:"agent_name"`
	VendorName   string `json:"vendor_name"`
	ContactEmail string `json:"contact_email"`
}

// registering is the body of a registration.
type registering struct {
	Registrant `json:",inline"`
	PublicKey  string `json:"public_key"`
	Proof      string `json:"proof"`
}

func (r *Registrant) check() error {
	for _, name := range [][2]string{{"agent_name", r.AgentName}, {"vendor_name", r.VendorName}} {
		if strings.TrimSpace(name[1]) == "" || utf8.RuneCountInString(name[1]) > maxName {
			return protocol.Malformed.Errorf("%s must have 1 to %d characters", name[0], maxName)
		}
	}
	if _, err := mail.ParseAddress(r.ContactEmail); err != nil || utf8.RuneCountInString(r.ContactEmail) > maxEmail {
		return protocol.Malformed.Errorf("contact_email must be an email address of up to %d characters", maxEmail)
	}
	return nil
}

// Register takes the body of a registration. A key that is registered keeps its id and details.
func (d *Desk) Register(body []byte) (*Registration, error) {
	var asked registering
	if err := d.checkBuying(); err != nil {
		return nil, err
	} else if err := protocol.Decode(body, &asked, json.RejectUnknownMembers(true)); err != nil {
		return nil, err
	} else if err := asked.check(); err != nil {
		return nil, err
	}
	key, err := anp.CheckRegistration(asked.PublicKey, asked.Proof)
	if err != nil || d.checkWelcome(key) != nil {
		return nil, errRefused()
	}
	r := Registration{d.registrationID(key), key, anp.Fingerprint(key), asked.Registrant, SandboxOnly, time.Now()}
	err = d.config.Store.Update(func(tx *store.Tx) error {
		before, known, err := store.Load[Registration](tx, registrationPrefix+r.ID)
		if known || err != nil {
			r = before
			return err
		} else if err := enterRing(tx, r.ID); err != nil {
			return err
		}
		return tx.Save(registrationPrefix+r.ID, r)
	})
	if err != nil {
		return nil, err
	} else if r.Status == Revoked {
		return nil, errRefused()
	}
	return &r, nil
}

// registrationID is the same even after the agent was pushed out, so that it finds its sessions again.
func (d *Desk) registrationID(key protocol.Key) string {
	seed := d.signer.Seed()
	secret := protocol.Derive("anp agent id", key.String(), string(seed[:]))
	return uuid.NewHash(sha256.New(), uuid.Nil, secret[:], 4).String()
}

// enterRing gives a new agent the place of the oldest, which is forgotten unless the operator
// has decided on it. Anyone can make keys, so refusing the new would close the door to all.
func enterRing(tx *store.Tx, id string) error {
	count, err := tx.Next(registeredKey)
	if err != nil {
		return err
	}
	place := ringPrefix + store.Number(count%maxUnverified)
	oldID, _, err := tx.Get(place)
	if err != nil {
		return err
	}
	old, _, err := store.Load[Registration](tx, registrationPrefix+string(oldID))
	if old.Status == SandboxOnly {
		tx.Delete(registrationPrefix + old.ID)
	}
	tx.Put(place, []byte(id))
	return err
}

// askToVerify puts an agent before the operator. The question holds the whole registration,
// so it can be answered even if the agent is pushed out meanwhile.
func (d *Desk) askToVerify(r *Registration) error {
	detail, err := json.Marshal(r)
	if err != nil {
		return err
	}
	return d.config.Store.Update(func(tx *store.Tx) error {
		if now, _, err := store.Load[Registration](tx, registrationPrefix+r.ID); err != nil || now.Status != SandboxOnly {
			return err
		}
		_, err := d.config.Approvals.Ask(tx, access.Approval{
			Kind: ApproveRegistration, Subject: r.ID, Detail: detail,
			Summary: fmt.Sprintf("let the key with fingerprint %s negotiate over HTTP; it says that it is %.80q of %.80q, contact %.120q",
				r.Fingerprint, r.AgentName, r.VendorName, r.ContactEmail),
		})
		return err
	})
}

func (d *Desk) decideRegistration(_ context.Context, a access.Approval, approved bool) error {
	var r Registration
	if err := json.Unmarshal(a.Detail, &r); err != nil {
		return err
	} else if r.Status = Revoked; approved {
		r.Status = Verified
	}
	return d.saveDecided(&r)
}

func (d *Desk) saveDecided(r *Registration) error {
	return d.config.Store.Update(func(tx *store.Tx) error {
		d.config.Approvals.Withdraw(tx, ApproveRegistration, r.ID)
		return tx.Save(registrationPrefix+r.ID, r)
	})
}

// Registrations returns the agents that have registered over HTTP, oldest first.
func (d *Desk) Registrations() ([]Registration, error) {
	list := []Registration{}
	for r, err := range store.All[Registration](d.config.Store, registrationPrefix) {
		if err != nil {
			return nil, err
		}
		list = append(list, *r)
	}
	slices.SortStableFunc(list, func(a, b Registration) int { return a.Time.Compare(b.Time) })
	return list, nil
}

// RevokeRegistration refuses an agent at every endpoint from now on. Its logs stay. The agent
// is named by its id or fingerprint, or any start of one that names no other.
func (d *Desk) RevokeRegistration(name string) (*Registration, error) { return d.clear(name, Revoked) }

// VerifyRegistration lets an agent, named as for RevokeRegistration, open live sessions. It also
// undoes a revocation.
func (d *Desk) VerifyRegistration(name string) (*Registration, error) { return d.clear(name, Verified) }

func (d *Desk) clear(name string, status Clearance) (*Registration, error) {
	found, err := d.Registrations()
	if err != nil {
		return nil, err
	}
	name = strings.ToLower(strings.TrimSpace(name))
	found = slices.DeleteFunc(found, func(r Registration) bool {
		return !strings.HasPrefix(r.ID, name) && !strings.HasPrefix(r.Fingerprint.String(), name)
	})
	switch {
	case name == "" || len(found) == 0:
		return nil, protocol.NotFound.Errorf("no agent %.70q is registered", name)
	case len(found) > 1:
		return nil, protocol.Malformed.Errorf("%d registered agents start with %.70q", len(found), name).WithHint("give more of the id")
	}
	found[0].Status = status
	return &found[0], d.saveDecided(&found[0])
}

// OrgHandle returns the secret address that the operator gives to the vendors it invites.
// The first use makes it.
func (d *Desk) OrgHandle() (string, error) { return d.orgHandle(false) }

// ReplaceOrgHandle returns a new handle. The old one opens no more sessions; those it opened go on.
func (d *Desk) ReplaceOrgHandle() (string, error) { return d.orgHandle(true) }

func (d *Desk) orgHandle(replace bool) (handle string, err error) {
	err = d.config.Store.Update(func(tx *store.Tx) error {
		kept, found, err := tx.Get(orgKey)
		if handle = string(kept); replace || !found {
			handle = "anp_org_" + strings.ToLower(rand.Text())
			tx.Put(orgKey, []byte(handle))
		}
		return err
	})
	return handle, err
}
