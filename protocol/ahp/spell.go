package ahp

import "github.com/souk/souk/protocol"

// A test holds these to the members of their types.

// Spell implements protocol.Speller.
func (r *ReceiptBody) Spell(s *protocol.Spelling) {
	s.String("amount", r.Amount)
	s.Text("consumer", &r.Consumer)
	s.String("deal", r.Deal)
	s.String("error", string(r.Error))
	s.String("id", string(r.ID))
	if len(r.Inputs) > 0 {
		s.Nest("inputs", "[]", func() {
			for _, input := range r.Inputs {
				s.String("", string(input))
			}
		})
	}
	s.String("model", r.Model)
	s.Text("provider", &r.Provider)
	s.Text("request_hash", &r.RequestHash)
	s.Text("response_hash", &r.ResponseHash)
	s.String("salt", r.Salt)
	s.String("settlement", string(r.Settlement))
	spellEnd(s, r.Tool, r.Time, r.Format(), r.Unit, r.Usage, true)
}

// Spell implements protocol.Speller.
func (b *SettlementBody) Spell(s *protocol.Spelling) {
	s.String("amount", b.Amount)
	s.Text("consumer", &b.Consumer)
	s.String("fee", b.Fee)
	s.Text("gateway", &b.Gateway)
	s.String("id", string(b.ID))
	s.String("model", b.Model)
	s.Text("payment_hash", &b.PaymentHash)
	s.Text("provider", &b.Provider)
	s.String("rail", b.Rail)
	spellEnd(s, b.Tool, b.Time, b.Format(), b.Unit, b.Usage, !b.omitsUsage())
}

func spellEnd(s *protocol.Spelling, tool string, time int64, format protocol.Format, unit string, usage Usage, hasUsage bool) {
	s.String("tool", tool)
	s.Int("ts", time)
	s.String("type", format.Type)
	s.String("unit", unit)
	if hasUsage {
		s.Nest("usage", "{}", func() {
			s.Int("in", usage.In)
			s.Int("out", usage.Out)
			s.String("unit", usage.Unit)
		})
	}
	s.Int("v", 1)
}
