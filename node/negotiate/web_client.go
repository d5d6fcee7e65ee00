package negotiate

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/mail"
	"strings"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/souk/souk/protocol"
	"github.com/souk/souk/protocol/ahp"
	"github.com/souk/souk/protocol/anp"
	"github.com/souk/souk/store"
)

const (
	maxWebAnswer = 2 * maxSessionBytes // a whole log, however the host spaces it
	// noContact is registered for a mandate that names no email address. Nothing is under .invalid.
	noContact = "nobody@souk.invalid"

	ownIDPrefix = "/negotiate/web/own/" // the hash of a host's URL: this node's id there
)

// A webClient is the way to hosts at URLs. It follows no redirect, and so goes only where it was sent.
type webClient struct {
	desk      *Desk
	transport *http.Transport
}

func newWebClient(d *Desk) *webClient {
	// When a kept connection fails, net/http sends a GET again, whose nonce may be spent.
	return &webClient{d, &http.Transport{Proxy: http.ProxyFromEnvironment, DisableKeepAlives: true, MaxResponseHeaderBytes: 64 << 10}}
}

// A webLine is one agent's line to one host.
type webLine struct {
	*webClient
	origin, prefix string
	agent          string // its id there; requests are signed once it has one
}

// lineTo takes a host's URL with or without the endpoints' own prefix.
func (c *webClient) lineTo(url string) (*webLine, error) {
	address, err := ahp.ParseAddress(strings.TrimSuffix(url, "/"))
	if err != nil {
		return nil, err
	} else if address.Query != "" {
		return nil, protocol.Malformed.Errorf("the URL of an ANP host takes no query")
	}
	base := strings.TrimSuffix(address.Path, strings.TrimSuffix(WebPrefix, "/"))
	return &webLine{webClient: c, origin: address.Origin, prefix: base + WebPrefix}, nil
}

func (c *webClient) open(ctx context.Context, o *Opening, m *mandate) (*opened, error) {
	line, err := c.lineTo(o.URL)
	if err != nil {
		return nil, err
	}
	status, err := line.register(ctx, m.public)
	if err != nil {
		return nil, fmt.Errorf("register at %s: %w", line.origin, err)
	}
	asked := webOpening{Envelope: m.envelope}
	asked.Target.Org, asked.Target.Sandbox = strings.TrimSpace(o.Org), o.Sandbox
	log, err := line.fetchLog(ctx, "sessions", asked)
	if errors.Is(err, protocol.Unauthorized) && status == SandboxOnly && !o.Sandbox {
		return nil, protocol.ProblemOf(err).WithHint("a person there must first verify this node, whose fingerprint is %s; "+
			"check the org handle, ask them, and open again", anp.Fingerprint(c.desk.self))
	} else if err != nil {
		return nil, err
	}
	chain, err := log.Start()
	if err != nil {
		return nil, fmt.Errorf("the log from %s: %w", line.origin, err)
	} else if len(log.Events) == 0 || chain.Vendor != c.desk.self || agentIn(&log.Events[0]) != line.agent {
		return nil, protocol.Mismatch.Errorf("the log from %s does not open with this node as the vendor", line.origin)
	}
	return &opened{id: chain.Session, host: chain.Buyer, answer: answer{Events: log.Events}}, nil
}

// agentIn returns the opener's id that a log's first event records, or "".
func agentIn(first *anp.Event) string {
	content, err := first.Content()
	if err != nil || content.Opening == nil {
		return ""
	}
	return content.Opening.Agent.ID
}

// register tells the host who a mandate says that this node is, and learns the node's id there.
func (l *webLine) register(ctx context.Context, m *anp.Mandate) (Clearance, error) {
	who := Registrant{AgentName: m.Agent.Name, VendorName: m.Party, ContactEmail: noContact}
	if address, err := mail.ParseAddress(m.HumanContact); err == nil {
		who.ContactEmail = address.Address
	}
	var registered struct {
		ID     string    `json:"agent_id"`
		Status Clearance `json:"status"`
	}
	err := l.fetch(ctx, "register", registering{who, anp.KeyText(l.desk.self), anp.RegistrationProof(l.desk.signer)}, &registered)
	st, key := l.desk.config.Store, ownIDPrefix+protocol.HashOf([]byte(l.origin+l.prefix)).String()
	if errors.Is(err, protocol.Limit) { // strangers can use that up, and a node that the host knows needs none of it
		if id, known, _ := st.Get(key); known {
			l.agent = string(id)
			return "", nil
		}
	}
	if err != nil {
		return "", err
	} else if anp.CheckSessionID(registered.ID) != nil { // it has the same form
		return "", protocol.Malformed.Errorf("%.100q cannot be the id of an agent", registered.ID)
	}
	l.agent = registered.ID
	return registered.Status, st.UpdateLazily(func(tx *store.Tx) error { tx.Put(key, []byte(l.agent)); return nil })
}

