package node_test

import (
	"bytes"
	"context"
	"fmt"
	"net"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/souk/souk/node"
	"github.com/souk/souk/node/gateway/cargo"
	"github.com/souk/souk/node/gateway/link"
	"github.com/souk/souk/node/pay"
	"github.com/souk/souk/protocol"
	"github.com/souk/souk/protocol/ahp"
	"github.com/souk/souk/protocol/tool"
)

// What a consumer withstands at a gateway that is crowded, or breaks off, or is replaced.

func TestACrowdedDirectoryIsReadToItsEnd(t *testing.T) {
	b := openBazaar(t, true, node.Config{})
	r := b.offer(tool.Tool{Name: "echo"}, echo)

	// Six registrations of nearly 1 MiB do not fit in one answer. The trusted key is the greatest.
	const crowd = 6
	signers := make([]*protocol.Signer, crowd)
	for i := range signers {
		signers[i] = protocol.GenerateSigner()
	}
	slices.SortFunc(signers, func(a, b *protocol.Signer) int { return a.Key().Compare(b.Key()) })
	tools := []ahp.Listing{{Capability: ahp.Capability{Name: "crowded"}}}
	for i := range 110 {
		tools = append(tools, ahp.Listing{Capability: ahp.Capability{Name: fmt.Sprint("filler", i), About: strings.Repeat("x", ahp.MaxAbout)}})
	}
	for _, signer := range signers {
		l := must(link.Dial(t.Context(), nil, link.Place{URL: b.via}, link.RoleRegister, signer))
		defer l.Close()
		registration := must(ahp.SignRegistration(signer, ahp.RegistrationBody{
			Principal: signer.Key(), Keys: ahp.Bind(signer, cargo.PublicKey(signer.Seed()), time.Now().Add(time.Hour)),
			Gateway: l.Peer, Challenge: l.Hello.Challenge, Fee: l.Hello.Fee, Tools: tools,
		}))
		must(l.Ask(t.Context(), &link.Control{Type: link.TypeRegister, Registrations: []jsontext.Value{registration.Bytes()}}))
	}
	if found := must(b.consumer.FindVia(t.Context(), b.via, "crowded")); len(found) != crowd {
		t.Fatalf("%d of %d were found", len(found), crowd)
	}
	trusted := signers[crowd-1].Key()
	check(t, b.consumer.Reputation().Trust(trusted, ""))
	r.Tool, r.Provider, r.Anyone = "crowded", protocol.Key{}, true
	if q := must(b.consumer.Quote(t.Context(), r)); q.Provider != trusted {
		t.Fatalf("the name goes to the stranger %s", q.Provider)
	}
}

// breakingOff offers a safe tool that cuts the consumer's link each time that it runs.
func (b *bazaar) breakingOff(runs *atomic.Int32, before func()) node.Request {
	var last atomic.Pointer[net.Conn]
	b.door.Store(new(func(conn net.Conn) net.Conn { last.Store(&conn); return conn }))
	return b.offer(tool.Tool{Name: "cut", Safe: true}, func(context.Context, tool.Writer, *tool.Request) error {
		runs.Add(1)
		before()
		(*last.Load()).Close()
		return nil
	})
}

func TestASafeCallGetsASecondChance(t *testing.T) {
	b := openBazaar(t, true, node.Config{})
	var runs atomic.Int32
	if failing(t, b.consumer, b.breakingOff(&runs, func() {}), protocol.OutcomeUnknown, "may or may not"); runs.Load() != 2 {
		t.Fatalf("it ran %d times", runs.Load())
	}
}

func TestAnotherKeyAtAGatewaysURLIsNotThatGateway(t *testing.T) {
	b := openBazaar(t, true, node.Config{})
	var runs, links atomic.Int32
	impostor := func(conn net.Conn) net.Conn {
		if l, err := link.Accept(t.Context(), conn, link.RoleSession, link.Hello{}, protocol.GenerateSigner(), protocol.Key{}, func(string) bool { return true }); err == nil {
			links.Add(1)
			l.Accept()
			l.Close()
		}
		return nil
	}
	r := b.breakingOff(&runs, func() { b.door.Store(&impostor) })
	r.ID = "once"
	if failing(t, b.consumer, r, protocol.OutcomeUnknown, "may or may not"); links.Load() != 0 {
		t.Fatal("the call went on at another gateway")
	}
	// A refusal would end the wallet's attempts to have its money back.
	if _, err := b.consumer.Wallet().Statement(t.Context(), b.gateway.Key()); err == nil || pay.IsFinal(err) {
		t.Fatalf("a question about money: %v", err)
	}
}

type overheard struct {
	net.Conn
	word  string
	heard *atomic.Int32
}

func (c overheard) Read(p []byte) (int, error) {
	n, err := c.Conn.Read(p)
	c.heard.Add(int32(bytes.Count(p[:n], []byte(c.word))))
	return n, err
}

func TestARequestsSizeIsHiddenUnlessItSetsThePrice(t *testing.T) {
	b := openBazaar(t, true, node.Config{})
	b.giveCredit()
	var exact atomic.Int32
	b.door.Store(new(func(conn net.Conn) net.Conn { return overheard{conn, `"max_in":777,`, &exact} }))
	for per, shows := range map[string]int32{"seconds": 0, "tokens": 0, "bytes": 1} {
		r := b.offer(tool.Tool{Name: per, Pricing: tool.Pricing{Price: sat / 1000, Per: per, Ceiling: 5 * sat}}, echo)
		r.Params, r.Data = []byte(`{"a":1}`), make([]byte, 770)
		call(t, b.consumer, r)
		if got := exact.Swap(0); got != shows {
			t.Errorf("priced by %s, its size showed %d times", per, got)
		}
	}
}
