package discovery

import (
	"cmp"
	"slices"
	"time"

	pb "github.com/libp2p/go-libp2p-kad-dht/pb"
	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/souk/souk/protocol"
)

// What one search may ask.
const (
	maxKnownAsked    = 64 // providers that the catalogue says match
	maxContactsAsked = 32
	maxWordWalks     = 6
	leadsAtOnce      = 32   // providers named under the name, and as many under the words together
	maxLeadsAsked    = 128  // with those that replace the dead and the stale
	maxLeads         = 1024 // read from one answer, and stored under one key
	leadsOfEach      = 8    // asked on each holder's word, whatever the others said
	maxHearings      = 128  // asked for that reason alone
	maxLocated       = 8    // leads whose address must be looked for, and as many contacts
	plenty           = 20   // live providers from the DHT, at which a search ends
)

// A search asks providers for their manifests as it hears of them: from the
// catalogue, the node's contacts and the DHT.
type search struct {
	*round
	query  query
	since  int64
	enough func(Listing) bool

	trails    []*trail
	leads     map[protocol.Key]*lead
	asked     int // leads from the DHT
	hearings  int
	satisfied bool

	locatedLeads, locatedContacts int
}

// A trail is the way to the providers of one name or word.
type trail struct {
	*walk
	word    bool
	share   int // how many of its leads are asked, not counting those that came to nothing
	leads   []*lead
	holders int // peers that named providers
}

// A lead is a peer that may have what is sought.
type lead struct {
	key      protocol.Key
	addrs    []string
	standing float64
	trails   []*trail // that named it
	words    int      // how many of those are a word's
	contact  bool

	asked, fruitless, matches bool
}

func newSearch(r *round, q query, since int64, enough func(Listing) bool) *search {
	s := &search{round: r, query: q, since: since, enough: enough, leads: map[protocol.Key]*lead{}}
	if s.judge(r.catalogue.get(r.self)); s.satisfied {
		return s
	}
	// In a small network everyone is asked, so that a tool shared an instant ago is found.
	if q.name == "" || r.kad.small() {
		for _, key := range r.net.Peers() {
			s.ask(s.lead(key))
		}
	} else {
		for _, key := range r.bestKnown(q, maxKnownAsked) {
			s.ask(s.lead(key))
		}
	}
	for _, key := range r.bestContacts(maxContactsAsked) {
		s.lead(key).contact = true
		s.ask(s.lead(key))
	}
	if q.name == "" {
		if r.kad.small() {
			r.walk(pb.Message_FIND_NODE, string(r.self.PeerID()), bucketSize, func(c *contact, _ *pb.Message) { s.ask(s.lead(c.key)) })
		}
		return s
	}
	s.follow(nameKey(q.name), &trail{share: leadsAtOnce})
	// Longer words tend to be rarer.
	words := slices.SortedStableFunc(slices.Values(q.words), func(a, b queryWord) int { return len(b.stem) - len(a.stem) })
	words = words[:min(len(words), maxWordWalks)]
	for _, word := range words {
		s.follow(wordKey(word.stem), &trail{word: true, share: leadsAtOnce / len(words)})
	}
	return s
}

func (s *search) lead(key protocol.Key) *lead {
	if s.leads[key] == nil {
		s.leads[key] = &lead{key: key, standing: s.config.Standing(key), asked: key == s.self, fruitless: key == s.self}
	}
	return s.leads[key]
}

func (s *search) follow(key string, t *trail) {
	s.trails = append(s.trails, t)
	t.walk = s.walk(pb.Message_GET_PROVIDERS, key, readWidth, func(c *contact, reply *pb.Message) {
		if s.kad.small() {
			s.ask(s.lead(c.key))
		}
		named := reply.GetProviderPeers()
		var tips []tip
		for _, p := range named[:min(len(named), maxLeads)] {
			info := pb.PBPeerToPeerInfo(p)
			if l := s.note(t, info); l != nil {
				tips = append(tips, tip{l, addrTexts(info)})
			}
		}
		t.holders += min(len(named), 1)
		s.pursue(t)
		s.hearOut(tips, min(leadsOfEach, t.share))
	})
	for _, info := range s.kad.heldProviders(s.ctx, key) {
		s.note(t, info)
	}
	s.pursue(t)
}

// note records that the DHT names a provider on a trail. It returns nil if that is no key.
func (s *search) note(t *trail, info peer.AddrInfo) *lead {
	key, ok := protocol.PeerKey(info.ID)
	if !ok {
		return nil
	}
	l := s.lead(key)
	if l.addrs == nil && !l.asked {
		l.addrs = addrTexts(info)
	}
	if slices.Contains(l.trails, t) {
		return l
	}
	if t.word {
		l.words++
	}
	l.trails, t.leads = append(l.trails, t), append(t.leads, l)
	return l
}

