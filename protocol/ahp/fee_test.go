package ahp

import (
	"testing"

	"github.com/souk/souk/protocol"
)

func TestAFeeIsRoundedDown(t *testing.T) {
	for text, want := range map[string]protocol.Amount{"2%": 39, " 0.25 % ": 4, "0": 0, "100%": 1999, "100.01%": -1, "0.001%": -1, "-1%": -1, "": -1} {
		if fee, err := ParseFee(text); (err != nil) != (want < 0) || err == nil && fee.Of(1999) != want {
			t.Errorf("%q gave %v, %v", text, fee, err)
		}
	}
}

func FuzzParseFee(f *testing.F) {
	f.Add("99.99%")
	f.Fuzz(func(t *testing.T, text string) {
		fee, _ := ParseFee(text)
		if again, err := ParseFee(fee.String()); err != nil || again != fee || fee.Of(protocol.MaxAmount) != protocol.MaxAmount/10_000*protocol.Amount(fee) {
			t.Fatalf("%v gave %v, %v", fee, again, err)
		}
	})
}
