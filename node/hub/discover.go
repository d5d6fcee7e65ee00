package hub

import (
	"cmp"
	"encoding/base64"
	"errors"
	"fmt"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/go-json-experiment/json"

	"github.com/souk/souk/node/access"
	"github.com/souk/souk/protocol"
	"github.com/souk/souk/protocol/ahp"
	"github.com/souk/souk/protocol/msg"
	"github.com/souk/souk/protocol/tool"
)

// An Entry is a device or a node, with what the asker may call of it.
type Entry struct {
	DID          msg.DID      `json:"did"`
	Kind         string       `json:"kind"` // "device" or "node"
	Name         string       `json:"name"`
	Owner        string       `json:"owner,omitempty"`
	Online       bool         `json:"online"`
	LastSeen     int64        `json:"last_seen"` // Unix milliseconds; 0 if it is not known
	Endpoint     Endpoint     `json:"endpoint"`  // the hub's
	Capabilities []Capability `json:"capabilities"`
}

// An Asker is who reads the registry. The zero value is a stranger.
type Asker struct {
	// Endpoint is the hub as the asker reached it, which only the transport knows. It is put
	// in each entry. If it is not set, that is HTTP with the relative address /messages.
	Endpoint Endpoint

	agent *access.Agent
}

// Asker says who makes a GET, from its Authorization header: a signed query that names the
// method and the target, which is the path and query as they were sent. With no header it is
// a stranger. It logs a refusal.
func (h *Hub) Asker(authorization, method, target string) (Asker, error) {
	if authorization == "" {
		return Asker{}, nil
	}
	scheme, token, _ := strings.Cut(authorization, " ")
	raw, err := base64.RawURLEncoding.DecodeString(strings.TrimRight(strings.TrimSpace(token), "="))
	var m *msg.Message
	var a Asker
	if err != nil || !strings.EqualFold(scheme, "Bearer") {
		err = protocol.Unauthorized.Errorf("Authorization takes Bearer and the base64url of a %s envelope", msg.TypeQuery)
	} else if m, err = h.open(raw); err == nil {
		a.agent, err = h.query(m, method, target)
	}
	if err != nil {
		h.refuse(msg.IDOf(raw), m, err)
	}
	return a, err
}

func (h *Hub) query(m *msg.Message, method, target string) (*access.Agent, error) {
	s, err := h.enter()
	if err != nil {
		return nil, err
	}
	defer s.work.Done()
	var signed struct {
		Method string `json:"method"`
		Target string `json:"target"`
	}
	if m.Type != msg.TypeQuery {
		return nil, protocol.WrongType.Errorf("Authorization takes a %s, not a %s", msg.TypeQuery, m.Type)
	} else if err := m.Decode(&signed); err != nil {
		return nil, err
	} else if signed.Method != method || signed.Target != target {
		return nil, protocol.Mismatch.Errorf("the query is for %.10s %.200q, and the request is %.10s %.200q", signed.Method, signed.Target, method, target)
	}
	d, approved, err := h.admit(m, nil)
	if err != nil {
		return nil, err
	} else if err := h.note(s, d, m, nil); err != nil {
		return nil, err
	}
	return h.agentOf(approved)
}

// Discover returns the online entries that match the filters, by name.
func (h *Hub) Discover(a Asker, filters url.Values) ([]Entry, error) {
	return h.list(a, filters, func(e Entry) bool { return e.Online })
}

// Agents is Discover with the offline entries too.
func (h *Hub) Agents(a Asker, filters url.Values) ([]Entry, error) {
	return h.list(a, filters, func(Entry) bool { return true })
}

// Agent returns one entry, given any spelling of its DID.
func (h *Hub) Agent(a Asker, did msg.DID) (Entry, error) {
	did, err := msg.ParseDID(string(did))
	if err != nil {
		return Entry{}, err
	}
	found, err := h.list(a, nil, func(e Entry) bool { return e.DID == did })
	if err != nil || len(found) == 0 {
		return Entry{}, cmp.Or(err, error(protocol.NotFound.Errorf("the hub lists no %s for this asker", did)))
	}
	return found[0], nil
}

// Found is the payload of the ack of a discover.
type Found struct {
	ReplyTo string  `json:"reply_to"`
	Agents  []Entry `json:"agents"`
}

// discover handles the envelope of that type.
func (h *Hub) discover(s *stay, d *device, approved *Declaration, m *msg.Message, link Link) (any, error) {
	var asked map[string]any
	agent, err := h.agentOf(approved)
	if err := cmp.Or(err, m.Decode(&asked), h.note(s, d, m, link)); err != nil {
		return nil, err
	}
	filters := url.Values{}
	for name, value := range asked {
		if filters[name] = words(value); len(filters[name]) == 0 {
			return nil, protocol.Malformed.Errorf("the filter %.60q must be a string, a number or a boolean", name)
		}
	}
	found, err := h.Discover(Asker{Endpoint{Protocol: protocolOf(link)}, agent}, filters)
	if raw, _ := json.Marshal(found); len(raw) > msg.MaxSize-1024 {
		return nil, protocol.TooLarge.Errorf("the %d entries do not fit an envelope", len(found)).WithHint("add filters, or use limit and offset")
	}
	return Found{m.ID, found}, err
}

func (h *Hub) list(a Asker, query url.Values, wanted func(Entry) bool) ([]Entry, error) {
	s, err := h.enter()
	if err != nil {
		return nil, err
	}
	defer s.work.Done()
	f, err := parseFilter(query)
	if err != nil {
		return nil, err
	}
	all, err := h.entries(s, a.agent)
	if err != nil {
		return nil, err
	}
	found := []Entry{}
	for _, e := range all {
		if wanted(*e) && f.narrow(e) {
			e.Endpoint = cmp.Or(a.Endpoint, Endpoint{overHTTP, "/messages"})
			found = append(found, *e)
		}
	}
	slices.SortFunc(found, func(a, b Entry) int { return cmp.Or(strings.Compare(a.Name, b.Name), cmp.Compare(a.DID, b.DID)) })
	found = found[min(f.offset, len(found)):]
	return found[:min(f.limit, len(found))], nil
}

