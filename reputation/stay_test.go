package reputation

import (
	"testing"
	"time"

	"github.com/souk/souk/store"
)

// The node moves, and then its clock is found to be years ahead and is set back.
func TestACallAfterAMoveIsOfTheNewNetworkWhateverTheClock(t *testing.T) {
	must := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	st, err := store.OpenMemory(nil, store.Options{})
	must(err)
	defer st.Close()
	rows := map[string]*store.Row{}
	for _, network := range []string{"first", "second", "third"} {
		b, err := Open(Config{Store: st, Network: network})
		must(err)
		must(b.Close())
		rows[network] = &store.Row{Time: time.Now().AddDate(-5, 0, 0), Receipt: []byte("{}")}
		encoded, err := rows[network].Encode()
		must(err)
		must(st.Update(func(tx *store.Tx) error { st.Ledger().Append(tx, encoded); return nil }))
	}
	for want, row := range rows {
		if got, _, err := stayAt(st, row.Place); got != want {
			t.Errorf("a call in %s counts as of %s (%v)", want, got, err)
		}
	}
}
