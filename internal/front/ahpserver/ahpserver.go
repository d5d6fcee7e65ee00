// Package ahpserver offers a node's own tools over plain HTTP, as the AHP draft
// describes. Each caller sees only what it may call. docs/http.md is its manual.
package ahpserver

import (
	"cmp"
	"log/slog"
	"net/http"
	"strings"

	"github.com/souk/souk/internal/front/anphost"
	"github.com/souk/souk/internal/front/hypercall"
	"github.com/souk/souk/internal/front/serve"
	"github.com/souk/souk/node"
	"github.com/souk/souk/node/call"
	"github.com/souk/souk/protocol"
	"github.com/souk/souk/protocol/ahp"
	"github.com/souk/souk/reputation"
)

// Where things are, besides the manifest and the tools themselves.
const (
	openAPIPath = "/openapi.json"
	toolsPath   = "/tools"
	searchPath  = "/@search"
	authPath    = "/auth"
	ratingsPath = "/ratings"
	feedPath    = "/.well-known/ahp/reputation"
)

// Config is what a server runs on. Node and Owns are required.
type Config struct {
	Node   *node.Node
	Name   string
	Policy reputation.AHP // of the feed
	// Owns reports whether callers reach this server at an origin, as an ahp.Address spells it.
	Owns  func(origin string) bool
	Local bool // it is on loopback with no proxy, so only web pages would call it by another name
	Log   *slog.Logger
}

type server struct {
	Config
	feed              *node.Feed
	issuer            *issuer
	requests, lookups *serve.Gate
	demands, proofs   *serve.Gate
	turn              chan struct{} // held while a stranger's lookup is worked out
	negotiations      http.Handler
}

// New returns the server's handler.
func New(config Config) http.Handler {
	config.Log = cmp.Or(config.Log, slog.New(slog.DiscardHandler))
	s := &server{
		Config: config, feed: config.Node.Feed(config.Policy), issuer: newIssuer(config.Node.Secret("http token"), config.Node.Uptime),
		requests: serve.NewGate(requestLimits), lookups: serve.NewGate(lookupLimits), turn: make(chan struct{}, 1),
		demands: serve.NewGate(demandLimits), proofs: serve.NewGate(proofLimits),
	}
	s.negotiations = s.negotiationHost()
	return s
}

// A visit is one request, and who sent it.
type visit struct {
	*server
	w        http.ResponseWriter
	r        *http.Request
	caller   protocol.Key // zero if it gave no token
	stranger bool         // anyone can make a key, so the limits hold for strangers' too
	posted   []byte
	tender   call.Tender
}

// An endpoint is a path that is not a tool's. Its methods return what to answer, as JSON.
type endpoint struct {
	get, post func(*visit) (any, error)
	maxPost   int64
}

var endpoints = map[string]endpoint{
	ahp.ManifestPath: {get: (*visit).manifest},
	openAPIPath:      {get: (*visit).openAPI},
	toolsPath:        {get: (*visit).tools},
	searchPath:       {get: (*visit).search},
	ahp.QuotePath:    {get: (*visit).quote},
	authPath:         {get: (*visit).challenge, post: (*visit).token, maxPost: ahp.MaxProof},
	ratingsPath:      {post: (*visit).takeRating, maxPost: ahp.MaxReceiptRating},
	feedPath:         {get: (*visit).feedPage},

	ahp.DirectoryPath: {get: (*visit).directory},
}

func (s *server) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	if strings.HasPrefix(r.URL.Path, anphost.Prefix) {
		s.negotiations.ServeHTTP(w, r)
		return
	}
	v := &visit{server: s, w: w, r: r}
	if err := v.serve(); err != nil {
		serve.Problem(w, v.discreet(err))
	}
}

func (v *visit) serve() error {
	if v.Local {
		if err := serve.CheckLocal(v.r); err != nil {
			return err
		}
	}
	if role, isLink := linkRoles[v.r.URL.Path]; isLink {
		return v.link(role)
	}
	if err := v.identify(); err != nil {
		return err
	}
	if v.stranger {
		leave, err := v.requests.Enter(v.address())
		if err != nil {
			return err
		}
		defer leave()
	}
	if err := v.readTender(); err != nil {
		return err
	}
	switch path := v.r.URL.Path; { // these may wait for others, and so take no turn
	case strings.HasPrefix(path, hypercall.Prefix):
		return v.callTool()
	case path == ahp.BalancePath:
		return v.balance()
	case path == ahp.ChangePath:
		return v.change()
	}
	e, found := endpoints[v.r.URL.Path]
	if strings.HasPrefix(v.r.URL.Path, ahp.SettlementsPath+"/") {
		e, found = endpoint{get: (*visit).settlement}, true
	}
	switch {
	case !found:
		return protocol.NotFound.Errorf("there is nothing at %.80q", v.r.URL.Path).
			WithHint("%s lists the tools, and %s describes the server", toolsPath, ahp.ManifestPath)
	case e.get != nil && hypercall.IsRead(v.r):
		return v.lookUp(e.get, 0)
	case e.post != nil && v.r.Method == http.MethodPost:
		return v.lookUp(e.post, e.maxPost)
	case e.post == nil:
		return hypercall.NotAllowed(v.w, v.r, "GET, HEAD")
	case e.get == nil:
		return hypercall.NotAllowed(v.w, v.r, "POST")
	}
	return hypercall.NotAllowed(v.w, v.r, "GET, HEAD, POST")
}

// lookUp answers a request that costs more than it does to send. Strangers' are worked
// out one at a time, and no client's pace holds up the next.
func (v *visit) lookUp(answer func(*visit) (any, error), maxPost int64) (err error) {
	if v.stranger {
		leave, err := v.lookups.Enter(v.address())
		if err != nil {
			return err
		}
		defer leave()
	}
	if maxPost > 0 {
		if v.posted, err = serve.ReadBody(v.r, maxPost); err != nil {
			return err
		}
	}
	value, err := v.inTurn(answer)
	if err != nil {
		return err
	}
	status := http.StatusOK
	if to, moved := value.(redirect); moved {
		v.w.Header().Set("Location", to.Location)
		status = http.StatusFound
	}
	v.answer(status, value)
	return nil
}

func (v *visit) answer(status int, value any) {
	v.w.Header().Set("Cache-Control", "no-store")
	serve.JSON(v.w, status, "application/json", value)
}

func (v *visit) inTurn(answer func(*visit) (any, error)) (any, error) {
	if v.stranger {
		select {
		case v.turn <- struct{}{}:
			defer func() { <-v.turn }()
		case <-v.r.Context().Done():
			return nil, v.r.Context().Err()
		}
	}
	return answer(v)
}

// discreet keeps the cause of the node's own failure, which may name its files, for its log.
func (v *visit) discreet(err error) error {
	if err == nil || protocol.ProblemOf(err).Kind() != protocol.Internal {
		return err
	}
	v.Log.Error("an HTTP request failed", "path", protocol.Printable(v.r.URL.Path, 200), "error", err)
	return protocol.Internal.Errorf("the server failed; its operator's log has the cause")
}
