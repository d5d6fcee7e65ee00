// Package anphost serves the five HTTP endpoints of the Agent Negotiation Protocol, with the
// node as the buyer. docs/anp.md is its manual.
package anphost

import (
	"log/slog"
	"net/http"
	"path"
	"strings"

	"github.com/souk/souk/internal/front/serve"
	"github.com/souk/souk/node/negotiate"
	"github.com/souk/souk/protocol"
	"github.com/souk/souk/protocol/anp"
)

// Prefix starts the path of every endpoint.
const Prefix = negotiate.WebPrefix

// Limits on bodies, in bytes.
const (
	maxRegistration = 16 << 10
	maxBody         = anp.MaxPayload + 1<<10
)

// Config is what a host runs on. All of it is required.
type Config struct {
	Desk func() *negotiate.Desk // asked each time, since a node that moves has a new one
	// Admit counts a request against the server's limits, until leave is called.
	Admit func(r *http.Request, registering bool) (leave func(), _ error)
	Log   *slog.Logger
}

type host struct{ Config }

// A reply is an answer's members, but for "protocol".
type reply = map[string]any

// New returns the handler of the paths under Prefix.
func New(config Config) http.Handler {
	h, mux := &host{config}, http.NewServeMux()
	mux.Handle("POST "+Prefix+"register", h.endpoint(true, register))
	mux.Handle("POST "+Prefix+"sessions", h.signed(open))
	mux.Handle("POST "+Prefix+"sessions/{id}/events", h.signed(add))
	mux.Handle("GET "+Prefix+"sessions/{id}", h.signed(status))
	mux.Handle("GET "+Prefix+"sessions/{id}/log", h.signed(wholeLog))
	unknown := h.endpoint(false, func(_ *negotiate.Desk, r *http.Request, _ []byte) (any, error) {
		return nil, protocol.NotFound.Errorf("ANP has no endpoint %.20s %.80q", r.Method, r.URL.Path)
	})
	mux.Handle("/", unknown)
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if path.Clean(r.URL.Path) != r.URL.Path { // the mux would redirect, and a signature holds for one path
			unknown.ServeHTTP(w, r)
			return
		}
		mux.ServeHTTP(w, r)
	})
}

// endpoint does what comes before and after every answer.
func (h *host) endpoint(registering bool, answer func(*negotiate.Desk, *http.Request, []byte) (any, error)) http.Handler {
	limit := int64(maxBody)
	if registering {
		limit = maxRegistration
	}
	respond := func(w http.ResponseWriter, r *http.Request) error {
		desk := h.Desk()
		if err := desk.CheckHosting(); err != nil {
			return err
		}
		allowPages(w.Header())
		leave, err := h.Admit(r, registering)
		if err != nil {
			return err
		}
		defer leave()
		if r.Method == http.MethodOptions {
			w.WriteHeader(http.StatusNoContent)
			return nil
		}
		body, err := serve.ReadBody(r, limit)
		if err != nil {
			return err
		}
		value, err := answer(desk, r, body)
		if err == nil {
			send(w, http.StatusOK, value)
		}
		return err
	}
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if err := respond(w, r); err != nil {
			h.refuse(w, r, err)
		}
	})
}

// allowPages lets any page be a client. A browser adds nothing to a request that would count
// here, so a page can do no more than any stranger.
func allowPages(h http.Header) {
	h.Set("Access-Control-Allow-Origin", "*")
	h.Set("Access-Control-Allow-Methods", "GET, POST")
	h.Set("Access-Control-Allow-Headers", strings.Join([]string{"content-type", anp.HeaderAgent, anp.HeaderTimestamp, anp.HeaderNonce, anp.HeaderSignature}, ", "))
	h.Set("Access-Control-Expose-Headers", "retry-after")
}

func (h *host) signed(answer func(*negotiate.Visitor, *http.Request, []byte) (any, error)) http.Handler {
	return h.endpoint(false, func(desk *negotiate.Desk, r *http.Request, body []byte) (any, error) {
		visitor, err := desk.Authenticate(r.Header.Get(anp.HeaderAgent), anp.Request{
			Method: r.Method, Path: r.URL.EscapedPath(), Body: body,
			Timestamp: r.Header.Get(anp.HeaderTimestamp), Nonce: r.Header.Get(anp.HeaderNonce), Signature: r.Header.Get(anp.HeaderSignature),
		})
		if err != nil {
			return nil, err
		}
		return answer(visitor, r, body)
	})
}

func register(desk *negotiate.Desk, _ *http.Request, body []byte) (any, error) {
	r, err := desk.Register(body)
	if err != nil {
		return nil, err
	}
	return reply{"agent_id": r.ID, "fingerprint": r.Fingerprint, "status": r.Status}, nil
}

func open(v *negotiate.Visitor, r *http.Request, body []byte) (any, error) {
	log, err := v.Open(r.Context(), body)
	if err != nil {
		return nil, err
	}
	return reply{"session_id": log.Session.ID, "buyer_envelope": log.Events[1].Payload, "log": log}, nil
}

func add(v *negotiate.Visitor, r *http.Request, body []byte) (any, error) {
	log, err := v.Append(r.Context(), r.PathValue("id"), body)
	return reply{"log": log}, err
}

func status(v *negotiate.Visitor, r *http.Request, _ []byte) (any, error) {
	events, head, err := v.Status(r.PathValue("id"))
	return reply{"session": reply{"id": r.PathValue("id"), "event_count": events, "chain_head": head}}, err
}

func wholeLog(v *negotiate.Visitor, r *http.Request, _ []byte) (any, error) {
	return v.Log(r.PathValue("id"))
}

func send(w http.ResponseWriter, status int, value any) {
	if members, ok := value.(reply); ok {
		members["protocol"] = anp.Protocol
	}
	w.Header().Set("Cache-Control", "no-store")
	serve.JSON(w, status, "application/json", value)
}

// refuse answers with err in ANP's form.
func (h *host) refuse(w http.ResponseWriter, r *http.Request, err error) {
	problem := protocol.ProblemOf(err)
	status, code, message := http.StatusBadRequest, "bad_request", problem.Error()
	switch problem.Kind() {
	case protocol.Unauthorized:
		status, code, message = http.StatusUnauthorized, "refused", "this host refuses the request"
	case protocol.NotFound:
		status, code = http.StatusNotFound, "not_found"
	case protocol.Limit:
		status, code = serve.Refusal(w.Header(), problem), "rate_limited"
	case protocol.Unavailable, protocol.OutcomeUnknown, protocol.Timeout, protocol.Cancelled:
		if status = problem.Status; status != http.StatusRequestTimeout { // a slow body is the sender's fault
			status, code = http.StatusServiceUnavailable, "unavailable"
		}
	case protocol.Internal: // its cause may name the node's files
		h.Log.Error("an ANP request failed", "path", protocol.Printable(r.URL.Path, 200), "error", err)
		status, code, message = http.StatusInternalServerError, "internal", "the host failed; its operator's log has the cause"
	}
	send(w, status, reply{"error": reply{"code": code, "message": message}})
}
