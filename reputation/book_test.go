package reputation_test

import (
	"math"
	"testing"
	"time"

	"github.com/souk/souk/node/network/networktest"
	"github.com/souk/souk/protocol"
	"github.com/souk/souk/protocol/ahp"
	"github.com/souk/souk/reputation"
	"github.com/souk/souk/store"
)

const month = 30 * 24 * time.Hour

var someone = protocol.GenerateSigner

type viewer struct {
	*reputation.Book
	t     testing.TB
	store *store.Store
	self  protocol.Key
}

func newViewer(t testing.TB) *viewer { return open(t, networktest.Store(t), "test") }

func open(t testing.TB, st *store.Store, network string) *viewer {
	return openWith(t, reputation.Config{Store: st, Network: network})
}

func openWith(t testing.TB, config reputation.Config) *viewer {
	t.Helper()
	if config.Store == nil {
		config.Store, config.Network = networktest.Store(t), "test"
	}
	st := config.Store
	b, err := reputation.Open(config)
	check(t, err)
	t.Cleanup(func() { b.Close() })
	return &viewer{b, t, st, st.Signer().Key()}
}

func (v *viewer) reopen(network string) *viewer {
	check(v.t, v.Close())
	return open(v.t, v.store, network)
}

func settle(t testing.TB, provider *protocol.Signer, consumer protocol.Key) *ahp.Settlement {
	return settleThrough(t, provider, provider.Key(), consumer, "0")
}

func settleThrough(t testing.TB, gateway *protocol.Signer, provider, consumer protocol.Key, amount string) *ahp.Settlement {
	s, err := ahp.SignSettlement(gateway, ahp.SettlementBody{
		ID: ahp.SettlementID("stl_" + ahp.NewNonce()), Gateway: gateway.Key(), Consumer: consumer, Provider: provider,
		Tool: "/tool/upper", Rail: "balance", Amount: amount, Time: time.Now().Unix(),
	})
	check(t, err)
	return s
}

// signed returns a rating as it travels, whether or not it matches its settlement.
func signed(t testing.TB, rater *protocol.Signer, s *ahp.Settlement, score int, age time.Duration, tags ...string) []byte {
	r, err := ahp.SignRating(rater, ahp.RatingBody{
		Settlement: s.ID, Subject: s.Provider, Rater: rater.Key(), Score: score, Tags: tags, Time: time.Now().Add(-age).Unix(),
	})
	check(t, err)
	return (&ahp.AnchoredRating{Rating: r, Settlement: s}).Bytes()
}

func (v *viewer) add(raw []byte) reputation.Record {
	return v.addAs(reputation.KindOf(raw), raw)
}

func (v *viewer) addAs(kind reputation.Kind, raw []byte) reputation.Record {
	record, err := v.OpenRecord(kind, raw)
	check(v.t, err)
	v.Added(kind, record.Summary)
	return record
}

// hearVouches gives the viewer a key's list of vouches.
func (v *viewer) hearVouches(voucher *protocol.Signer, seq int64, vouched ...*protocol.Signer) reputation.Record {
	body := ahp.VouchesBody{Voucher: voucher.Key(), Seq: seq}
	for _, other := range vouched {
		body.Keys = append(body.Keys, other.Key())
	}
	list, err := ahp.SignVouches(voucher, body)
	check(v.t, err)
	return v.addAs(reputation.Vouches, list.Bytes())
}

// hear gives the viewer a rating of a new call.
func (v *viewer) hear(rater, provider *protocol.Signer, score int, age time.Duration, tags ...string) reputation.Record {
	return v.add(signed(v.t, rater, settle(v.t, provider, rater.Key()), score, age, tags...))
}

// call returns the ledger's row for a new call by the viewer.
func (v *viewer) call(provider *protocol.Signer) *store.Row {
	settlement := settle(v.t, provider, v.self).Bytes()
	row := &store.Row{ID: "rcpt_x", Time: time.Now(), Role: store.Consumer, With: provider.Key(), Receipt: []byte("{}"), Settlement: settlement}
	encoded, err := row.Encode()
	check(v.t, err)
	check(v.t, v.store.UpdateLazily(func(tx *store.Tx) error { v.store.Ledger().Append(tx, encoded); return nil }))
	row.Receipt = nil
	return row
}

func (v *viewer) rate(row *store.Row, score int) *ahp.AnchoredRating {
	v.t.Helper()
	rating, err := v.Rate(v.t.Context(), row, score, nil)
	check(v.t, err)
	return rating
}

// expect checks the score, the standing and the sum of its reasons.
func (v *viewer) expect(provider *protocol.Signer, want float64) reputation.Standing {
	v.t.Helper()
	v.Refresh()
	score, standing, sum := v.Score(provider.Key()), v.Standing(provider.Key()), 0.0
	for _, reason := range standing.Because {
		sum += reason.Weight
	}
	for _, got := range []float64{score, standing.Standing, sum} {
		if math.Abs(got-want) > 1e-5 {
			v.t.Fatalf("want %v, but the score is %v and the standing %+v", want, score, standing)
		}
	}
	return standing
}

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
