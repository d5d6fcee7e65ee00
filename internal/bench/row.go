package main

import (
	"fmt"
	"slices"
)

// A row is one figure beside its baseline.
type row struct {
	Name     string   `json:"name"`
	Unit     string   `json:"unit"`
	Ours     float64  `json:"ours"`
	Baseline float64  `json:"baseline"`
	Ratio    float64  `json:"ratio"`           // ours to the baseline
	Target   *float64 `json:"target"`          // for the ratio; null for a figure that is only reported
	Bound    string   `json:"bound,omitempty"` // "at least" or "at most"
	OK       bool     `json:"ok"`
}

func report(name, unit string, ours, baseline float64) row {
	return row{Name: name, Unit: unit, Ours: ours, Baseline: baseline, Ratio: ours / baseline, OK: true}
}

func (r row) atLeast(target float64) row {
	r.Target, r.Bound, r.OK = &target, "at least", r.Ratio >= target
	return r
}

func (r row) atMost(target float64) row {
	r.Target, r.Bound, r.OK = &target, "at most", r.Ratio <= target
	return r
}

func (r row) verdict() string {
	switch {
	case r.Target == nil:
		return ""
	case r.OK:
		return fmt.Sprintf("%s %.3gx: met", r.Bound, *r.Target)
	}
	return fmt.Sprintf("%s %.3gx: MISSED", r.Bound, *r.Target)
}

func median(values []float64) float64 {
	if len(values) == 0 {
		return 0
	}
	return slices.Sorted(slices.Values(values))[len(values)/2]
}

// rounds is how often each side of a comparison is measured.
const rounds = 5

// inTurn measures the contenders by turns, so that a noisy moment hits them all,
// and returns each one's median.
func inTurn(contenders ...func() float64) []float64 {
	samples := make([][]float64, len(contenders))
	for range rounds {
		for i, measure := range contenders {
			samples[i] = append(samples[i], measure())
		}
	}
	medians := make([]float64, len(contenders))
	for i := range medians {
		medians[i] = median(samples[i])
	}
	return medians
}
