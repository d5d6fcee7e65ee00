package httptool

import (
	"encoding/base64"
	"io"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"time"
)

const (
	maxExcerpt  = 1 << 10     // bytes of a failure's response that the operator gets
	excerptWait = time.Second // for them to arrive
	minSecret   = 4           // shorter texts are too common to hide
)

// secrets are the parts of the operator's URL and headers, longest first. Any
// may be a key, and an error page often repeats its request.
type secrets []string

func secretsOf(t *target, header http.Header) secrets {
	var texts []string
	if user := t.origin.User; user != nil {
		password, _ := user.Password()
		texts = append(texts, user.Username(), password, base64.StdEncoding.EncodeToString([]byte(user.Username()+":"+password)))
	}
	for _, template := range slices.Concat(t.segments, t.query) {
		for _, literal := range template.Literals {
			if _, value, named := strings.Cut(literal, "="); named {
				texts = append(texts, value)
			}
			texts = append(texts, literal)
		}
	}
	for _, values := range header {
		for _, value := range values {
			texts = append(texts, value)
			texts = append(texts, strings.FieldsFunc(value, func(r rune) bool { return strings.ContainsRune(` =;,"`, r) })...)
		}
	}
	var s secrets
	for _, text := range texts {
		asPath, _ := url.PathUnescape(text)
		asQuery, _ := url.QueryUnescape(text)
		s = append(s, text, asPath, asQuery, escape(asPath), url.PathEscape(asPath))
	}
	s = slices.DeleteFunc(s, func(text string) bool { return len(text) < minSecret })
	slices.SortFunc(s, func(a, b string) int { return len(b) - len(a) })
	return s
}

// hide puts a star in place of each byte of a secret.
func (s secrets) hide(text string) string {
	for _, secret := range s {
		text = strings.ReplaceAll(text, secret, strings.Repeat("*", len(secret)))
	}
	return text
}

// excerpt returns the start of a response, without secrets.
func (s secrets) excerpt(body io.Reader) string {
	limit := maxExcerpt
	if len(s) > 0 {
		limit += len(s[0]) // so that a secret across the cut is seen whole
	}
	start, _ := io.ReadAll(io.LimitReader(body, int64(limit))) // whatever arrived will do
	return strings.TrimSpace(s.hide(string(start))[:min(len(start), maxExcerpt)])
}
