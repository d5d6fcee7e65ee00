package node_test

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"errors"
	"io"
	"strings"
	"sync/atomic"
	"testing"

	p2p "github.com/libp2p/go-libp2p/core/network"

	"github.com/souk/souk/node"
	"github.com/souk/souk/node/pay"
	"github.com/souk/souk/protocol"
	"github.com/souk/souk/protocol/ahp"
	"github.com/souk/souk/protocol/tool"
	"github.com/souk/souk/store"
)

// These tests speak the call protocol by hand, as another implementation would.

const callProtocol = "/souk/call/1"

func frame(t *testing.T, f ahp.Frame, payload string) []byte {
	raw, err := ahp.AppendFrame(nil, &f, []byte(payload))
	if err != nil {
		t.Error(err)
	}
	return raw
}

func rawFrame(header string) []byte {
	return append(binary.AppendUvarint(nil, uint64(len(header))), header...)
}

// lastFrame sends bytes, says that it has finished, and returns the last frame of the answer.
func lastFrame(t *testing.T, consumer, provider *node.Node, sent ...[]byte) *ahp.Frame {
	s, err := consumer.Network().Host().NewStream(t.Context(), provider.Key().PeerID(), callProtocol)
	if err != nil {
		t.Fatal(err)
	}
	defer s.Reset()
	s.Write(bytes.Join(sent, nil))
	s.CloseWrite()
	for frames := ahp.NewFrameReader(s); ; {
		f, err := frames.Next()
		if err != nil {
			t.Fatal(err)
		}
		if frames.Payload(make([]byte, f.Size)); f.Type != ahp.ResChunk {
			return f
		}
	}
}

func TestABodyThatOutgrowsItsEnvelopeIsToldWhyItPays(t *testing.T) {
	provider, consumer := pair(t)
	share(t, provider, tool.Tool{Name: "paid", Pricing: tool.Pricing{Price: protocol.Sat}}, echo)
	check(t, provider.Wallet().SetCredit(pay.OneKey(consumer.Key()), protocol.Sat))
	e := ahp.Envelope{
		Consumer: consumer.Key(), Provider: provider.Key(), Nonce: ahp.NewNonce(),
		Tool: "/tool/paid", MaxIn: 4, Ceiling: "1", Unit: "sat", Price: protocol.Sat, Rail: ahp.RailBalance,
	}
	f := lastFrame(t, consumer, provider, frame(t, ahp.Frame{Type: ahp.Req, Envelope: e.InFrame(), Body: true}, ""),
		frame(t, ahp.Frame{Type: ahp.ReqChunk}, "hello"), frame(t, ahp.Frame{Type: ahp.ReqEnd}, ""))
	if f.Problem == nil || !strings.Contains(f.Problem.Detail, "that its envelope allows, but the tool had started") {
		t.Fatalf("got %s and %v", f.Type, f.Problem)
	}
}

// A lie is a provider's whole answer, to be changed before it is signed and sent.
type lie struct {
	signer     *protocol.Signer
	result     string
	receipt    ahp.ReceiptBody
	settlement ahp.SettlementBody
	alter      *strings.Replacer
}

func TestAnswerThatDoesNotHoldIsRefused(t *testing.T) {
	dir := t.TempDir()
	st, err := store.Open(dir, store.Options{})
	if err != nil {
		t.Fatal(err)
	}
	signer := st.Signer()
	st.Close()
	provider := start(t, node.Config{Dir: dir})
	consumer := start(t, node.Config{}, provider)
	share(t, provider, tool.Tool{Name: "t"}, echo)

	var twist atomic.Pointer[func(*lie)]
	provider.Network().Host().SetStreamHandler(callProtocol, func(s p2p.Stream) {
		for frames := ahp.NewFrameReader(s); ; {
			req, err := frames.Next()
			if err != nil {
				s.Reset()
				return
			}
			e, usage := req.Envelope, ahp.Usage{Out: 2}
			l := lie{signer: signer, result: "hi", alter: strings.NewReplacer(),
				receipt: ahp.ReceiptBody{
					Settlement: e.CallID(), Tool: e.Tool, Provider: e.Provider, Consumer: e.Consumer, Usage: usage, Amount: "0",
					RequestHash: protocol.HashOf([]byte("/tool/t")), ResponseHash: protocol.HashOf([]byte("hi")),
				},
				settlement: ahp.SettlementBody{
					ID: e.CallID(), Tool: e.Tool, Gateway: e.Provider, Provider: e.Provider, Consumer: e.Consumer, Usage: usage, Amount: "0", Rail: "free",
				},
			}
			(*twist.Load())(&l)
			receipt, err1 := ahp.SignReceipt(l.signer, l.receipt)
			settlement, err2 := ahp.SignSettlement(l.signer, l.settlement)
			if err := cmp.Or(err1, err2); err != nil {
				t.Error(err)
				return
			}
			s.Write(frame(t, ahp.Frame{Type: ahp.ResChunk}, l.result))
			s.Write(rawFrame(l.alter.Replace(`{"type":"res_end","receipt":` + string(receipt.Bytes()) + `,"settlement":` + string(settlement.Bytes()) + `}`)))
		}
	})
	request := node.Request{Tool: "t", Provider: provider.Key()}
	other := protocol.GenerateSigner()
	for _, test := range []struct {
		kind  protocol.Kind
		words string
		twist func(*lie)
	}{
		{protocol.Mismatch, "bytes that were received", func(l *lie) { l.result = "ho" }},
		{protocol.Mismatch, "request that was sent", func(l *lie) { l.receipt.RequestHash[0]++ }},
		{protocol.Mismatch, "another call", func(l *lie) { l.receipt.Settlement, l.settlement.ID = "stl_old", "stl_old" }},
		{protocol.Mismatch, "another call", func(l *lie) { l.receipt.Consumer, l.settlement.Consumer = other.Key(), other.Key() }},
		{protocol.Mismatch, "more than was agreed", func(l *lie) { l.receipt.Amount, l.settlement.Amount = "1", "1" }},
		{protocol.Mismatch, "disagree", func(l *lie) { l.settlement.Usage.Out++ }},
		{protocol.Mismatch, "whether the tool failed", func(l *lie) { l.receipt.Error = protocol.ToolFailed }},
		{protocol.Mismatch, "someone else", func(l *lie) {
			l.signer, l.receipt.Provider, l.settlement.Provider, l.settlement.Gateway = other, other.Key(), other.Key(), other.Key()
		}},
		{protocol.BadSignature, "altered", func(l *lie) { l.alter = strings.NewReplacer(`"ts":0`, `"ts":1`) }},
		{protocol.WrongType, "ahp-receipt", func(l *lie) { l.alter = strings.NewReplacer("ahp-receipt", "ahp-rating") }},
		{protocol.Malformed, "duplicate", func(l *lie) { l.alter = strings.NewReplacer(`"ts":0`, `"ts":0,"ts":0`) }},
		{protocol.TooLarge, "limit", func(l *lie) { l.alter = strings.NewReplacer(`"ts":0`, `"ts":0`+strings.Repeat(" ", 1<<20)) }},
	} {
		twist.Store(&test.twist)
		if result := failing(t, consumer, request, test.kind, test.words); result != nil {
			t.Errorf("%s: the caller got %+v", test.words, result)
		}
	}
	if all := rows(t, consumer); len(all) > 0 || consumer.Reputation().Score(provider.Key()) >= 0 {
		t.Errorf("the ledger holds %d rows, and the liar stands at %v", len(all), consumer.Reputation().Score(provider.Key()))
	}
	twist.Store(new(func(*lie) {}))
	call(t, consumer, request)
}

