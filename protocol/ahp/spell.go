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
		usage.spell(s)
	}
	s.Int("v", 1)
}

func (u Usage) spell(s *protocol.Spelling) {
	s.Nest("usage", "{}", func() {
		s.Int("in", u.In)
		s.Int("out", u.Out)
		s.String("unit", u.Unit)
	})
}

// Spell implements protocol.Speller.
func (e *Envelope) Spell(s *protocol.Spelling) {
	s.String("ceiling", e.Ceiling)
	s.Text("consumer", &e.Consumer)
	s.String("deal", e.Deal)
	s.Flag("for_all", e.ForAll)
	s.Text("gateway", &e.Gateway)
	if e.MaxIn != 0 {
		s.Int("max_in", e.MaxIn)
	}
	if e.MaxOut != 0 {
		s.Int("max_out", e.MaxOut)
	}
	s.String("model", e.Model)
	s.String("nonce", e.Nonce)
	s.Flag("once", e.Once)
	s.String("per", e.Per)
	if e.Price != 0 {
		s.String("price", e.Price.String())
	}
	s.Text("provider", &e.Provider)
	s.Flag("public", e.Public)
	s.String("rail", e.Rail)
	s.Flag("safe", e.Safe)
	s.String("session", e.Session)
	spellEnd(s, e.Tool, e.Time, e.Format(), e.Unit, Usage{}, false)
}

// Spell implements protocol.Speller.
func (t *TrailerBody) Spell(s *protocol.Spelling) {
	s.String("amount", t.Amount)
	s.Text("consumer", &t.Consumer)
	s.Text("gateway", &t.Gateway)
	s.String("id", string(t.ID))
	s.String("model", t.Model)
	s.Text("provider", &t.Provider)
	s.String("tool", t.Tool)
	s.String("type", t.Format().Type)
	s.String("unit", t.Unit)
	if t.Usage != (Usage{}) {
		t.Usage.spell(s)
	}
	s.Int("v", 1)
}
