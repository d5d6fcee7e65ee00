package hypercall

import (
	"net/http"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/go-json-experiment/json"

	"github.com/souk/souk/internal/front/serve"
	"github.com/souk/souk/node"
	"github.com/souk/souk/protocol"
	"github.com/souk/souk/protocol/ahp"
	"github.com/souk/souk/protocol/tool"
)

// A result is held back, so that its papers can go in headers, until it is larger
// than maxHeld or its first byte has waited for maxHold. From then on it streams.
const (
	maxHeld = 1 << 20
	maxHold = 100 * time.Millisecond
)

const maxTrailerHint = 300 // characters, since clients take only short trailers

// Header fields as net/http keeps them, which spares it respelling them for each call.
var (
	receiptField    = http.CanonicalHeaderKey(ahp.HeaderReceipt)
	settlementField = http.CanonicalHeaderKey(ahp.HeaderSettlement)
	problemField    = http.CanonicalHeaderKey(ahp.HeaderProblem)
	trailerFields   = strings.Join([]string{ahp.HeaderReceipt, ahp.HeaderSettlement, "ETag", ahp.HeaderProblem}, ", ")
)

// A response is a call's Output.
type response struct {
	w      http.ResponseWriter
	r      *http.Request
	shared bool   // a shared cache may keep it
	seller Seller // may be nil
	priced atomic.Bool

	mu          sync.Mutex
	contentType string
	freshness   tool.Freshness
	held        []byte
	size        int64
	timer       *time.Timer
	streaming   bool
	finished    bool
}

func (o *response) SetContentType(contentType string) {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.contentType = contentType
}

func (o *response) SetFreshness(freshness tool.Freshness) {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.freshness = freshness
}

func (o *response) Write(piece []byte) (int, error) {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.size += int64(len(piece))
	switch {
	case o.finished:
		return 0, http.ErrHandlerTimeout
	case o.r.Method == http.MethodHead:
	case o.streaming || o.size > maxHeld || isLive(o.contentType):
		return len(piece), o.stream(piece)
	default:
		o.held = append(o.held, piece...)
		// A client that asks whether its copy is good, or that can take no trailer, would rather wait.
		// A paid result never gets 304, and what is held of it is charged as sent.
		if o.timer == nil && (o.priced.Load() || !isConditional(o.r)) && o.r.ProtoAtLeast(1, 1) {
			o.timer = time.AfterFunc(maxHold, o.release)
		}
	}
	return len(piece), nil
}

// isLive reports whether a content type is one of events, which are never held back.
func isLive(contentType string) bool {
	return isType(contentType, "text/event-stream") || isType(contentType, "application/x-ndjson")
}

func (o *response) release() {
	o.mu.Lock()
	defer o.mu.Unlock()
	if !o.finished && !o.streaming {
		o.stream(nil) // if the client has gone, its request's context ends the call
	}
}

// stream sends a piece at once, after the headers and whatever was held.
func (o *response) stream(piece []byte) error {
	if !o.streaming {
		o.streaming = true
		h := o.describe()
		h["Trailer"] = []string{trailerFields}
		if o.priced.Load() && o.seller != nil {
			h.Add("Trailer", ahp.HeaderChange)
		} else if !o.priced.Load() && takesTrailers(o.r) {
			h.Set("Cache-Control", "no-store") // even a failure will end as if it were whole
		}
		o.w.Write(o.held) // Flush fails if this did
		o.held = nil
	}
	if _, err := o.w.Write(piece); err != nil {
		return err
	}
	return http.NewResponseController(o.w).Flush()
}

// describe sets the headers of a result.
func (o *response) describe() http.Header {
	h := o.w.Header()
	if o.contentType == "" {
		o.contentType = "application/octet-stream"
	}
	h["Content-Type"] = []string{o.contentType}
	// The result is someone else's text: a browser may show it, but never run it or give it this origin.
	h["Content-Security-Policy"] = []string{"sandbox; default-src 'none'"}
	h["X-Content-Type-Options"] = []string{"nosniff"}
	if setCaching(h, o.r, o.freshness, o.shared); o.priced.Load() {
		h.Set("Cache-Control", "private, no-store") // a cache would give away what was paid for, and the change
	}
	return h
}

// finish ends the response with how the call ended.
func (o *response) finish(result *node.Result, failure error) {
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.finished = true; o.timer != nil {
		o.timer.Stop()
	}
	h := o.w.Header()
	if result != nil && result.Receipt.Charge() > 0 {
		if o.priced.Store(true); failure != nil && takesTrailers(o.r) {
			o.stream(nil) // what the tool wrote has been paid for
		}
	}
	if o.seller != nil {
		o.seller.AddChange(h)
	}
	if result != nil {
		h[receiptField] = encoded(result.Receipt.Bytes())
		if result.Settlement != nil {
			h[settlementField] = encoded(result.Settlement.Bytes())
		}
	}
	switch {
	case failure == nil:
		h["Etag"] = []string{`"` + result.Receipt.ResponseHash.String() + `"`}
		if !o.streaming {
			o.sendWhole()
		}
	case !o.streaming:
		if result == nil && o.r.ProtoMajor == 1 && (o.r.ContentLength < 0 || o.r.ContentLength > maxWholeBody) {
			h.Set("Connection", "close") // the rest of the body is still on its way
		}
		if o.seller != nil {
			o.seller.Refuse(failure)
		} else {
			serve.Problem(o.w, failure)
		}
	case takesTrailers(o.r):
		whole := protocol.ProblemOf(failure)
		short := whole.FromPeer() // which is valid UTF-8
		if whole.Hint != "" {
			short.Hint = protocol.Printable(whole.Hint, maxTrailerHint)
		}
		short.CallID = whole.CallID
		problem, _ := json.Marshal(short)
		h[problemField] = encoded(problem)
	default:
		panic(http.ErrAbortHandler) // the only way left to tell this client that it has not got it all
	}
}

func (o *response) sendWhole() {
	h := o.describe()
	if !o.priced.Load() && isUnchanged(o.r, h.Get("Etag"), o.freshness) {
		o.w.WriteHeader(http.StatusNotModified)
		return
	}
	h["Content-Length"] = []string{strconv.FormatInt(o.size, 10)}
	o.w.Write(o.held)
}

func encoded(object []byte) []string { return []string{protocol.Base64.EncodeToString(object)} }

// takesTrailers reports whether a client has said that it reads trailers (RFC 9110 10.1.4).
func takesTrailers(r *http.Request) bool {
	for member := range members(r, "Te") {
		if strings.EqualFold(member, "trailers") {
			return r.ProtoAtLeast(1, 1)
		}
	}
	return false
}
