// Package hub carries envelopes between a node's hub and its devices, over HTTP,
// WebSocket and MQTT. docs/hub.md has the routes and topics.
package hub

import (
	"net/http"
	"net/netip"
	"net/url"
	"slices"
	"strings"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/souk/souk/internal/front/serve"
	"github.com/souk/souk/node/hub"
	"github.com/souk/souk/protocol"
	"github.com/souk/souk/protocol/msg"
)

const (
	// maxRead is how much of an oversized envelope is taken, so that it can be refused and the link kept.
	maxRead = 4 * msg.MaxSize
	maxPoll = 8 << 10 // held for as long as the poll waits
)

var (
	requestLimits = serve.Limits{
		Name: "requests", Whose: "devices",
		Each: serve.Bound{PerSecond: 500, Burst: 1000, AtOnce: 64}, All: serve.Bound{PerSecond: 2000, Burst: 4000, AtOnce: 256},
	}
	// A link is a WebSocket, or a poll that waits.
	linkLimits = serve.Limits{
		Name: "links", Whose: "devices",
		Each: serve.Bound{PerSecond: 500, Burst: 1000, AtOnce: 1024}, All: serve.Bound{PerSecond: 2000, Burst: 4000, AtOnce: 2048},
	}
	// A greeting is a WebSocket on which the hub has taken no envelope yet.
	greetingLimits = serve.Limits{
		Name: "greetings", Whose: "devices",
		Each: serve.Bound{PerSecond: 500, Burst: 1000, AtOnce: 128}, All: serve.Bound{PerSecond: 2000, Burst: 4000, AtOnce: 512},
	}
	// Anybody can make a key and answer the challenge, so half the links are kept for approved devices.
	unapprovedLimits = serve.Limits{
		Name: "unapproved_links", Whose: "devices",
		Each: serve.Bound{PerSecond: 500, Burst: 1000, AtOnce: hub.MaxWaiting}, All: serve.Bound{PerSecond: 2000, Burst: 4000, AtOnce: 1024},
	}
)

type server struct {
	hub                                    *hub.Hub
	routes                                 *http.ServeMux
	requests, links, greetings, unapproved *serve.Gate
}

// Handler returns a hub's routes.
func Handler(h *hub.Hub) http.Handler {
	s := &server{
		hub: h, routes: http.NewServeMux(),
		requests: serve.NewGate(requestLimits), links: serve.NewGate(linkLimits), greetings: serve.NewGate(greetingLimits),
		unapproved: serve.NewGate(unapprovedLimits),
	}
	s.handle("POST /register", s.requests, s.receive)
	s.handle("POST /messages", s.requests, s.receive)
	s.handle("POST /poll", s.links, s.poll)
	s.handle("GET /ws", nil, s.socket)
	s.handle("GET /time", s.requests, func(w http.ResponseWriter, r *http.Request) error {
		signed, err := h.Time(r.URL.Query().Get("nonce"))
		if err == nil {
			respond(w, signed, nil)
		}
		return err
	})
	s.ask("GET /discover", func(r *http.Request, a hub.Asker) (any, error) { return h.Discover(a, r.URL.Query()) })
	s.ask("GET /agents", func(r *http.Request, a hub.Asker) (any, error) { return h.Agents(a, r.URL.Query()) })
	s.ask("GET /agents/{did}", func(r *http.Request, a hub.Asker) (any, error) {
		return h.Agent(a, msg.DID(r.PathValue("did")))
	})
	s.handle("/", s.requests, func(_ http.ResponseWriter, r *http.Request) error {
		return protocol.NotFound.Errorf("a hub has no route %.10s %.80q", r.Method, r.URL.Path).
			WithHint("POST /register, /messages or /poll; GET /discover, /agents, /agents/DID, /time or /ws")
	})
	return s.routes
}

