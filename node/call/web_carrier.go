package call

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"io"
	"net/http"
	"net/http/httptrace"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/souk/souk/protocol"
	"github.com/souk/souk/protocol/ahp"
)

// carry makes a hypercall (AHP 3): by POST, or by GET if the server takes no other.
func (s *site) carry(ctx context.Context, o *order, result Sink) (*Outcome, error) {
	ctx, cancel := context.WithCancel(ctx)
	body := &bodyReader{ctx: ctx, source: o.body}
	defer body.stop(cancel)

	response, err := s.send(ctx, http.MethodPost, o, body)
	if err == nil && response.StatusCode == http.StatusMethodNotAllowed && o.body == nil {
		response.Body.Close()
		response, err = s.send(ctx, http.MethodGet, o, body)
	}
	var done *Outcome
	if err == nil {
		defer response.Body.Close()
		done, err = s.receive(ctx, response, result)
	}
	if err != nil && s.status != http.StatusPaymentRequired {
		s.sites.Remove(s.origin) // it may have a new key
	}
	if err != nil {
		if local, ok := errors.AsType[*localError](body.stop(cancel)); ok {
			return nil, local
		}
	}
	return done, err
}

func (s *site) send(ctx context.Context, method string, o *order, body *bodyReader) (*http.Response, error) {
	var connected atomic.Bool
	ctx = httptrace.WithClientTrace(ctx, &httptrace.ClientTrace{GotConn: func(httptrace.GotConnInfo) { connected.Store(true) }})
	header := http.Header{"Te": {"trailers"}} // or a stream that fails is cut off, with no receipt
	var query string
	var content io.Reader
	var err error
	switch {
	case method == http.MethodGet:
		query, err = ahp.PlainQuery(o.params)
	case o.body != nil:
		header.Set(ahp.HeaderBody, "?1")
		if o.contentType != "" {
			header.Set("Content-Type", o.contentType)
		}
		content = body
		query, err = ahp.Query(o.params)
	default:
		header.Set("Content-Type", "application/json")
		if content = bytes.NewReader(o.params); len(o.params) == 0 {
			content = strings.NewReader("{}")
		}
	}
	if err != nil {
		return nil, err
	}
	request, err := http.NewRequestWithContext(ctx, method, s.origin+o.envelope.Tool, content)
	if err != nil {
		return nil, err
	}
	request.URL.RawQuery, request.Header, request.ContentLength = query, header, cmp.Or(request.ContentLength, o.bodySize)
	s.present(header)
	if o.envelope.Once && !s.purse.GoesByProof() {
		header.Set(ahp.HeaderIdempotency, strconv.Quote(o.envelope.Nonce))
		request.GetBody = nil // or net/http would send it again, trusting the server to honour the key
	}
	response, err := s.transport.RoundTrip(request)
	if err != nil && !connected.Load() {
		return nil, protocol.Unreachable.Errorf("reach %s: %v", s.origin, err)
	} else if err != nil {
		return nil, protocol.OutcomeUnknown.Errorf("%s did not answer: %v", s.origin, err)
	}
	return response, nil
}

func (s *site) receive(ctx context.Context, response *http.Response, result Sink) (*Outcome, error) {
	if s.status, s.fields = response.StatusCode, []http.Header{response.Header}; s.status/100 != 2 {
		s.body = refusalOf(response)
		problem := problemIn(response, s.body, protocol.OutcomeUnknown)
		if done, err := papersIn(response.Header); err == nil && done.Settlement != nil {
			done.Problem = problem // the tool ran and failed
			return done, nil
		}
		return nil, problem
	}
	h := Head{ContentType: protocol.Printable(response.Header.Get("Content-Type"), ahp.MaxContentType)}
	if modified, err := http.ParseTime(response.Header.Get("Last-Modified")); err == nil {
		h.Freshness.Modified = max(modified.Unix(), 0)
	}
	for buffer := make([]byte, ahp.MaxChunk); ; {
		n, broken := response.Body.Read(buffer)
		if n > 0 {
			if err := result.Send(ctx, buffer[:n], h); err != nil {
				return nil, err
			}
		}
		if broken == io.EOF {
			break
		} else if broken != nil {
			return nil, protocol.OutcomeUnknown.Errorf("the answer of %s broke off: %v", s.origin, broken)
		}
	}
	s.fields = append(s.fields, response.Trailer)
	fields := response.Header
	if fields.Get(ahp.HeaderReceipt) == "" {
		fields = response.Trailer
	}
	done, err := papersIn(fields)
	switch {
	case err != nil:
		return nil, protocol.Mismatch.Errorf("the answer of %s: %v", s.origin, err)
	case done.Receipt != nil:
		return done, nil
	case done.Problem != nil:
		return nil, protocol.OutcomeUnknown.Errorf("the answer of %s was cut short: %v", s.origin, done.Problem)
	}
	return nil, protocol.Mismatch.Errorf("%s answered with no receipt", s.origin)
}

