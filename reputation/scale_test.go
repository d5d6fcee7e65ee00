package reputation_test

import (
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/souk/souk/protocol"
	"github.com/souk/souk/reputation"
)

// counting is Voice, and counts the providers that it judges.
type counting struct {
	reputation.Voice
	judged atomic.Int32
}

func (p *counting) Judge(v *reputation.View) reputation.Judge {
	judge := p.Voice.Judge(v)
	return func(provider protocol.Key, explain func(reputation.Term)) float64 {
		if !provider.IsZero() {
			p.judged.Add(1)
		}
		return judge(provider, explain)
	}
}

func TestRatingWaitsForNoOtherProvidersStanding(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		policy := new(counting)
		v, rated, other := openWith(t, reputation.Config{Policy: policy}), someone(), someone()
		v.rate(v.call(other), 1)
		for range 20 {
			v.hear(someone(), someone(), 5, 0)
		}
		synctest.Wait() // the background now rests, and the clock stands still
		policy.judged.Store(0)
		v.rate(v.call(rated), 5)
		if judged := policy.judged.Load(); judged != 1 || v.Score(rated.Key()) <= 0 || v.Score(other.Key()) >= 0 {
			t.Errorf("%d providers were judged, and the two stand at %v and %v", judged, v.Score(rated.Key()), v.Score(other.Key()))
		}
		time.Sleep(time.Second)
		if judged := policy.judged.Load(); judged < 22 {
			t.Errorf("in the end only %d providers were judged", judged)
		}
	})
}