// handle adds a route, which returns an error only if it has not answered. With no gate it counts itself.
func (s *server) handle(pattern string, gate *serve.Gate, route func(http.ResponseWriter, *http.Request) error) {
	s.routes.HandleFunc(pattern, func(w http.ResponseWriter, r *http.Request) {
		if gate != nil {
			leave, err := gate.Enter(party(r))
			if err != nil {
				serve.Problem(w, err)
				return
			}
			defer leave()
		}
		err := checkSite(r)
		if err == nil {
			w.Header().Set("Cache-Control", "no-store")
			err = route(w, r)
		}
		if err != nil {
			serve.Problem(w, err)
		}
	})
}

// ask adds a route whose answer depends on who asks.
func (s *server) ask(pattern string, answer func(*http.Request, hub.Asker) (any, error)) {
	s.handle(pattern, s.requests, func(w http.ResponseWriter, r *http.Request) error {
		asker, err := s.hub.Asker(r.Header.Get("Authorization"), r.Method, r.URL.RequestURI())
		if err != nil {
			return err
		}
		asker.Endpoint = hub.Endpoint{Protocol: "http", Address: "http://" + r.Host + "/messages"}
		if r.TLS != nil {
			asker.Endpoint.Address = "https://" + r.Host + "/messages"
		}
		found, err := answer(r, asker)
		if err == nil {
			serve.JSON(w, http.StatusOK, "application/json", found)
		}
		return err
	})
}

func (s *server) receive(w http.ResponseWriter, r *http.Request) error {
	raw, err := readEnvelope(r.Body, msg.MaxSize)
	if err != nil {
		respond(w, s.hub.Refuse(msg.IDOf(raw), err), err)
		return nil
	}
	answer, err := s.hub.Receive(r.Context(), raw, nil)
	respond(w, answer, err)
	return nil
}

func (s *server) poll(w http.ResponseWriter, r *http.Request) error {
	raw, err := readEnvelope(r.Body, maxPoll)
	if err != nil {
		respond(w, s.hub.Refuse(msg.IDOf(raw), err), err)
		return nil
	}
	waiting, err := s.hub.Poll(r.Context(), raw)
	if err != nil {
		respond(w, waiting[0], err)
		return nil
	}
	list := make([]jsontext.Value, len(waiting))
	for i, envelope := range waiting {
		list[i] = envelope
	}
	serve.JSON(w, http.StatusOK, "application/json", list)
	return nil
}

// respond answers with an envelope, if there is one, under the status of the refusal, if there is one.
func respond(w http.ResponseWriter, envelope []byte, refusal error) {
	status := http.StatusOK
	switch {
	case refusal != nil && envelope == nil:
		serve.Problem(w, refusal)
		return
	case envelope == nil:
		w.WriteHeader(http.StatusNoContent)
		return
	case refusal != nil:
		status = serve.Refusal(w.Header(), protocol.ProblemOf(refusal))
	}
	serve.JSON(w, status, "application/json", jsontext.Value(envelope))
}

func party(r *http.Request) netip.Addr {
	from, _ := netip.ParseAddrPort(r.RemoteAddr)
	return serve.Party(from.Addr())
}

// checkSite keeps web pages from using a hub through a browser on its LAN.
func checkSite(r *http.Request) error {
	// Without TLS, a page could point a name of its own at the hub.
	host := strings.TrimSuffix(strings.ToLower((&url.URL{Host: r.Host}).Hostname()), ".")
	_, err := netip.ParseAddr(host)
	private := slices.ContainsFunc([]string{".local", ".lan", ".home.arpa", ".internal"}, func(end string) bool { return strings.HasSuffix(host, end) })
	if r.TLS == nil && err != nil && !private && strings.Contains(host, ".") {
		return protocol.Forbidden.Errorf("in the clear, a hub answers to an IP address or a local name, not to %.80q", r.Host).
			WithHint("a local name has no dot, or ends in .local, .lan, .home.arpa or .internal")
	}
	if r.Header.Get("Origin") == "file://" { // no site's, and what some devices' WebSocket libraries send
		return nil
	}
	return serve.CheckSite(r)
}
