package store

import (
	"testing"
	"time"
)

func TestRecentAcrossPeriodsAndACrash(t *testing.T) {
	s, err := OpenMemory(nil, Options{})
	if err != nil {
		t.Fatal(err)
	}
	defer s.Close()
	r := Recent{Prefix: "/recent/", Life: time.Hour}
	for i, step := range []struct {
		hour      time.Duration
		put, want string
	}{
		{5, "", ""}, {5, "a", "a"}, {6, "", "a"}, {7, "", ""},
		{4, "", "a"}, {4, "b", "b"}, {5, "", "b"}, // a crash took the uptime back
	} {
		var inside []byte
		uptime := step.hour * time.Hour
		err := s.Update(func(tx *Tx) (err error) {
			if step.put != "" {
				err = r.Put(tx, uptime, "key", []byte(step.put))
			}
			if err == nil {
				inside, _, err = r.Get(tx, uptime, "key")
			}
			return err
		})
		outside, _, readErr := r.Get(s, uptime, "key")
		if err != nil || readErr != nil || string(inside) != step.want || string(outside) != step.want {
			t.Fatalf("step %d: %q and %q, want %q (%v, %v)", i, inside, outside, step.want, err, readErr)
		}
	}
}
