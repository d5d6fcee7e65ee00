package node

import (
	"context"
	"maps"
	"slices"
	"sort"
	"strings"
	"sync"
	"time"

	"github.com/souk/souk/node/replica"
	"github.com/souk/souk/protocol"
	"github.com/souk/souk/protocol/ahp"
	"github.com/souk/souk/protocol/member"
	"github.com/souk/souk/reputation"
)

// A feed's figures are reused for feedRest times as long as they took to work out, and
// while nothing changes for feedLife, since ratings fade and fall due.
const (
	feedRest = 20
	feedLife = time.Minute
)

// A Feed is the network's ratings for those who are not peers (AHP 9.3 and 9.4). It goes
// by what was published with a settlement, and by nothing that is private to the node:
// not its trust, its blocks, its own calls, or ratings that stayed here.
type Feed struct {
	node   *Node
	policy reputation.AHP

	mu     sync.Mutex
	digest *digest
}

// A digest is a feed at one time.
type digest struct {
	stay     *stay
	changes  int64 // the book's, when it was begun
	gateways []protocol.Key
	made     time.Time
	stale    time.Time
	table    *reputation.Table
	ratings  map[protocol.Key][]replica.Held // by subject, newest first; all of them under the zero key
}

// A FeedPage is some of the ratings of a subject, and what all of them come to.
type FeedPage struct {
	Standing float64
	Settled  protocol.Amount // in the rated calls of the last reputation.Window days
	Count    int             // of those calls
	Ratings  []*ahp.AnchoredRating
	Next     string // the cursor of the next page, if there is one
}

// Feed returns a feed whose standings are by this policy. It follows the node from network to network.
func (n *Node) Feed(policy reputation.AHP) *Feed { return &Feed{node: n, policy: policy} }

// admitOutsider keeps a private network's ratings among those who are on it. The zero
// key is someone who gave none.
func (s *stay) admitOutsider(who protocol.Key) error {
	switch {
	case s.network.IsOpen() || s.network.Role(who) != member.None:
		return nil
	case who.IsZero():
		return protocol.Unauthorized.Errorf("this node's ratings are for its private network, and the request has no token")
	}
	return protocol.Forbidden.Errorf("this node's ratings are for its private network")
}

// Page returns up to limit ratings of a subject, or with the zero key of everyone, newest
// first. The cursor is empty, or the Next of the page before.
func (f *Feed) Page(viewer, subject protocol.Key, cursor string, limit int) (*FeedPage, error) {
	s := f.node.stay.Load()
	if err := s.admitOutsider(viewer); err != nil {
		return nil, err
	}
	last, err := protocol.Base64.DecodeString(cursor)
	if err != nil || cursor != "" && len(last) != cursorSize {
		return nil, protocol.InvalidParams.Errorf("%.60q is not a cursor of this feed", cursor)
	}
	d := f.current(s)
	verdict, settled, count := d.judge(subject)
	page, rest := &FeedPage{Standing: verdict.Standing, Settled: settled, Count: count}, d.ratings[subject]
	if cursor != "" {
		rest = rest[sort.Search(len(rest), func(i int) bool { return rest[i].Summary[:cursorSize] < string(last) }):]
	}
	if len(rest) > limit {
		rest, page.Next = rest[:limit], protocol.Base64.EncodeToString([]byte(rest[limit-1].Summary[:cursorSize]))
	}
	for _, held := range rest {
		raw, err := s.records[reputation.Ratings].Read(held)
		if err != nil {
			return nil, err
		} else if raw == nil {
			continue
		}
		rating, err := ahp.OpenAnchoredRating(raw)
		if err != nil {
			return nil, err
		}
		page.Ratings = append(page.Ratings, rating)
	}
	return page, nil
}

// judge returns a subject's standing, and the amount and count of its rated calls in the window.
func (d *digest) judge(subject protocol.Key) (_ reputation.Verdict, settled protocol.Amount, count int) {
	now := time.Now().Unix()
	for _, held := range d.ratings[subject] {
		if r := reputation.Rating(held.Summary); now-r.Time() <= reputation.Window*24*60*60 {
			count++
			settled = min(settled+r.Amount(), protocol.MaxAmount)
		}
	}
	return d.table.Verdict(subject, reputation.Experience{}, now), settled, count
}

// cursorSize takes in the time and the call with which a reputation.Rating starts.
const cursorSize = 24

func (f *Feed) current(s *stay) *digest {
	f.mu.Lock()
	defer f.mu.Unlock()
	began, d := time.Now(), f.digest
	if d != nil && d.stay == s && began.Before(d.stale) {
		return d
	}
	changes, gateways := s.reputation.Changes(), f.node.knownGateways()
	if d != nil && d.stay == s && d.changes == changes && slices.Equal(d.gateways, gateways) && began.Sub(d.made) < feedLife {
		return d
	}
	evidence, held := reputation.NewEvidence(), map[string]replica.Held{}
	for _, h := range s.records[reputation.Ratings].Held() {
		held[h.Summary] = h
	}
	for _, summary := range slices.Sorted(maps.Keys(held)) { // so that each history grows at its end
		evidence.Add(reputation.Rating(summary))
	}
	circle := reputation.Circle{Viewer: f.node.Key(), Members: s.members(), Gateways: gateways, Shunned: s.network.IsBarred}
	view := evidence.View(circle, began.Unix())
	var counted []replica.Held
	for subject := range view.Providers() {
		for rater := range view.Raters(subject) {
			for r := range view.Ratings(rater, subject) {
				counted = append(counted, held[string(r)])
			}
		}
	}
	slices.SortFunc(counted, func(a, b replica.Held) int { return strings.Compare(b.Summary, a.Summary) })
	d = &digest{stay: s, changes: changes, gateways: gateways, made: began, table: reputation.Tabulate(f.policy, view), ratings: map[protocol.Key][]replica.Held{{}: counted}}
	for _, h := range counted {
		subject := reputation.Rating(h.Summary).Subject()
		d.ratings[subject] = append(d.ratings[subject], h)
	}
	d.stale, f.digest = time.Now().Add(feedRest*time.Since(began)), d
	return d
}

// Post takes a rating with its anchor, checked as AHP 9.2 says, if there is room for it
// with nobody pushed out. It is on disk when Post returns, and is published unless its
// anchor is a receipt. The same one again changes nothing. A gateway also takes a rating
// alone, if it has the settlement.
func (f *Feed) Post(ctx context.Context, poster protocol.Key, raw []byte) (published bool, _ error) {
	s := f.node.stay.Load()
	if err := s.admitOutsider(poster); err != nil {
		return false, err
	}
	open := ahp.OpenAnchoredRating
	if s.gateway != nil {
		open = s.gateway.Anchor
	}
	rating, err := open(raw)
	if err != nil {
		return false, err
	}
	kind := reputation.ReceiptRatings
	if settlement := rating.Settlement; settlement != nil {
		kind = reputation.Ratings
		// Whoever holds this node's signature on a tool's name learns nothing from the refusal.
		listed, _ := s.shelf.Lookup(ahp.ToolName(settlement.Tool), f.node.Key())
		if settlement.Gateway == f.node.Key() && settlement.Provider == f.node.Key() && listed.Private {
			return false, protocol.Forbidden.Errorf("the tool is not meant for the whole network, so no rating of it is published")
		}
	}
	return kind == reputation.Ratings, s.records[kind].PublishIfRoom(ctx, rating.Bytes())
}
