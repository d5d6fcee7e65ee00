// Package access keeps a node's agents: the programs that its operator lets use the
// network, each with a token and with grants that say how far.
package access

import (
	"crypto/rand"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"
	"sync"

	"github.com/souk/souk/protocol"
	"github.com/souk/souk/store"
)

// MaxAgents is how many agents a node can have.
const MaxAgents = 1024

const (
	agentPrefix = "/access/agent/" // name in lower case: Agent
	tokenPrefix = "souk_"
)

// An Agent is one program that uses the node. It never changes once it is handed out.
type Agent struct {
	Name  string `json:"name"`
	Token string `json:"token"` // a secret, kept so that the operator can look it up
	// Device is the DID of the hub's device that calls as this agent, if one does.
	Device string `json:"device,omitempty"`
	// ByID says that every row of its calls has its ID. The rows of an older agent may have only its name.
	ByID bool `json:"by_id,omitzero"`
	Grants
}

// Agents is all of a node's. It is safe for concurrent use.
type Agents struct {
	store   *store.Store
	changed func()

	editing sync.Mutex // held while waiting for the disk
	mu      sync.RWMutex
	named   map[string]*Agent
	byToken map[protocol.Hash]*Agent // by hash, so that a lookup's time tells nothing of a token
}

// Open loads the agents. It calls changed after each change to them.
func Open(st *store.Store, changed func()) (*Agents, error) {
	as := &Agents{store: st, changed: changed, named: map[string]*Agent{}, byToken: map[protocol.Hash]*Agent{}}
	for item, err := range st.Scan(store.Range{Prefix: agentPrefix}) {
		a := new(Agent)
		if err == nil {
			err = item.Decode(a)
		}
		if err != nil {
			return nil, fmt.Errorf("load the agents: %w", err)
		}
		as.named[item.Name], as.byToken[hashOf(a.Token)] = a, a
	}
	return as, nil
}

// ID tells the agent from any other that had its name. It is no secret.
func (a *Agent) ID() string {
	return fmt.Sprintf("%.6x", [32]byte(protocol.Derive("agent id", a.Token)))
}

// Made reports whether a row of the ledger is that of a call which the agent made.
func (a *Agent) Made(row *store.Row) bool {
	if row.AgentID == "" {
		return !a.ByID && row.Agent == a.Name
	}
	return row.AgentID == a.ID()
}

func hashOf(token string) protocol.Hash { return protocol.HashOf([]byte(token)) }

var nameShape = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(`^[A-Za-z0-9][A-Za-z0-9._-]{0,39}$`) })

// CheckName reports why name cannot name an agent.
func CheckName(name string) error {
	if !nameShape().MatchString(name) {
		return protocol.Malformed.Errorf("%.60q cannot name an agent", name).
			WithHint("use up to 40 of the letters a to z, digits and . _ -, and start with a letter or digit")
	}
	return nil
}

// Add makes an agent with a new token, or gives these grants to the one that has the
// name, in whatever case. With nil grants that one stays as it is, and a new one has
// the zero Grants. The agent is on disk when Add returns.
func (as *Agents) Add(name string, grants *Grants) (*Agent, error) { return as.add(name, "", grants) }

func (as *Agents) add(name, device string, grants *Grants) (*Agent, error) {
	if err := CheckName(name); err != nil {
		return nil, err
	}
	as.editing.Lock()
	defer as.editing.Unlock()
	a, err := as.Named(name)
	switch {
	case err == nil && a.Device != device:
		return nil, a.checkHolder(device)
	case err == nil && grants == nil:
		return a, nil
	case err == nil:
		a = &Agent{Name: a.Name, Token: a.Token, Device: device, ByID: a.ByID}
	case len(as.named) >= MaxAgents:
		return nil, protocol.TooLarge.Errorf("a node can have up to %d agents", MaxAgents).WithHint("remove one first")
	default:
		a = &Agent{Name: name, Token: tokenPrefix + strings.ToLower(rand.Text()), Device: device, ByID: true}
	}
	if grants != nil {
		if err := grants.Check(); err != nil {
			return nil, err
		}
		a.Grants = *grants
		a.Tools, a.URLs = slices.Clone(a.Tools), slices.Clone(a.URLs)
	}
	key := strings.ToLower(name)
	if err := as.store.Update(func(tx *store.Tx) error { return tx.Save(agentPrefix+key, a) }); err != nil {
		return nil, err
	}
	as.apply(func() { as.named[key], as.byToken[hashOf(a.Token)] = a, a })
	return a, nil
}

// Remove ends an agent and its token. Its calls under way run to their end.
func (as *Agents) Remove(name string) error { return as.remove(name, "") }

func (as *Agents) remove(name, device string) error {
	as.editing.Lock()
	defer as.editing.Unlock()
	a, err := as.Named(name)
	if err != nil {
		return err
	} else if err := a.checkHolder(device); err != nil {
		return err
	}
	key := strings.ToLower(name)
	if err := as.store.Update(func(tx *store.Tx) error { tx.Delete(agentPrefix + key); return nil }); err != nil {
		return err
	}
	as.apply(func() {
		delete(as.named, key)
		delete(as.byToken, hashOf(a.Token))
	})
	return nil
}

func (as *Agents) apply(change func()) {
	defer as.changed()
	as.mu.Lock()
	defer as.mu.Unlock()
	change()
}

// Named returns the agent of a name, in whatever case.
func (as *Agents) Named(name string) (*Agent, error) {
	as.mu.RLock()
	defer as.mu.RUnlock()
	if a := as.named[strings.ToLower(name)]; a != nil {
		return a, nil
	}
	return nil, protocol.NotFound.Errorf("there is no agent named %.60q", name).WithHint("`souk agent list` shows them")
}

// Holding returns the agent whose token this is.
func (as *Agents) Holding(token string) (*Agent, error) {
	as.mu.RLock()
	defer as.mu.RUnlock()
	if a := as.byToken[hashOf(token)]; a != nil {
		return a, nil
	}
	return nil, protocol.Unauthorized.Errorf("this token is no agent's").WithHint("the operator gets one with `souk agent add NAME`")
}

// All returns the agents, by name.
func (as *Agents) All() []*Agent {
	as.mu.RLock()
	defer as.mu.RUnlock()
	return slices.SortedFunc(maps.Values(as.named), func(a, b *Agent) int { return strings.Compare(a.Name, b.Name) })
}
