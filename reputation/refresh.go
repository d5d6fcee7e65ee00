package reputation

import (
	"context"
	"maps"
	"slices"
	"time"

	"github.com/souk/souk/node/work"
	"github.com/souk/souk/protocol"
)

// Standings are worked out in the background: at once after a change, and now and
// then since ratings fade and fall due. While changes keep coming, each round is
// followed by a rest, so that a flood costs a small part of one core.
const (
	refreshEvery = time.Minute
	shortestRest = 10 * time.Millisecond
	restPerWork  = 20
)

func (b *Book) keepFresh(ctx context.Context) {
	for {
		select {
		case <-ctx.Done():
			return
		case <-b.changed:
		case <-time.After(refreshEvery):
		}
		began := time.Now()
		b.Refresh()
		work.Pause(ctx, min(max(restPerWork*time.Since(began), shortestRest), refreshEvery))
	}
}

// Reconsider tells the book that Config.Members or Config.Barred has new answers.
// It does not wait.
func (b *Book) Reconsider() {
	b.voicesStale.Store(true)
	b.change()
}

func (b *Book) change() {
	b.changes.Add(1)
	b.changed.Ring()
}

// Changes counts the changes to the book's records, and the calls of Reconsider.
func (b *Book) Changes() int64 { return b.changes.Load() }

// Refresh brings voices and verdicts up to date, and returns when they are.
func (b *Book) Refresh() {
	b.RefreshVoices()
	b.tabulating.Lock()
	defer b.tabulating.Unlock()
	b.evidenceMu.RLock()
	defer b.evidenceMu.RUnlock()
	b.table.Store(Tabulate(b.policy, b.view.Load().At(time.Now().Unix())))
}

// rejudge brings one provider's verdict up to date.
func (b *Book) rejudge(provider protocol.Key) {
	b.RefreshVoices()
	b.tabulating.Lock()
	defer b.tabulating.Unlock()
	b.evidenceMu.RLock()
	defer b.evidenceMu.RUnlock()
	b.table.Store(b.table.Load().with(provider, Tabulate(b.policy, b.view.Load().At(time.Now().Unix()), provider)))
}

// RefreshVoices is Refresh for the voices alone.
func (b *Book) RefreshVoices() {
	b.sharing.Lock()
	defer b.sharing.Unlock()
	if !b.voicesStale.Swap(false) {
		return
	}
	circle := Circle{
		Viewer: b.self, Trusted: slices.Collect(maps.Keys(b.contacts.Load().trusted)),
		Members: b.config.Members(), Gateways: b.config.Gateways, Shunned: b.Shuns,
	}
	if more := b.config.MoreGateways; more != nil {
		circle.Gateways = slices.Concat(circle.Gateways, more())
	}
	b.evidenceMu.RLock()
	view := b.evidence.View(circle, time.Now().Unix())
	b.evidenceMu.RUnlock()
	before := b.view.Swap(view)
	if before == nil || !maps.EqualFunc(before.shares, view.shares, func(a, b share) bool { return a.voice == b.voice }) {
		for _, watch := range b.watchers {
			watch()
		}
	}
}

// Voice returns the part of the viewer's one unit of voice that a key keeps.
func (b *Book) Voice(key protocol.Key) float64 {
	if voice := b.view.Load().Voice(key); voice > 0 && !b.Shuns(key) {
		return voice
	}
	return 0
}

// WatchVoice calls watch after each change to anyone's voice. It must not call
// Refresh, Standing, or a method that writes.
func (b *Book) WatchVoice(watch func()) {
	b.sharing.Lock()
	defer b.sharing.Unlock()
	b.watchers = append(b.watchers, watch)
}
