package replica

import (
	"bytes"
	"crypto/sha256"
	"encoding/hex"
	"slices"
	"strings"

	"github.com/souk/souk/protocol"
)

// A digest is the first half of a SHA-256 hash: a record's id, or a range's sum.
type digest [16]byte

func digestOf(data []byte) digest {
	hash := sha256.Sum256(data)
	return digest(hash[:len(digest{})])
}

func (d digest) compare(other digest) int { return bytes.Compare(d[:], other[:]) }

func (d digest) String() string { return hex.EncodeToString(d[:]) }

func (d digest) MarshalText() ([]byte, error) { return hex.AppendEncode(nil, d[:]), nil }

func (d *digest) UnmarshalText(text []byte) error {
	raw, err := hex.AppendDecode(nil, text)
	if err != nil || len(raw) != len(d) {
		return protocol.Malformed.Errorf("%.40q is not 32 hex digits", text)
	}
	*d = digest(raw)
	return nil
}

const (
	digits    = "0123456789abcdef"
	leafDepth = 3  // digits in the name of the smallest ranges
	shortList = 32 // a range with no more ids than this is listed, not split
)

// A tree is a Merkle tree over a range: the ids that start with some hex digits,
// which are its name. The nil tree is empty.
type tree struct {
	count int
	sum   digest   // zero until it is asked for after a change
	parts []*tree  // above the leaves, one for each next digit
	ids   []digest // in a leaf, sorted
}

// toggle adds id to the whole tree, or takes it out if it is there.
func (t *tree) toggle(id digest) {
	path := []*tree{t}
	for _, digit := range id.String()[:leafDepth] {
		if t.parts == nil {
			t.parts = make([]*tree, len(digits))
		}
		part := &t.parts[strings.IndexRune(digits, digit)]
		if *part == nil {
			*part = new(tree)
		}
		t = *part
		path = append(path, t)
	}
	change := +1
	if i, found := slices.BinarySearchFunc(t.ids, id, digest.compare); found {
		t.ids, change = slices.Delete(t.ids, i, i+1), -1
	} else {
		t.ids = slices.Insert(t.ids, i, id)
	}
	for _, t := range path {
		t.count, t.sum = t.count+change, digest{}
	}
}

// at returns the range of this name, which must be valid.
func (t *tree) at(name string) *tree {
	for _, digit := range name {
		if t == nil || t.parts == nil {
			return nil
		}
		t = t.parts[strings.IndexRune(digits, digit)]
	}
	return t
}

func isRangeName(name string) bool { return len(name) <= leafDepth && strings.Trim(name, digits) == "" }

// total returns the range's sum, which is zero if it is empty.
func (t *tree) total() digest {
	if t == nil || t.count == 0 {
		return digest{}
	}
	if t.sum == (digest{}) {
		var content []byte
		for _, d := range slices.Concat(t.ids, t.partSums()) {
			content = append(content, d[:]...)
		}
		t.sum = digestOf(content)
	}
	return t.sum
}

func (t *tree) partSums() (sums []digest) {
	for _, part := range t.parts {
		sums = append(sums, part.total())
	}
	return sums
}

func (t *tree) appendIDs(ids []digest) []digest {
	if t == nil {
		return ids
	}
	for _, part := range t.parts {
		ids = part.appendIDs(ids)
	}
	return append(ids, t.ids...)
}

// describe tells a peer what the range holds.
func (t *tree) describe() description {
	if t != nil && t.parts != nil && t.count > shortList {
		return description{Parts: t.partSums()}
	}
	return description{IDs: t.appendIDs(nil)}
}
