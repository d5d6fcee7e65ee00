package call

import (
	"context"
	"crypto/sha256"
	"testing"
	"testing/synctest"
	"time"

	"github.com/souk/souk/protocol/tool"
)

// paced is a caller that takes so long over each piece, either way.
type paced time.Duration

func (p paced) Send(ctx context.Context, _ []byte, _ Head) error {
	return p.Progress(ctx, tool.Progress{})
}

func (p paced) Progress(context.Context, tool.Progress) error {
	time.Sleep(time.Duration(p))
	return nil
}

func (p paced) next(ctx context.Context) ([]byte, error) {
	return []byte("x"), p.Progress(ctx, tool.Progress{})
}

func TestOnlyLongPausesOverHalfOfItsTimeHoldAToolUp(t *testing.T) {
	for _, c := range []struct {
		pause, eachWay time.Duration
		want           bool
	}{
		{minPause / 2, time.Minute, false},
		{time.Second, 29 * time.Second, false},
		{minPause, 31 * time.Second, true},
	} {
		read := func(j *job) { j.request.Read(make([]byte, 1)) }
		write := func(j *job) { j.result.Write([]byte("x")) }
		report := func(j *job) { j.result.Progress(tool.Progress{}) }
		for name, step := range map[string]func(*job){"reads": read, "writes": write, "reports": report, "reads and writes": func(j *job) { read(j); write(j) }} {
			synctest.Test(t, func(t *testing.T) {
				j := &job{order: new(order), tool: &item{Tool: tool.Tool{Timeout: time.Minute}}}
				j.request = &requestBody{ctx: t.Context(), source: paced(c.pause), hash: sha256.New()}
				j.result.ctx = t.Context()
				j.result.init(paced(c.pause), 0)
				for range c.eachWay / c.pause {
					step(j)
				}
				if j.wasHeldUp() != c.want {
					t.Errorf("a tool that %s for %v, in pauses of %v: held up is %v", name, c.eachWay, c.pause, !c.want)
				}
			})
		}
	}
}