// papersIn reads whichever of the fields that end a call are there.
func papersIn(fields http.Header) (*Outcome, error) {
	var failure error
	field := func(name string) []byte {
		text, err := protocol.Base64.DecodeString(strings.TrimRight(fields.Get(name), "="))
		if err != nil {
			failure = protocol.Malformed.Errorf("%s is not base64url", name)
		}
		if len(text) == 0 {
			return nil
		}
		return text
	}
	done := &Outcome{Receipt: field(ahp.HeaderReceipt), Settlement: field(ahp.HeaderSettlement)}
	if text := field(ahp.HeaderProblem); text != nil {
		var problem protocol.Problem
		failure = cmp.Or(protocol.Decode(text, &problem), failure)
		done.Problem = problem.FromPeer()
	}
	return done, failure
}

// kindOfStatus is what a status means from a server that names no kind that we know.
// No 5xx is here, since a proxy gives even 503 for a call that it did pass on.
var kindOfStatus = map[int]protocol.Kind{
	400: protocol.InvalidParams, 401: protocol.Unauthorized, 402: protocol.PaymentRequired, 403: protocol.Forbidden,
	404: protocol.NotFound, 405: protocol.Malformed, 409: protocol.Conflict, 413: protocol.TooLarge, 414: protocol.TooLarge,
	415: protocol.Malformed, 422: protocol.InvalidParams, 429: protocol.Limit,
}

// refusalOf reads the body of a response that is no success. Without it, the status will do.
func refusalOf(response *http.Response) []byte {
	text, _ := io.ReadAll(io.LimitReader(response.Body, 64<<10))
	return text
}

// problemIn words a response that is no success.
func problemIn(response *http.Response, text []byte, otherwise protocol.Kind) *protocol.Problem {
	if to, err := response.Location(); err == nil && response.StatusCode/100 == 3 {
		return protocol.NotFound.Errorf("the server points elsewhere, to %.200q", to.String())
	}
	var said protocol.Problem
	protocol.Decode(text, &said)
	if !said.Kind().IsKnown() {
		kind := cmp.Or(kindOfStatus[response.StatusCode], otherwise)
		told := kind.Errorf("the server answered %d: %s", response.StatusCode, cmp.Or(said.Detail, said.Title, http.StatusText(response.StatusCode)))
		told.Suggestions = said.Suggestions
		told.RetryAfter, _ = strconv.Atoi(response.Header.Get("Retry-After"))
		said = *told
	}
	return said.FromPeer()
}

// A bodyReader is a source as net/http reads it, which may go on after the response has ended.
type bodyReader struct {
	ctx    context.Context
	source source

	mu   sync.Mutex
	rest []byte
	err  error
}

func (r *bodyReader) Read(p []byte) (int, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if len(r.rest) == 0 && r.err == nil {
		r.rest, r.err = r.source.next(r.ctx)
	}
	if r.err != nil {
		return 0, r.err
	}
	n := copy(p, r.rest)
	r.rest = r.rest[n:]
	return n, nil
}

// stop returns once the source is left alone for good, with whatever ended it.
func (r *bodyReader) stop(cancel context.CancelFunc) error {
	cancel()
	r.mu.Lock()
	defer r.mu.Unlock()
	r.err = cmp.Or(r.err, context.Canceled)
	return r.err
}
