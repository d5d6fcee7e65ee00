package mcptools

import (
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"net/http"
	"net/http/httptrace"
	"net/url"
	"strings"
	"sync/atomic"
	"time"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/souk/souk/internal/backend/upstream"
	"github.com/souk/souk/node/work"
	"github.com/souk/souk/protocol"
	"github.com/souk/souk/protocol/tool"
)

const (
	probeTimeout  = 30 * time.Second
	streamTimeout = 5 * time.Second // for the stream of notifications to start
	maxReconnects = 40              // of that stream, which proxies cut when it is idle
)

// A site is a server at a URL.
type site struct {
	url     *url.URL
	header  http.Header
	secrets upstream.Secrets
	client  *http.Client
}

func newSite(address string, headers []string) (*site, error) {
	u, err := url.Parse(address)
	if err != nil || u.Hostname() == "" || u.Scheme != "http" && u.Scheme != "https" {
		return nil, protocol.Malformed.Errorf("an MCP server's URL takes the form http://HOST/PATH or https://HOST/PATH")
	}
	header, err := upstream.ParseHeaders(headers)
	if err != nil {
		return nil, err
	}
	// Settings for other clients often spell out what the transport sets.
	maps.DeleteFunc(header, func(name string, _ []string) bool {
		return name == "Accept" || name == "Content-Type" || name == versionHeader || name == sessionHeader
	})
	return &site{url: u, header: header, secrets: upstream.SecretsOf(u, header), client: upstream.NewClient()}, nil
}

// do sends a request with the operator's headers. Its error holds tool.ErrDown if nothing was sent.
func (s *site) do(ctx context.Context, req *http.Request) (*http.Response, error) {
	var connected atomic.Bool
	req = req.WithContext(httptrace.WithClientTrace(ctx, &httptrace.ClientTrace{
		GotConn: func(httptrace.GotConnInfo) { connected.Store(true) },
	}))
	maps.Copy(req.Header, s.header)
	response, err := s.client.Do(req)
	switch {
	case err == nil:
		return response, nil
	case connected.Load() || ctx.Err() != nil:
		return nil, s.secrets.HideError(err)
	}
	return nil, unsent{s.secrets.HideError(err)}
}

// unsent is a failure that is also a tool.ErrDown.
type unsent struct{ error }

func (u unsent) Unwrap() []error { return []error{u.error, tool.ErrDown} }

// A statusError is a response that is no success.
type statusError struct {
	code    int
	excerpt string
}

func (e *statusError) Error() string {
	text := fmt.Sprintf("the server answered %d %s", e.code, http.StatusText(e.code))
	if e.code/100 == 3 {
		return text + ", and only a redirect within the same site that keeps the request is followed"
	}
	return strings.TrimSuffix(text+": "+protocol.Printable(e.excerpt, 300), ": ")
}

// connect tries Streamable HTTP and then, as the specification says to, the older HTTP+SSE.
func (s *site) connect(ctx context.Context) (*session, error) {
	c, l := s.newSession()
	c.carrier = &poster{site: s, session: c}
	err := c.open(ctx, &mcp.StreamableClientTransport{Endpoint: s.url.String(), HTTPClient: l.client(), MaxRetries: maxReconnects}, probeTimeout)
	if err == nil {
		return c, nil
	}
	failure := l.failure.Load()
	if failure == nil || ctx.Err() != nil {
		return nil, err
	}
	if status, ok := errors.AsType[*statusError](*failure); ok && (status.code == 400 || status.code == 404 || status.code == 405) {
		ctx, cancel := context.WithTimeout(ctx, probeTimeout)
		defer cancel()
		c, l = s.newSession()
		t := &tap{transport: &mcp.SSEClientTransport{Endpoint: s.url.String(), HTTPClient: l.client(), MaxEventSize: maxMessage}, alive: c.alive}
		if c.carrier = t; c.open(ctx, t, 0) == nil {
			return c, nil
		}
	}
	return nil, *failure
}

func (s *site) newSession() (*session, *link) {
	c := newSession()
	c.renewable = true
	ctx, cut := context.WithCancel(context.Background())
	context.AfterFunc(c.alive, func() { time.AfterFunc(farewell, cut) })
	c.release = func(cause error) error {
		cut()
		s.client.CloseIdleConnections()
		return cause
	}
	return c, &link{site: s, session: c, ctx: ctx}
}

// A link carries the SDK's requests for one session. It keeps them to the site, bounds
// the responses, and ends them all soon after the session.
type link struct {
	site    *site
	session *session
	ctx     context.Context
	failure atomic.Pointer[error] // of the last POST, in better words than the SDK's
}

func (l *link) client() *http.Client {
	return &http.Client{Transport: l, CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }}
}

func (l *link) RoundTrip(req *http.Request) (*http.Response, error) {
	// Under HTTP+SSE, the server says where to post.
	if req.URL.Scheme != l.site.url.Scheme || req.URL.Host != l.site.url.Host {
		return nil, errors.New("the server wants its messages sent to another site")
	}
	ctx, done := work.Within(req.Context(), l.ctx)

	// The SDK would wait for ever for a stream that a proxy holds back. The poll makes up for it.
	optional := req.Method == http.MethodGet && req.Header.Get(versionHeader) != ""
	inTime := func() bool { return true }
	if optional {
		inTime = time.AfterFunc(streamTimeout, done).Stop
	}
	response, err := l.site.do(ctx, req.Clone(ctx))
	if !inTime() {
		done()
		return &http.Response{StatusCode: http.StatusMethodNotAllowed, Body: http.NoBody}, nil
	}
	if err != nil {
		done()
		l.note(req, err)
		return nil, err
	}
	body := response.Body
	var content io.Reader = body
	switch {
	case response.StatusCode/100 != 2:
		excerpt := l.site.secrets.Excerpt(body)
		l.note(req, &statusError{response.StatusCode, excerpt})
		content = strings.NewReader(excerpt)
	case !isStream(response):
		content = io.LimitReader(body, maxMessage)
		fallthrough
	default:
		l.note(req, nil)
	}
	lasting := optional && isStream(response) || req.Header.Get(methodHeader) == "subscriptions/listen"
	response.Body = readCloser{content, func() error {
		defer done()
		if lasting {
			l.session.stale.Ring() // the server may be gone
		}
		return body.Close()
	}}
	return response, nil
}

func (l *link) note(req *http.Request, err error) {
	if req.Method != http.MethodPost {
		return
	}
	if err == nil {
		l.failure.Store(nil)
	} else {
		l.failure.Store(&err)
	}
}

type readCloser struct {
	io.Reader
	close func() error
}

func (r readCloser) Close() error { return r.close() }
