package reputation

import (
	"math"
	"slices"
)

// Times are in seconds, as in a rating.
const (
	halfLife = 30 * 24 * 60 * 60
	skew     = 5 * 60 // how far ahead of ours a rater's clock may be
	newest   = 8      // how many of one key's ratings of a provider count
)

// fade returns the weight that is left after age.
func fade(age int64) float64 { return math.Exp2(-float64(max(age, 0)) / halfLife) }

// An opinion is what one key's ratings of a provider come to at some time.
type opinion struct {
	value   float64 // between -1 and 1
	counted int
	latest  rating // the newest of those
	until   int64  // before this time the value only fades
}

// opinion passes over ratings dated in the future, unless they are the viewer's own.
func (h *history) opinion(now int64, own bool) opinion {
	o, due := opinion{until: math.MaxInt64}, h.ratings
	if i, _ := slices.BinarySearch(due, startOf(now+skew+1)); i < len(due) && !own {
		due, o.until = due[:i], due[i].time()-skew
	}
	var calls [newest]callID
	weight := 1.0 / 3
	for i := len(due) - 1; i >= 0 && o.counted < newest; i-- {
		r := due[i]
		if slices.Contains(calls[:o.counted], r.call()) {
			continue // revised
		}
		if o.counted == 0 {
			o.latest = r
		}
		if r.time() > now {
			o.until = now + 1 // it has not begun to fade
		}
		o.value += weight * float64(r.score()-3) / 2 * fade(now-r.time())
		calls[o.counted] = r.call()
		o.counted++
		weight *= 2.0 / 3
	}
	return o
}
