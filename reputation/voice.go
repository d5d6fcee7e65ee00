package reputation

import "github.com/souk/souk/protocol"

// kept is the part of the voice that reaches a key which stays with it. The rest
// is for the keys that it trusts, and is lost if it has made none known.
const kept = 0.5

// shareVoice returns the voice that each key keeps of the viewer's one unit.
func shareVoice(viewer protocol.Key, trusted map[protocol.Key]string) map[protocol.Key]float64 {
	voice := map[protocol.Key]float64{viewer: kept}
	for key := range trusted {
		voice[key] = kept * (1 - kept) / float64(len(trusted))
	}
	return voice
}

// HasVoice reports whether the ratings of key count for the viewer.
func (b *Book) HasVoice(key protocol.Key) bool { return b.circle.Load().voice[key] > 0 }

// WatchVoice calls watch after each change to who has a voice. It must not call a
// method of the book that writes.
func (b *Book) WatchVoice(watch func()) {
	b.editing.Lock()
	defer b.editing.Unlock()
	b.watchers = append(b.watchers, watch)
}
