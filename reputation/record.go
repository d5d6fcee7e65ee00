package reputation

import (
	"encoding/binary"
	"slices"
	"strings"
	"time"

	"github.com/souk/souk/protocol"
	"github.com/souk/souk/protocol/ahp"
)

// A Record is a verified rating, as package replica takes it.
type Record = struct {
	Author  protocol.Key
	Slot    string
	Version int64
	Summary string
}

// OpenRecord verifies a rating and its settlement as AHP 9.2 says. It changes nothing.
func (b *Book) OpenRecord(raw []byte) (Record, error) {
	anchored, err := ahp.OpenAnchoredRating(raw)
	if err != nil {
		return Record{}, err
	}
	r := &anchored.Rating.RatingBody
	slot := string(r.Settlement)
	if r.Rater != b.self && r.Time > time.Now().Unix()+skew {
		slot = "waiting/" + slot // beside the rating that it revises, which stands until then
	}
	return Record{Author: r.Rater, Slot: slot, Version: r.Time, Summary: string(summarise(r))}, nil
}

// Added counts in the rating of a Record's Summary.
func (b *Book) Added(summary string) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.ratings.add(rating(summary))
}

// Removed undoes one Added.
func (b *Book) Removed(summary string) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.ratings.remove(rating(summary))
}

// A rating is what standing needs of a verified one, packed so that it is small,
// needs no decoding when it is loaded, and sorts by time.
type rating string

// Where each field of a rating starts, after its time.
const (
	callAt    = 8
	raterAt   = callAt + len(callID{})
	subjectAt = raterAt + len(protocol.Key{})
	scoreAt   = subjectAt + len(protocol.Key{})
	tagsAt    = scoreAt + 1
)

// A callID is what a rating and its revisions have in common.
type callID [16]byte

func callOf(r *ahp.RatingBody) callID {
	hash := protocol.HashOf(slices.Concat(r.Rater[:], r.Subject[:], []byte(r.Settlement)))
	return callID(hash[:len(callID{})])
}

func summarise(r *ahp.RatingBody) rating {
	call := callOf(r)
	tags := strings.Join(r.Tags, "\n") // no tag holds a control character
	return rating(slices.Concat([]byte(startOf(r.Time)), call[:], r.Rater[:], r.Subject[:], []byte{byte(r.Score)}, []byte(tags)))
}

// startOf sorts after every rating older than t, and before all the others.
func startOf(t int64) rating { return rating(binary.BigEndian.AppendUint64(nil, uint64(max(t, 0)))) }

func (r rating) time() int64           { return int64(binary.BigEndian.Uint64([]byte(r[:callAt]))) }
func (r rating) call() callID          { return callID([]byte(r[callAt:raterAt])) }
func (r rating) rater() protocol.Key   { return protocol.Key([]byte(r[raterAt:subjectAt])) }
func (r rating) subject() protocol.Key { return protocol.Key([]byte(r[subjectAt:scoreAt])) }
func (r rating) score() int            { return int(r[scoreAt]) }

func (r rating) tags() []string {
	return strings.FieldsFunc(string(r[tagsAt:]), func(c rune) bool { return c == '\n' })
}
