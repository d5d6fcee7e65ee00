package serve

import (
	"io"
	"net/http"
	"net/url"
	"strings"

	"github.com/souk/souk/protocol"
)

// CheckLocal refuses a request that a web page may have had a browser send to a
// loopback server: under the page's own name (DNS rebinding), or across sites.
func CheckLocal(r *http.Request) error {
	if !protocol.IsLoopback((&url.URL{Host: r.Host}).Hostname()) {
		return protocol.Forbidden.Errorf("this server answers to a loopback address or localhost, not to %.80q", r.Host)
	}
	return CheckSite(r)
}

// CheckSite refuses a request that a browser sent for another site's page.
func CheckSite(r *http.Request) error {
	if origin := r.Header.Get("Origin"); origin != "" {
		if u, err := url.Parse(origin); err != nil || !strings.EqualFold(u.Host, r.Host) {
			return protocol.Forbidden.Errorf("this server takes no requests from the pages of %.80q", origin)
		}
	} else if site := r.Header.Get("Sec-Fetch-Site"); site == "cross-site" || site == "same-site" {
		return protocol.Forbidden.Errorf("this server takes no requests from another site's pages")
	}
	return nil
}

// Bearer returns the token in the Authorization header, or "" if there is none.
func Bearer(r *http.Request) string {
	if scheme, token, _ := strings.Cut(r.Header.Get("Authorization"), " "); strings.EqualFold(scheme, "Bearer") {
		return strings.TrimSpace(token)
	}
	return ""
}

// ReadBody returns a request's whole body, and refuses one of over limit bytes.
func ReadBody(r *http.Request, limit int64) (body []byte, err error) {
	if r.ContentLength <= limit {
		body, err = io.ReadAll(io.LimitReader(r.Body, limit+1))
	}
	if r.ContentLength > limit || int64(len(body)) > limit {
		return nil, protocol.TooLarge.Errorf("the request's body is over the limit of %d bytes", limit)
	} else if err != nil && protocol.ProblemOf(err).Kind() == protocol.Internal {
		return nil, protocol.Malformed.Errorf("read the request's body: %w", err)
	}
	return body, err
}
