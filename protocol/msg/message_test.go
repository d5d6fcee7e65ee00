package msg

import (
	"bytes"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/sha256"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/souk/souk/protocol"
)

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

var (
	node      = Ed25519(protocol.NewSigner([32]byte{1}))
	deviceKey = must(ecdsa.GenerateKey(elliptic.P256(), rand.Reader))
	device    = must(P256(deviceKey))
)

func note(s *Signer, payload string) (*Message, error) {
	return s.Sign(Body{ID: "m1", Type: "note", Recipient: node.DID().Address(), Payload: []byte(payload), ExpiresIn: 60})
}

// byHand signs canonical text as another implementation would, with the signature in DER.
func byHand(members string) []byte {
	digest := sha256.Sum256([]byte("{" + members + "}"))
	return fmt.Appendf(nil, `{"signature":"%X",%s}`, must(ecdsa.SignASN1(rand.Reader, deviceKey, digest[:])), members)
}

func TestAReformattedEnvelopeVerifiesAndAnAlteredOneDoesNot(t *testing.T) {
	for _, s := range []*Signer{node, device} {
		m := must(note(s, `{"room":"küche","degrees":21.50,"count":3}`))
		pretty := jsontext.Value(bytes.Clone(m.Bytes()))
		pretty.Indent()
		respelt := strings.NewReplacer("ü", `\u00fc`, "21.5", "2.15e1", `"count": 3`, `"count": 3.0`, "\n", "\r\n").Replace(string(pretty))
		if got, err := Open([]byte(respelt)); err != nil || got.Sender != s.DID() || !bytes.Equal(got.Payload, m.Payload) {
			t.Errorf("%s: %v", respelt, err)
		}
		stranger := Ed25519(protocol.GenerateSigner()).DID()
		for _, change := range [][2]string{
			{"21.5", "22.5"}, {`"count":3`, `"count":"3"`}, {"m1", "m2"}, {`"expires_in":60,`, ""}, {`{"created_at`, `{"extra":1,"created_at`},
			{`"sender":"` + string(s.DID()), `"sender":"` + string(stranger)}, {`"recipient":"` + string(node.DID()), `"recipient":"` + string(stranger)},
		} {
			if _, err := Open(bytes.Replace(m.Bytes(), []byte(change[0]), []byte(change[1]), 1)); !errors.Is(err, protocol.BadSignature) {
				t.Errorf("%q: %v", change, err)
			}
		}
	}
}

func TestAnotherImplementationsEnvelope(t *testing.T) {
	sender := strings.Replace(string(device.DID()), "did:key:", "did:anp:agent:", 1)
	m, err := Open(byHand(`"created_at":1700000000000,"msg_id":"a","payload":{},"recipient":"Group:Living_Room","sender":"` + sender + `","trace":[1],"type":"note"`))
	if err != nil || m.Sender != device.DID() || m.Recipient != "group:living-room" || !strings.HasPrefix(string(m.Sender), "did:key:zDn") {
		t.Fatalf("%+v, %v", m, err)
	}
}

func TestBadEnvelopesNameTheCause(t *testing.T) {
	good := `"created_at":1700000000000,"msg_id":"a","payload":{},"recipient":"*","sender":"` + string(device.DID()) + `","type":"note"`
	for _, c := range [][3]string{
		{`"payload":{}`, `"payload":[]`, "JSON object"},
		{`"payload":{}`, `"payload":{"n":9007199254740993}`, "more digits"},
		{`"payload":{}`, `"payload":{"a":1,"a":2}`, "duplicate"},
		{`"payload":{}`, `"payload":{"a":"` + strings.Repeat("x", MaxSize) + `"}`, "at most"},
		{`"msg_id":"a"`, `"msg_id":"a\nb"`, "msg_id"},
		{`1700000000000`, `"now"`, "created_at"},
		{`"*"`, `"did:anp:agent:demo-1"`, "recipient"},
		{`,"type":"note"`, ``, "type"},
	} {
		raw := byHand(strings.Replace(good, c[0], c[1], 1))
		if _, err := Open(raw); err == nil || !strings.Contains(err.Error(), c[2]) || !strings.HasPrefix(IDOf(raw[:min(len(raw), 400)]), "a") {
			t.Errorf("%.50s: %v, id %q", c[1], err, IDOf(raw))
		}
	}
	if _, err := note(node, `{"n":9007199254740993}`); !errors.Is(err, protocol.Malformed) {
		t.Errorf("a number that would be rounded is signed: %v", err)
	}
	must(note(node, `{"n":9007199254740992,"s":"9007199254740993"}`))
}