// A tip is a lead as one holder names it.
type tip struct {
	*lead
	at []string
}

// isFollowed reports whether the lead has been asked, and needs no asking at these addresses.
func (t tip) isFollowed() bool {
	return t.asked && (t.matches || !slices.ContainsFunc(t.at, func(addr string) bool { return !slices.Contains(t.addrs, addr) }))
}

// hearOut sees to it that so many of one holder's tips are followed. Otherwise a holder that
// answered first could use the search up on made-up providers, or on real ones at false addresses.
func (s *search) hearOut(tips []tip, count int) {
	for _, t := range tips {
		if t.isFollowed() {
			count--
		}
	}
	for _, t := range tips {
		if count > 0 && s.hearings < maxHearings && !t.isFollowed() && t.key != s.self {
			count--
			s.hearings++
			t.addrs, t.asked = t.at, false
			s.ask(t.lead)
		}
	}
}

// pursue asks the best of a trail's leads. Those that have several of the words,
// or some standing, are asked even beyond its share.
func (s *search) pursue(t *trail) {
	slices.SortStableFunc(t.leads, func(a, b *lead) int {
		return cmp.Or(len(b.trails)-len(a.trails), cmp.Compare(b.standing, a.standing))
	})
	hopeful, fruitless := 0, 0
	for _, l := range t.leads {
		if l.fruitless {
			fruitless++
		} else if l.asked {
			hopeful++
		}
	}
	// Every holder has much the same list. But one alone is not taken at its word, and nor are
	// any whose leads mostly come to nothing.
	t.halted = t.holders >= 2 && len(t.leads) >= plenty && fruitless <= hopeful
	t.advance()
	room := t.share - hopeful
	for _, l := range t.leads {
		if !l.asked && s.asked < maxLeadsAsked && (room > 0 || l.standing > 0 || l.words > 1 && room > -leadsAtOnce) {
			room--
			s.asked++
			s.ask(l)
		}
	}
}

func (s *search) ask(l *lead) {
	if l.asked {
		return
	}
	l.asked, l.fruitless = true, false
	done := func(e *entry, err error) {
		if l.matches {
			return
		}
		l.matches = err == nil && s.judge(e)
		l.fruitless = !l.matches
		for _, t := range l.trails {
			s.pursue(t)
		}
	}
	s.visit(s.patienceFor(l.key), l.key, l.addrs, s.since, func(e *entry, err error) {
		if done(e, err); err != nil && err != errSlow && s.mayLocate(l) {
			s.locate(l.key, func(addrs []string) { s.visit(s.patienceFor(l.key), l.key, addrs, s.since, done) })
		}
	})
}

// mayLocate reports whether to look for other addresses of a lead that could not
// be reached. Most such leads are just gone, so each is looked for only now and then.
func (s *search) mayLocate(l *lead) bool {
	located := &s.locatedLeads
	if l.contact {
		located = &s.locatedContacts
	}
	if *located == maxLocated || s.net.IsConnected(l.key) || !s.insist && lately(s.pace.lost, l.key) {
		return false
	}
	*located++
	s.pace.lost.Add(l.key, time.Now())
	return true
}

// judge reports whether a provider has what is sought, and notes if that is enough.
func (s *search) judge(e *entry) bool {
	hits := s.query.match([]*entry{e})
	if s.enough != nil && len(hits) > 0 {
		listing := e.listing(hits[0].tool)
		listing.Standing = s.config.Standing(e.provider)
		s.satisfied = s.satisfied || s.enough(listing)
	}
	return len(hits) > 0
}

// sufficient reports whether the search may end before all have answered: it has
// plenty that match as well as any still awaited, has heard from those that the node
// has reason to prefer, and no word or name is left that could bring something else.
func (s *search) sufficient() bool {
	if s.enough != nil {
		return s.satisfied
	}
	most := 1 // trails that name any one lead that is awaited
	for _, l := range s.leads {
		if l.asked && !l.matches && !l.fruitless {
			if l.contact || l.standing > 0 {
				return false
			}
			most = max(most, len(l.trails))
		}
	}
	asGood := 0
	for _, l := range s.leads {
		if l.matches && len(l.trails) >= most {
			asGood++
		}
	}
	if asGood < plenty {
		return false
	}
	return !slices.ContainsFunc(s.trails, func(t *trail) bool {
		if len(t.leads) == 0 {
			return t.word && !t.ended() // most queries are nobody's name
		}
		return !slices.ContainsFunc(t.leads, func(l *lead) bool { return l.matches })
	})
}
