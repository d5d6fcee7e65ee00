package cargo

import (
	"bytes"
	"cmp"
	"encoding/hex"
	"errors"
	"flag"
	"io"
	"net"
	"os"
	"testing"
	"time"

	"github.com/flynn/noise"
	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
	"github.com/oasisprotocol/curve25519-voi/primitives/x25519"

	"github.com/souk/souk/node/gateway/link"
	"github.com/souk/souk/protocol"
	"github.com/souk/souk/protocol/ahp"
)

var update = flag.Bool("update", false, "write the vector file anew")

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func seed(b byte) [32]byte { return [32]byte(bytes.Repeat([]byte{b}, 32)) }

var provider, consumer = protocol.NewSigner(seed(1)), protocol.NewSigner(seed(2))

// static has the private key b, and the ephemeral key b+2.
func static(signer *protocol.Signer, b byte) Static {
	own := NewStatic(seed(b), ahp.Bind(signer, PublicKey(seed(b)), time.Unix(1_800_000_000, 0)))
	own.random = bytes.NewReader(bytes.Repeat([]byte{b + 2}, 1024))
	return own
}

func envelope(ceiling string) *ahp.SignedEnvelope {
	return must(ahp.SignEnvelope(consumer, ahp.Envelope{
		Consumer: consumer.Key(), Provider: provider.Key(), Tool: "/tool/upper", Ceiling: ceiling, Nonce: "AAECAwQFBgcICQoLDA0ODw",
		Time: 1_790_000_000, Gateway: protocol.NewSigner(seed(3)).Key(), Session: "EBESExQVFhcYGRobHB0eHw.1",
	}))
}

func sessions(t *testing.T) (opened, accepted *link.Session) {
	near, far := net.Pipe()
	done := make(chan *link.Link)
	go func() {
		done <- must(link.Accept(t.Context(), far, link.RoleSession, link.Hello{}, provider, consumer.Key(), nil))
	}()
	a, b := must(link.Join(t.Context(), near, link.Place{}, link.RoleSession, consumer)), <-done
	t.Cleanup(func() { a.Close(); b.Close() })
	return must(a.Open(t.Context())), must(b.Accept())
}

func TestTheHandshakeBindsTermsAndKeys(t *testing.T) {
	shop, buyer := static(provider, 5), static(consumer, 6)
	forged, borrowed := buyer, static(consumer, 9)
	forged.Binding.NotAfter++
	borrowed.Binding = buyer.Binding
	for _, c := range []struct { // in order, so that the bad ones meet what the good ones left
		name, ceiling string
		own           Static
		pin           ahp.EncryptKey
		want          error
	}{
		{name: "good", own: buyer},
		{name: "again", own: buyer},
		{name: "other terms, well signed", own: buyer, ceiling: "9", want: protocol.Mismatch},
		{name: "another pin", own: buyer, pin: PublicKey(seed(9)), want: protocol.Mismatch},
		{name: "another's binding", own: static(provider, 6), want: protocol.Mismatch},
		{name: "a binding without its key", own: borrowed, want: protocol.Mismatch},
		{name: "a forged binding", own: forged, want: protocol.BadSignature},
	} {
		a, b := sessions(t)
		conn := must(Initiate(a, envelope("0"), c.own, cmp.Or(c.pin, shop.Binding.Encrypt)))
		b.Send(&link.Control{Type: link.TypeDemand})
		if err := conn.Handshake(); !errors.As(err, new(*ControlError)) {
			t.Fatal(err)
		}
		_, binding, err := Respond(b, envelope(cmp.Or(c.ceiling, "0")), shop)
		if !errors.Is(err, c.want) || err == nil && (binding != buyer.Binding || conn.Handshake() != nil) {
			t.Errorf("%s: %v", c.name, err)
		}
	}
}

// The vector is what passes between the two ends. docs/vectors/check.mjs decrypts it by itself.
func TestTheTranscriptIsThePublishedOne(t *testing.T) {
	const file, request, answer = "../../../docs/vectors/noise.json", "hello", "HELLO"
	a, fromA := sessions(t)
	fromB, b := sessions(t)
	var messages []string
	relay := func(from, to *link.Session) {
		message := must(readCargo(from))
		messages = append(messages, hex.EncodeToString(message))
		to.WriteCargo(message)
		to.Flush()
	}
	buyer := must(Initiate(a, envelope("0"), static(consumer, 6), PublicKey(seed(5))))
	relay(fromA, fromB)
	shop, _, err := Respond(b, envelope("0"), static(provider, 5))
	if err != nil {
		t.Fatal(err)
	}
	relay(fromB, fromA)
	must(buyer.Write([]byte(request)))
	relay(fromA, fromB)
	must(io.Copy(shop, bytes.NewReader(bytes.ToUpper(must(io.ReadAll(io.LimitReader(shop, 5)))))))
	relay(fromB, fromA)
	want := append(must(json.Marshal([]map[string]any{{
		"envelope": string(envelope("0").Bytes()), "messages": messages, "request": request, "answer": answer,
	}}, jsontext.WithIndent("  "), json.Deterministic(true))), '\n')
	if *update {
		os.WriteFile(file, want, 0o644)
	}
	if !bytes.Equal(bytes.ReplaceAll(must(os.ReadFile(file)), []byte("\r\n"), []byte("\n")), want) {
		t.Error("noise.json is not what this code makes; if the protocol was meant to change, run with -update")
	}
}

func FuzzPadding(f *testing.F) {
	for _, size := range []int{0, 1, 1006, 1007, maxData} {
		f.Add(bytes.Repeat([]byte{0xff}, size))
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		unpad(data)
		data = data[:min(len(data), maxData)]
		padded := pad(nil, data, tagSize)
		size := int64(len(padded) + tagSize)
		if !bytes.Equal(must(unpad(padded)), data) || size != min(RoundUp(int64(len(data)+lengthSize+tagSize)), link.MaxCargo) {
			t.Fatalf("%d bytes became %d", len(data), size)
		}
	})
}

func BenchmarkExchange(b *testing.B) {
	private, public := seed(5), PublicKey(seed(6))
	for name, dh := range map[string]func(_, _ []byte) ([]byte, error){"library": noise.DH25519.DH, "ours": x25519.X25519} {
		b.Run(name, func(b *testing.B) {
			for b.Loop() {
				must(dh(private[:], public[:]))
			}
		})
	}
}