// entries returns all that an agent may see, or with nil a stranger.
func (h *Hub) entries(s *stay, agent *access.Agent) (map[msg.DID]*Entry, error) {
	all, now := map[msg.DID]*Entry{}, time.Now().UnixMilli()
	add := func(key protocol.Key, name string, c ahp.Capability) {
		did := msg.DIDOf(key)
		if all[did] == nil {
			all[did] = &Entry{DID: did, Kind: "node", Name: name, Online: true, LastSeen: now}
		}
		if all[did].Kind == "node" {
			all[did].Capabilities = append(all[did].Capabilities, capabilityOf(c))
		}
	}
	if agent == nil {
		for _, c := range s.Shelf.Callable(protocol.Key{}) {
			add(s.Network.Self(), "", c)
		}
		return all, nil
	}

	ofDevices := map[string]bool{}
	h.mu.Lock()
	for did, d := range h.devices {
		if d.approved != nil {
			all[did] = &Entry{
				DID: did, Kind: "device", Name: d.name(), Owner: d.approved.Agent.Owner, Online: d.online(),
				LastSeen: max(0, d.seen.UnixMilli()), Capabilities: slices.Clone(d.approved.Capabilities),
			}
		}
	}
	h.mu.Unlock()
	for _, e := range all {
		e.Capabilities = slices.DeleteFunc(e.Capabilities, func(c Capability) bool {
			ofDevices[c.Tool] = true
			return !agent.AllowsTool(c.Tool)
		})
	}
	listings, err := s.Path.Reachable(agent)
	for _, l := range listings {
		if l.Provider != s.Network.Self() || !ofDevices[l.Name] {
			add(l.Provider, l.ProviderName, l.Capability)
		}
	}
	return all, err
}

func capabilityOf(c ahp.Capability) Capability {
	tags, _ := json.Marshal(struct { // what fails to encode is left out
		Model       string           `json:"model,omitempty"`
		Price       protocol.Amount  `json:"price,omitzero"`
		Per         string           `json:"per,omitempty"`
		Reliability *ahp.Reliability `json:"reliability,omitzero"`
	}{c.Model, c.Price, c.Per, c.Reliability})
	return Capability{
		ID: c.Name, Tool: c.Name, Type: c.Type, Summary: c.About, InputSchema: c.InputSchema, OutputSchema: c.OutputSchema,
		Safe: c.Safe, Timeout: float64(c.Timeout), Tags: tags,
	}
}

// A filter is what an asker looks for, with names and values folded.
type filter struct {
	ofEntry, ofCapability []term
	offset, limit         int
}

type term struct{ name, value string }

func parseFilter(query url.Values) (f filter, err error) {
	f.limit = 1 << 30
	for name, values := range query {
		for _, value := range values {
			var bad error
			switch t := (term{tool.Fold(name), tool.Fold(value)}); {
			case t.value == "": // as an empty field of a form is
			case t.name == "offset":
				f.offset, bad = strconv.Atoi(value)
			case t.name == "limit":
				f.limit, bad = strconv.Atoi(value)
			case t.name == "name" || t.name == "owner":
				f.ofEntry = append(f.ofEntry, t)
			default:
				f.ofCapability = append(f.ofCapability, t)
			}
			if err = errors.Join(err, bad); len(f.ofEntry)+len(f.ofCapability) > maxFilters {
				return f, protocol.TooLarge.Errorf("a search has at most %d filters", maxFilters)
			}
		}
	}
	if err != nil || f.offset < 0 || f.limit < 0 {
		return f, protocol.Malformed.Errorf("offset and limit are whole numbers, from 0")
	}
	return f, nil
}

// narrow leaves an entry the capabilities that match, and reports whether it is still wanted.
func (f filter) narrow(e *Entry) bool {
	for _, t := range f.ofEntry {
		if t.name == "name" && tool.Fold(e.Name) != t.value || t.name == "owner" && tool.Fold(e.Owner) != t.value {
			return false
		}
	}
	e.Capabilities = slices.DeleteFunc(e.Capabilities, func(c Capability) bool {
		return slices.ContainsFunc(f.ofCapability, func(t term) bool {
			return !slices.ContainsFunc(c.values(t.name), func(value string) bool { return tool.Fold(value) == t.value })
		})
	})
	return len(f.ofCapability) == 0 || len(e.Capabilities) > 0
}

// values returns what a capability has under a folded name.
func (c Capability) values(name string) (values []string) {
	switch name {
	case "capability":
		return []string{c.Type, c.ID, c.Tool}
	case "id":
		return []string{c.ID}
	case "tool":
		return []string{c.Tool}
	case "type":
		return []string{c.Type}
	case "summary":
		return []string{c.Summary}
	case "safe":
		return words(c.Safe)
	}
	var tags map[string]any
	protocol.Decode(c.Tags, &tags) // it may have none
	for tag, value := range tags {
		if tool.Fold(tag) == name {
			values = append(values, words(value)...)
		}
	}
	return values
}

// words returns a JSON value as the texts that it matches.
func words(value any) (all []string) {
	switch value := value.(type) {
	case string, bool:
		return []string{fmt.Sprint(value)}
	case float64:
		return []string{strconv.FormatFloat(value, 'f', -1, 64)}
	case []any:
		for _, item := range value {
			all = append(all, words(item)...)
		}
	}
	return all
}
