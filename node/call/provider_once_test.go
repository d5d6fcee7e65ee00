package call

import (
	"context"
	"errors"
	"io"
	"testing"
	"time"

	"github.com/souk/souk/node/network/networktest"
	"github.com/souk/souk/protocol"
	"github.com/souk/souk/protocol/ahp"
	"github.com/souk/souk/store"
)

func TestAResultThatItsConsumerMayHaveMissedIsKeptForADay(t *testing.T) {
	who := stranger()
	envelope := &ahp.Envelope{Consumer: who.Key, Provider: stranger().Key, Nonce: ahp.NewNonce()}
	key := servedKey(envelope.CallID())
	for name, miss := range map[string]func(*Path) error{
		"the consumer asks after it": func(p *Path) error {
			_, err := p.find(who.Key, envelope.Nonce)
			return err
		},
		"the gateway is lost": func(p *Path) error {
			_, err := p.Conclude(&Relayed{receipt: &ahp.ReceiptBody{Settlement: envelope.CallID(), Amount: "1", Unit: "sat"}}, nil)
			return err
		},
	} {
		p := &Path{Config: Config{Store: networktest.Store(t)}, self: envelope.Provider}
		m := &memo[served]{Expires: p.expiryAfter(paidMemory), Caller: who, Value: served{Outcome: &Outcome{Receipt: []byte("{}")}}}
		if err := errors.Join(p.Store.Update(func(tx *store.Tx) error { return m.create(tx, key) }), miss(p)); err != nil {
			t.Fatal(err)
		}
		for _, after := range []time.Duration{23 * time.Hour, 25 * time.Hour} {
			sweep(p.Store, after)
			if kept, err := loadMemo[served](p.Store, key); err != nil || (kept != nil) != (after < onceMemory) {
				t.Errorf("%s: after %v the memo is %v (%v)", name, after, kept, err)
			}
		}
	}
}

// breaksAfter is a sink that takes so many pieces.
type breaksAfter struct {
	Sink
	pieces int
}

func (s *breaksAfter) Send(context.Context, []byte, Head) error {
	if s.pieces--; s.pieces < 0 {
		return io.ErrClosedPipe
	}
	return nil
}

func TestWhatIsKeptOfAResultIsWhatItsReceiptCovers(t *testing.T) {
	for insists, want := range map[bool]string{true: "sent", false: "sent, lost, later"} {
		kept := &keeper{caller: &breaksAfter{pieces: 1}, deaf: new(bool), insists: insists}
		result := &resultWriter{ctx: t.Context()}
		result.init(kept, 0)
		for _, piece := range []string{"sent", ", lost", ", later"} {
			io.WriteString(result, piece)
		}
		if string(kept.result) != want || sum(result.hash) != protocol.HashOf(kept.result) {
			t.Errorf("kept %q and counted %d bytes, for %q", kept.result, result.size, want)
		}
	}
}