func TestRequestThatDoesNotHoldIsRefused(t *testing.T) {
	provider, consumer := pair(t)
	var runs atomic.Int32
	share(t, provider, tool.Tool{Name: "t"}, counted(&runs))
	share(t, provider, tool.Tool{Name: "private", To: []protocol.Key{protocol.GenerateSigner().Key()}}, counted(&runs))
	req := func(params string, body bool, change func(*ahp.Envelope)) []byte {
		e := ahp.Envelope{Consumer: consumer.Key(), Provider: provider.Key(), Tool: "/tool/t", Ceiling: "0", Nonce: ahp.NewNonce()}
		change(&e)
		return frame(t, ahp.Frame{Type: ahp.Req, Envelope: e.InFrame(), Body: body}, params)
	}
	ask := func(sent ...[]byte) *ahp.Frame { return lastFrame(t, consumer, provider, sent...) }
	same := func(*ahp.Envelope) {}
	for name, test := range map[string]struct {
		kind protocol.Kind
		sent []byte
	}{
		"another's name":   {protocol.EnvelopeMismatch, req("", false, func(e *ahp.Envelope) { e.Consumer = provider.Key() })},
		"another provider": {protocol.EnvelopeMismatch, req("", false, func(e *ahp.Envelope) { e.Provider = consumer.Key() })},
		"beyond max_in":    {protocol.EnvelopeMismatch, req(`{"a":"bcd"}`, false, func(e *ahp.Envelope) { e.MaxIn = 5 })},
		"a private tool":   {protocol.NotFound, req("", false, func(e *ahp.Envelope) { e.Tool = "/tool/private" })},
		"duplicate names":  {protocol.InvalidParams, req(`{"a":1,"a":2}`, false, same)},
		"no req":           {protocol.Malformed, frame(t, ahp.Frame{Type: ahp.ReqChunk}, "x")},
		"no JSON":          {protocol.Malformed, rawFrame("hello")},
		"unknown frame":    {protocol.WrongType, rawFrame(`{"type":"pay"}`)},
		"huge header":      {protocol.TooLarge, binary.AppendUvarint(nil, 1<<40)},
	} {
		if f := ask(test.sent); f.Type != ahp.Abort || !errors.Is(f.Problem, test.kind) {
			t.Errorf("%s: got %s, %+v", name, f.Type, f.Problem)
		}
	}
	if runs.Load() > 0 {
		t.Errorf("the tool ran %d times", runs.Load())
	}

	chunk, end := frame(t, ahp.Frame{Type: ahp.ReqChunk}, "hello"), frame(t, ahp.Frame{Type: ahp.ReqEnd}, "")
	if f := ask(req("", true, func(e *ahp.Envelope) { e.MaxIn = 7 }), chunk, chunk, end); !errors.Is(f.Problem, protocol.EnvelopeMismatch) {
		t.Errorf("a body beyond max_in got %s, %+v", f.Type, f.Problem)
	}
	if f := ask(req("", true, same), chunk); f.Type != ahp.Abort {
		t.Errorf("a body with no end got %s", f.Type)
	}
	if f := ask(req("", true, func(e *ahp.Envelope) { e.MaxOut = 3 }), chunk, end); f.Type != ahp.ResEnd || !errors.Is(f.Problem, protocol.TooLarge) {
		t.Errorf("a result beyond max_out got %s, %+v", f.Type, f.Problem)
	}
	if f := ask(req("", true, same), chunk, end); f.Type != ahp.ResEnd || f.Problem != nil {
		t.Errorf("a good request got %s, %+v", f.Type, f.Problem)
	}
	call(t, consumer, node.Request{Tool: "t", Output: io.Discard})
}