func (c *webClient) exchange(ctx context.Context, s *session, q *question) (*answer, error) {
	line, err := c.lineTo(s.URL)
	if err != nil {
		return nil, err
	}
	first, err := loadEvent(c.desk.config.Store, s.ID, 1)
	if err != nil {
		return nil, err
	}
	path := "sessions/" + s.ID
	line.agent = agentIn(first)
	var log *anp.Log
	if q.Append != nil {
		log, err = line.fetchLog(ctx, path+"/events", q.Append.Draft)
		if errors.Is(err, protocol.InvalidParams) {
			return &answer{Refused: protocol.ProblemOf(err)}, nil
		}
	} else {
		var now struct {
			Session anp.Session `json:"session"`
		}
		if err := line.fetch(ctx, path, nil, &now); err != nil || now.Session.ChainHead == s.Head {
			return new(answer), err
		}
		log, err = line.fetchLog(ctx, path+"/log", nil)
	}
	if err != nil {
		return nil, err
	}
	return &answer{Events: log.Events, whole: true}, nil
}

// fetchLog returns the log that a GET gives as its whole answer, or a POST as a member.
func (l *webLine) fetchLog(ctx context.Context, path string, post any) (*anp.Log, error) {
	var reply struct {
		Log jsontext.Value `json:"log"`
	}
	into := any(&reply)
	if post == nil {
		into = &reply.Log
	}
	if err := l.fetch(ctx, path, post, into); err != nil {
		return nil, err
	}
	log, err := anp.ParseLog(reply.Log)
	if err != nil {
		return nil, protocol.Malformed.Errorf("the log from %s: %v", l.origin, err)
	}
	return log, nil
}

// fetch makes a GET, or a POST of JSON, and reads the answer of a success.
func (l *webLine) fetch(ctx context.Context, path string, post, into any) (err error) {
	method, body := http.MethodGet, []byte(nil)
	if post != nil {
		method = http.MethodPost
		if body, err = json.Marshal(post); err != nil {
			return err
		}
	}
	request, err := http.NewRequestWithContext(ctx, method, l.origin+l.prefix+path, bytes.NewReader(body))
	if err != nil {
		return err
	} else if post != nil {
		request.Header.Set("Content-Type", "application/json")
	}
	if l.agent != "" {
		signed := anp.SignRequest(l.desk.signer, method, request.URL.EscapedPath(), body, time.Now())
		request.Header.Set(anp.HeaderAgent, l.agent)
		request.Header.Set(anp.HeaderTimestamp, signed.Timestamp)
		request.Header.Set(anp.HeaderNonce, signed.Nonce)
		request.Header.Set(anp.HeaderSignature, signed.Signature)
	}
	response, err := l.transport.RoundTrip(request)
	if err != nil {
		return protocol.Unreachable.Errorf("reach %s: %v", l.origin, err)
	}
	defer response.Body.Close()
	text, err := io.ReadAll(io.LimitReader(response.Body, maxWebAnswer+1))
	switch {
	case err != nil:
		return protocol.Unreachable.Errorf("read from %s: %v", l.origin, err)
	case len(text) > maxWebAnswer:
		return protocol.TooLarge.Errorf("the answer of %s is over the limit of %d MiB", l.origin, maxWebAnswer>>20)
	case response.StatusCode/100 != 2:
		return l.problemIn(response.StatusCode, text)
	}
	if err := protocol.Decode(text, into); err != nil {
		return protocol.Malformed.Errorf("the answer of %s is not ANP's: %v", l.origin, err)
	}
	return nil
}

// problemIn reads a failure. Only InvalidParams says that the same request would never do.
func (l *webLine) problemIn(status int, text []byte) error {
	var reply struct {
		Error struct {
			Message string `json:"message"`
		} `json:"error"`
	}
	if protocol.Decode(text, &reply) != nil || reply.Error.Message == "" {
		reply.Error.Message = "it gives no reason in ANP's form"
	}
	kind, hint := protocol.Unavailable, ""
	switch status {
	case http.StatusBadRequest, http.StatusConflict, http.StatusGone, http.StatusRequestEntityTooLarge, http.StatusUnprocessableEntity:
		kind = protocol.InvalidParams
	case http.StatusUnauthorized, http.StatusForbidden:
		kind, hint = protocol.Unauthorized, "a host does not say why: the org handle may be wrong, this node revoked, the session forgotten, or a clock five minutes off"
	case http.StatusNotFound:
		kind = protocol.NotFound
	case http.StatusTooManyRequests:
		kind = protocol.Limit
	}
	return kind.Errorf("%s answers %d: %s", l.origin, status, protocol.Printable(reply.Error.Message, 300)).WithHint("%s", hint)
}
