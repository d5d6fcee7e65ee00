package main

import (
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"time"

	"github.com/go-json-experiment/json"

	"github.com/souk/souk/examples/home/device"
	"github.com/souk/souk/node/negotiate"
	"github.com/souk/souk/protocol"
	"github.com/souk/souk/protocol/ahp"
	"github.com/souk/souk/protocol/anp"
	"github.com/souk/souk/protocol/msg"
)

// request proves who asks, in the way that the URL's server wants.
func (s *side) request(method, url, body string) []byte {
	r, err := http.NewRequestWithContext(s.lab.ctx, method, url, strings.NewReader(body))
	s.lab.check(err)
	r.Header.Set("Content-Type", "application/json")
	switch origin := "http://" + r.URL.Host; {
	case strings.HasPrefix(r.URL.Path, negotiate.WebPrefix):
		signed := anp.SignRequest(s.outsider, method, r.URL.Path, []byte(body), time.Now())
		r.Header.Set(anp.HeaderAgent, s.facts["VENDOR"])
		r.Header.Set(anp.HeaderTimestamp, signed.Timestamp)
		r.Header.Set(anp.HeaderNonce, signed.Nonce)
		r.Header.Set(anp.HeaderSignature, signed.Signature)
	case origin == s.facts["AGENT"]:
		r.Header.Set("Authorization", "Bearer "+s.facts["TOKEN"])
	case origin == s.facts["HTTP"]:
		r.Header.Set("Authorization", "Bearer "+s.facts["BEARER"])
	case origin == s.facts["HUB"] && method == http.MethodGet:
		query := s.envelope(msg.TypeQuery, `{"method":"GET","target":%q}`, r.URL.RequestURI())
		r.Header.Set("Authorization", "Bearer "+protocol.Base64.EncodeToString([]byte(query)))
	}
	response, err := http.DefaultTransport.RoundTrip(r)
	s.lab.check(err)
	defer response.Body.Close()
	text, err := io.ReadAll(response.Body)
	if s.lab.check(err); response.StatusCode/100 != 2 {
		s.lab.check(fmt.Errorf("%s: %.500s", response.Status, text))
	}
	return text
}

// signRating makes a stranger's $RATING.
func (s *side) signRating() []byte {
	rating := newBacklog(s.lab, 1).records[0]
	s.facts["RATING"] = string(rating)
	return rating
}

// signProof makes the $PROOF that answers $CHALLENGE.
func (s *side) signProof() []byte {
	signer := protocol.GenerateSigner()
	proof := ahp.ProofBody{Principal: signer.Key(), Verifier: s.status.Key, Origin: s.facts["HTTP"], Challenge: s.facts["CHALLENGE"]}
	s.facts["PROOF"] = string(sure(ahp.SignProof(signer, proof)).Bytes())
	return nil
}

// signAsVendor makes the bodies of ANP's requests.
func (s *side) signAsVendor() []byte {
	s.outsider = protocol.GenerateSigner()
	s.facts["REGISTRATION"] = fmt.Sprintf(`{"agent_name":"Bench","vendor_name":"Bench","contact_email":"bench@souk.invalid","public_key":%q,"proof":%q}`,
		anp.KeyText(s.outsider.Key()), anp.RegistrationProof(s.outsider))
	s.facts["ENVELOPE"] = string(sure(json.Marshal(benchMandate)))
	s.facts["EVENT"] = string(sure(json.Marshal(sure(anp.NewDraft(s.outsider, anp.KindMessage, anp.Message{Body: "Hello"})))))
	return nil
}

// signAsDevice makes the envelopes of a $DEVICE.
func (s *side) signAsDevice() []byte {
	s.outsider = protocol.GenerateSigner()
	s.facts["DEVICE"], s.facts["DID"] = "device"+string(randomText(8)), string(msg.DIDOf(s.outsider.Key()))
	s.facts["REGISTER"] = s.envelope(msg.TypeRegister, `{"agent":{"did":%q,"name":%q},"capabilities":[],"endpoint":{"protocol":"http"}}`, s.facts["DID"], s.facts["DEVICE"])
	s.facts["HEARTBEAT"], s.facts["POLL"] = s.envelope(msg.TypeHeartbeat, `{}`), s.envelope(msg.TypePoll, `{"wait":0}`)
	return nil
}

func (s *side) envelope(typ, format string, args ...any) string {
	m, err := msg.Ed25519(s.outsider).Sign(msg.Body{
		ID: msg.NewID(), Type: typ, Recipient: msg.DIDOf(s.status.Key).Address(), CreatedAt: time.Now().UnixMilli(), Payload: fmt.Appendf(nil, format, args...),
	})
	s.lab.check(err)
	return string(m.Bytes())
}

// connectDevice returns the hub's first word on a WebSocket.
func (s *side) connectDevice() []byte {
	link, err := device.Dial(s.lab.ctx, s.facts["HUB"], nil, msg.DIDOf(s.outsider.Key()))
	s.lab.check(err)
	defer link.Close()
	challenge, err := link.Receive(s.lab.ctx)
	s.lab.check(err)
	return challenge
}

// serveModel returns the URL of a model that takes no time to think.
func (l *lab) serveModel() string {
	const usage = `"model":"mind","usage":{"prompt_tokens":1,"completion_tokens":1,"total_tokens":2}}`
	answers := map[string]string{
		"/v1/models":           `{"object":"list","data":[{"id":"mind","object":"model"}]}`,
		"/v1/chat/completions": `{"object":"chat.completion","choices":[{"index":0,"message":{"role":"assistant","content":"Yes"},"finish_reason":"stop"}],` + usage,
		"/v1/embeddings":       `{"object":"list","data":[{"object":"embedding","index":0,"embedding":[1]}],` + usage,
	}
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Type", "application/json")
		io.WriteString(w, answers[r.URL.Path])
	}))
	l.cleanUps = append(l.cleanUps, server.Close)
	return server.URL + "/v1"
}
