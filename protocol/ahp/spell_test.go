package ahp

import (
	"bytes"
	"reflect"
	"testing"

	"github.com/souk/souk/protocol"
)

// general hides a statement's Spell, so that it is signed the general way.
type general[T any] struct {
	Body      *T `json:",embed"`
	statement protocol.Statement
}

func (g general[T]) Format() protocol.Format { return g.statement.Format() }
func (g general[T]) Author() protocol.Key    { return g.statement.Author() }
func (g general[T]) Check() error            { return g.statement.Check() }

// checkSpelling signs a body both ways: whole, and without each member in turn.
func checkSpelling[T any, P interface {
	*T
	protocol.Speller
}](t *testing.T, signer *protocol.Signer, full T, mend func(*T)) {
	for field := range reflect.TypeFor[T]().Fields() {
		body := full
		value := reflect.ValueOf(&body).Elem().FieldByIndex(field.Index)
		if value.IsZero() {
			t.Errorf("the test gives %s no value", field.Name)
		}
		value.SetZero()
		for _, body := range []T{full, body} {
			mend(&body)
			spelt, err := protocol.Sign(signer, P(&body))
			want, wantErr := protocol.Sign(signer, general[T]{&body, P(&body)})
			if (err == nil) != (wantErr == nil) || !bytes.Equal(spelt.Bytes(), want.Bytes()) {
				t.Errorf("without %s:\n%s, %v\n%s, %v", field.Name, spelt.Bytes(), err, want.Bytes(), wantErr)
			}
		}
	}
}

func TestSpellingIsTheCanonicalForm(t *testing.T) {
	signer := protocol.NewSigner([32]byte{1})
	const awkward = `"\<é>&😀`
	usage := Usage{In: protocol.MaxInteger, Out: 7}
	checkSpelling(t, signer, ReceiptBody{
		ID: "x", Salt: awkward, Settlement: "s", Tool: awkward, Model: awkward, RequestHash: protocol.Hash{1}, ResponseHash: protocol.Hash{2},
		Usage: usage, Amount: "1.5", Unit: "sat", Deal: "d", Provider: signer.Key(), Consumer: protocol.Key{3}, Inputs: []ReceiptID{"a", "b"},
		Time: 5, Error: protocol.Timeout,
	}, func(r *ReceiptBody) { r.ID = r.derivedID() })
	checkSpelling(t, signer, SettlementBody{
		ID: "x", Gateway: signer.Key(), Consumer: protocol.Key{3}, Provider: protocol.Key{4}, Tool: awkward, Model: awkward, Rail: "free",
		Amount: "1", Unit: "msat", Fee: "0", Usage: usage, PaymentHash: protocol.Hash{5}, Time: 6,
	}, func(*SettlementBody) {})
	checkSpelling(t, signer, Envelope{
		Consumer: signer.Key(), Provider: protocol.Key{4}, Tool: awkward, Model: awkward, MaxIn: 1, MaxOut: 2, Ceiling: "3", Unit: "sat", Rail: "cashu",
		Nonce: "n", Time: 4, Price: 1500, Per: "bytes", Deal: "d", Once: true, Safe: true, ForAll: true, Public: true, Gateway: protocol.Key{5}, Session: awkward,
	}, func(*Envelope) {})
	checkSpelling(t, signer, TrailerBody{
		ID: "x", Gateway: protocol.Key{3}, Consumer: protocol.Key{4}, Provider: signer.Key(), Tool: awkward, Model: awkward, Usage: usage, Amount: "1", Unit: "sat",
	}, func(*TrailerBody) {})
}
