package reputation

import (
	"context"
	"encoding/binary"
	"time"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/souk/souk/protocol"
	"github.com/souk/souk/protocol/ahp"
)

// A Kind names one of the sets in which a book's records are held.
type Kind string

// The kinds. A receipt is private, so ratings anchored to one are never passed on.
const (
	Vouches        Kind = "vouches"
	Complaints     Kind = "complaints"
	Ratings        Kind = "ratings"
	ReceiptRatings Kind = "receipt-ratings"
)

// A Publisher adds one of the node's own records to its set, and has it on disk when
// it returns. A record older than one that is held is a Conflict.
type Publisher func(ctx context.Context, kind Kind, raw []byte) error

// A Record is a verified one, as package replica takes it.
type Record = struct {
	Author  protocol.Key
	Slot    string
	Version int64
	Summary string
}

// KindOf tells a complaint from the two kinds of rating by its shape. It verifies nothing.
func KindOf(raw []byte) Kind {
	var shape struct {
		Type    string         `json:"type"`
		Receipt jsontext.Value `json:"receipt"`
	}
	switch err := protocol.Decode(raw, &shape); {
	case err == nil && shape.Type == new(ahp.ComplaintBody).Format().Type:
		return Complaints
	case err == nil && shape.Type == "" && shape.Receipt != nil:
		return ReceiptRatings
	}
	return Ratings
}

// OpenRecord verifies a record, and a rating as AHP 9.2 says. It changes nothing.
func (b *Book) OpenRecord(kind Kind, raw []byte) (Record, error) {
	switch kind {
	case Vouches:
		list, err := ahp.OpenVouches(raw)
		if err != nil {
			return Record{}, err
		}
		return Record{Author: list.Voucher, Version: list.Seq, Summary: packVouches(&list.VouchesBody)}, nil
	case Complaints:
		complaint, err := ahp.OpenComplaint(raw)
		if err != nil {
			return Record{}, err
		}
		return b.recordOf(ComplaintOf(complaint)), nil
	}
	anchored, err := ahp.OpenAnchoredRating(raw)
	if err != nil {
		return Record{}, err
	}
	if (anchored.Receipt != nil) != (kind == ReceiptRatings) {
		return Record{}, protocol.WrongType.Errorf("a rating with this anchor does not belong among the %s", kind)
	}
	return b.recordOf(RatingOf(anchored)), nil
}

func (b *Book) recordOf(r Rating) Record {
	slot := string(r[callAt:raterAt])
	if r.Rater() != b.self && r.Time() > time.Now().Unix()+skew {
		slot = "waiting/" + slot // beside the rating that it revises, which stands until then
	}
	return Record{Author: r.Rater(), Slot: slot, Version: r.Time(), Summary: string(r)}
}

// SlotOf returns the Slot that a rating or complaint has now, from its Summary.
func (b *Book) SlotOf(summary string) string { return b.recordOf(Rating(summary)).Slot }

// Added counts in the Summary of a Record.
func (b *Book) Added(kind Kind, summary string) {
	b.evidenceMu.Lock()
	defer b.evidenceMu.Unlock()
	if kind == Vouches {
		list := unpackVouches(summary)
		b.setVouches(list.Voucher, list.Keys)
		b.lists[list.Voucher] = summary
		return
	}
	r := Rating(summary)
	if r.Rater() == b.self {
		b.out[r.call()] = max(r, b.out[r.call()])
	}
	b.evidence.Add(r)
	b.change()
}

// Removed undoes one Added. A list of vouches that was replaced has gone already.
func (b *Book) Removed(kind Kind, summary string) {
	b.evidenceMu.Lock()
	defer b.evidenceMu.Unlock()
	if kind != Vouches {
		b.evidence.Remove(Rating(summary))
		b.change()
	} else if list := unpackVouches(summary); b.lists[list.Voucher] == summary {
		b.setVouches(list.Voucher, nil)
		delete(b.lists, list.Voucher)
	}
}

func (b *Book) setVouches(voucher protocol.Key, keys []protocol.Key) {
	b.evidence.SetVouches(voucher, keys)
	b.Reconsider()
}

// packVouches gives the voucher, the sequence number and then the keys.
func packVouches(list *ahp.VouchesBody) string {
	packed := binary.BigEndian.AppendUint64(list.Voucher[:], uint64(list.Seq))
	for _, key := range list.Keys {
		packed = append(packed, key[:]...)
	}
	return string(packed)
}

// unpackVouches takes "" for no list.
func unpackVouches(packed string) (list ahp.VouchesBody) {
	const size = len(protocol.Key{})
	if len(packed) < size+8 {
		return list
	}
	list.Voucher, list.Seq = protocol.Key([]byte(packed[:size])), int64(binary.BigEndian.Uint64([]byte(packed[size:size+8])))
	for rest := packed[size+8:]; len(rest) >= size; rest = rest[size:] {
		list.Keys = append(list.Keys, protocol.Key([]byte(rest[:size])))
	}
	return list
}
