package gateway

import (
	"cmp"
	"slices"
	"time"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/souk/souk/node/work"
	"github.com/souk/souk/protocol"
	"github.com/souk/souk/protocol/ahp"
	"github.com/souk/souk/store"
)

const (
	recordPrefix = "/gateway/call/"  // call id: record
	queuePrefix  = "/gateway/queue/" // queue/number: call id, until its record goes
	countPrefix  = "/gateway/count/" // queue: its newest number

	sweepEvery = 10 * time.Minute
	sweepBatch = 256
)

// Each record is in a queue, which it leaves when its time is up. One that costs nothing
// to cause also leaves when too many of its kind have come after it.
const (
	lasting = "lasting"

	free  kind = "free"
	voids kind = "void"
)

// A kind of record has a queue for known parties, and one for strangers.
type kind string

func (k kind) queues() []string { return []string{string(k) + "-known", string(k) + "-strangers"} }

func (k kind) of(p *party) string {
	if p.Known {
		return k.queues()[0]
	}
	return k.queues()[1]
}

// A record is how a call ended. Of one that was charged, Paid alone stays for good.
type record struct {
	Settlement jsontext.Value `json:"settlement,omitzero"`
	Paid       bool           `json:"paid,omitzero"`
	Once       bool           `json:"once,omitzero"`
	Private    bool           `json:"private,omitzero"` // the tool was not meant for the whole network
	Void       bool           `json:"voided,omitzero"`  // a party was told that it will not be charged

	Place   string `json:"place,omitempty"`  // its key in a queue
	Expires int64  `json:"expires,omitzero"` // milliseconds of uptime
}

func (g *Gateway) isOver(r *record) bool { return g.config.Store.Uptime().Milliseconds() >= r.Expires }

func (g *Gateway) ageOf(r *record) time.Duration {
	return g.config.Store.Uptime() + g.limits.keeps - time.Duration(r.Expires)*time.Millisecond
}

// load returns a call's record, or nil.
func (g *Gateway) load(from store.Reader, id ahp.SettlementID) (*record, error) {
	r, _, err := store.Load[*record](from, recordPrefix+string(id))
	return r, cmp.Or(err, g.config.Store.Err()) // a store that has failed shows writes that are lost
}

func (g *Gateway) keep(tx *store.Tx, queue string, id ahp.SettlementID, r *record) error {
	number, err := tx.Next(countPrefix + queue)
	room := g.limits.free
	if r.Void {
		room = g.limits.voids
	}
	if err == nil && queue != lasting && number > room {
		_, err = g.expel(tx, placeIn(queue, number-room), true)
	}
	r.Place, r.Expires = placeIn(queue, number), (g.config.Store.Uptime() + g.limits.keeps).Milliseconds()
	tx.Put(r.Place, []byte(id))
	return cmp.Or(err, tx.Save(recordPrefix+string(id), r))
}

func placeIn(queue string, number int64) string {
	return queuePrefix + queue + "/" + store.Number(number)
}

// expel empties a place in a queue, if its time is up or it must go early.
func (g *Gateway) expel(tx *store.Tx, place string, early bool) (gone bool, _ error) {
	id, found, err := tx.Get(place)
	if !found {
		return true, err
	}
	r, err := g.load(tx, ahp.SettlementID(id))
	switch key := recordPrefix + string(id); {
	case err != nil:
	case r == nil || r.Place != place: // a later record has replaced it
	case !early && !g.isOver(r):
		return false, nil
	case r.Paid:
		err = tx.Save(key, record{Paid: true})
	case r.Void && early && g.ageOf(r) < g.limits.voidFor: // its envelope may still be on the way
		return false, protocol.LimitReached("void_calls", time.Second, "the gateway gives up at most %d calls in %v", g.limits.voids, g.limits.voidFor)
	default:
		tx.Delete(key)
	}
	tx.Delete(place)
	return true, err
}

func (g *Gateway) keepSwept() {
	for next := true; next; next = work.Pause(g.ctx, sweepEvery) {
		if err := g.sweep(); err != nil {
			g.config.Log.Warn("old settlements cannot be removed", "error", err)
		}
	}
}

// sweep removes the records whose time is up, a few in each transaction.
func (g *Gateway) sweep() error {
	for _, queue := range slices.Concat([]string{lasting}, free.queues(), voids.queues()) {
		in := store.Range{Prefix: queuePrefix + queue + "/"}
		for more := true; more && g.ctx.Err() == nil; {
			count := 0
			err := g.config.Store.UpdateLazily(func(tx *store.Tx) error {
				for item, err := range tx.Scan(in) {
					if err != nil {
						return err
					}
					if gone, err := g.expel(tx, in.Prefix+item.Name, false); err != nil || !gone {
						return err
					}
					if in.From, count = item.Name, count+1; count == sweepBatch {
						break
					}
				}
				return nil
			})
			if more = count == sweepBatch; err != nil {
				return err
			}
		}
	}
	return nil
}

// Settlement returns one that the gateway made and still keeps, or a NotFound problem.
// Its id, which nobody can guess, is the right to see it.
func (g *Gateway) Settlement(id ahp.SettlementID) (*ahp.Settlement, error) {
	r, err := g.load(g.config.Store, id)
	if err == nil && r != nil && r.Paid { // it may be a moment ahead of the disk
		err = g.config.Store.Update(func(*store.Tx) error { return nil })
	}
	if err != nil {
		return nil, errNoLedger()
	} else if r == nil || r.Settlement == nil || g.isOver(r) {
		return nil, protocol.NotFound.Errorf("the gateway has no settlement %.80q", id)
	}
	return ahp.OpenSettlement(r.Settlement)
}

// Anchor verifies a rating that comes with its anchor, or alone if it is of a settlement
// that the gateway keeps (AHP 9.3). It refuses one of a private tool that was settled here.
func (g *Gateway) Anchor(raw []byte) (anchored *ahp.AnchoredRating, err error) {
	var shape struct {
		Type string `json:"type"`
	}
	if protocol.Decode(raw, &shape); shape.Type == "" { // any fault is found again
		anchored, err = ahp.OpenAnchoredRating(raw)
	} else {
		anchored, err = g.anchorAlone(raw)
	}
	if err != nil || anchored.Settlement == nil || anchored.Settlement.Gateway != g.self {
		return anchored, err
	}
	if r, err := g.load(g.config.Store, anchored.Settlement.ID); err != nil {
		return nil, errNoLedger()
	} else if r != nil && r.Private {
		return nil, protocol.Forbidden.Errorf("the tool is not meant for the whole network, so no rating of it is published")
	}
	return anchored, nil
}

func (g *Gateway) anchorAlone(raw []byte) (*ahp.AnchoredRating, error) {
	rating, err := ahp.OpenRating(raw)
	if err != nil {
		return nil, err
	}
	settlement, err := g.Settlement(rating.Settlement)
	if err != nil {
		return nil, err
	}
	return ahp.Anchor(rating, settlement)
}