func TestAnEnvelopeNeedsEveryRequiredMember(t *testing.T) {
	members := []string{`"created_at":1`, `"msg_id":"a"`, `"payload":{}`, `"recipient":"*"`, `"sender":"` + string(device.DID()) + `"`, `"type":"note"`}
	must(Open(byHand(strings.Join(members, ","))))
	for i, member := range members {
		raw := byHand(strings.Join(slices.Delete(slices.Clone(members), i, i+1), ","))
		if _, err := Open(raw); !errors.Is(err, protocol.Malformed) || !strings.Contains(err.Error(), strings.Split(member, `"`)[1]) {
			t.Errorf("without %s: %v", member, err)
		}
	}
	text := "{" + strings.Join(members, ",") + "}"
	if _, err := Open([]byte(text)); !errors.Is(err, protocol.BadSignature) {
		t.Errorf("with no signature: %v", err)
	}
	// A device's author can compare this with the text that the device signed.
	if _, err := Open([]byte(`{"signature":"00", ` + text[1:])); err == nil || !strings.Contains(err.Error(), protocol.HashOf([]byte(text)).String()) {
		t.Errorf("with a wrong signature: %v", err)
	}
}

func TestFreshness(t *testing.T) {
	m := must(note(device, `{}`))
	lasting := must(device.Compose("note", node.DID().Address(), struct{}{}))
	for _, c := range []struct {
		m    *Message
		self DID
		age  time.Duration
		want error
	}{
		{m, node.DID(), time.Minute, nil},
		{m, node.DID(), 61 * time.Second, protocol.Expired},
		{m, node.DID(), -Window, nil},
		{m, node.DID(), -Window - time.Second, protocol.Expired},
		{m, device.DID(), 0, protocol.Mismatch},
		{lasting, node.DID(), Window, nil},
		{lasting, node.DID(), Window + time.Second, protocol.Expired},
	} {
		if _, err := Accept(c.m.Bytes(), c.self, c.m.Created().Add(c.age)); !errors.Is(err, c.want) {
			t.Errorf("at the age of %v: %v", c.age, err)
		}
	}
}

func TestAnAnswerFitsOneChallengeOfOneVerifier(t *testing.T) {
	c := NewChallenge()
	answer := must(device.Compose(TypeResponse, node.DID().Address(), c))
	if err := c.Check(answer, node.DID()); err != nil {
		t.Error(err)
	}
	if NewChallenge().Check(answer, node.DID()) == nil || c.Check(answer, device.DID()) == nil ||
		c.Check(must(device.Compose("note", node.DID().Address(), c)), node.DID()) == nil {
		t.Error("an answer passes elsewhere")
	}
}

func TestOutputKeepsItsBytes(t *testing.T) {
	for _, output := range []string{"", "text", `{"b": 9007199254740993, "a": 1}`, "\xff\x00"} {
		var sent, got TaskResult
		sent.SetOutput([]byte(output), "x/y")
		if err := must(Open(must(node.Compose(TypeTaskResult, Anyone, sent)).Bytes())).Decode(&got); err != nil {
			t.Fatal(err)
		}
		if data, contentType := got.Output(); string(data) != output || contentType != "x/y" {
			t.Errorf("%q came back as %q, %s", output, data, contentType)
		}
	}
}

func FuzzOpen(f *testing.F) {
	f.Add(must(note(node, `{"a":[1,2.5e30,"x"]}`)).Bytes())
	f.Add(must(note(device, `{}`)).Bytes())
	f.Fuzz(func(t *testing.T, raw []byte) {
		id := IDOf(raw)
		if m, err := Open(raw); err == nil && (m.ID != "m1" || id != m.ID || m.Type != "note") {
			t.Errorf("%s was never signed", raw)
		}
	})
}
