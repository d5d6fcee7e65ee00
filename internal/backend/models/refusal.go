package models

import (
	"bytes"
	"cmp"
	"fmt"
	"io"
	"net/http"
	"strconv"
	"strings"

	"github.com/go-json-experiment/json"

	"github.com/souk/souk/protocol"
	"github.com/souk/souk/protocol/tool"
)

const maxError = 64 << 10 // bytes that are read of a failure's response

// A refusal is a failure that the caller can mend or wait out. In JSON it is an
// error of the OpenAI API, and has the status and Retry-After that go with it.
type refusal struct {
	Message    string `json:"message"`
	Param      string `json:"param,omitempty"`
	Code       string `json:"code,omitempty"`
	Status     int    `json:"status"`
	RetryAfter int    `json:"retry_after,omitzero"`
}

func refuse(status int, format string, args ...any) *refusal {
	return &refusal{Status: status, Message: fmt.Sprintf(format, args...)}
}

func invalid(format string, args ...any) error { return refuse(http.StatusBadRequest, format, args...) }

func (r *refusal) Error() string { return r.Message }
func (r *refusal) Unwrap() error {
	return &tool.Error{Message: r.Message, Request: r.Status != http.StatusTooManyRequests}
}

// write makes the refusal the call's result.
func (r *refusal) write(w tool.Writer) {
	w.SetContentType("application/json")
	json.MarshalWrite(w, map[string]*refusal{"error": r}, lenient) // the call fails either way
}

// failed words a response that is no success. The server's own words reach the caller
// only when they are about its request: the rest tell of the operator's machine.
func (x *exchange) failed(resp *http.Response) error {
	text, _ := io.ReadAll(io.LimitReader(resp.Body, maxError)) // whatever arrived will do
	answered := "the model server answered " + statusOf(resp)
	switch resp.StatusCode {
	case http.StatusBadRequest, http.StatusRequestEntityTooLarge, http.StatusUnprocessableEntity:
		return x.refusalIn(text, resp.StatusCode, answered)
	case http.StatusNotImplemented: // llama.cpp, asked for embeddings that it was not started for
		return x.refusalIn(text, http.StatusBadRequest, answered)
	case http.StatusInternalServerError: // llama.cpp, sent what its model cannot take
		for _, medium := range []string{"image", "audio"} {
			if bytes.Contains(text, []byte(`"`+medium+" input is not supported")) {
				return invalid("the model takes no %s input", medium)
			}
		}
	case http.StatusTooManyRequests:
		wait, _ := strconv.Atoi(resp.Header.Get("Retry-After"))
		limited := refuse(resp.StatusCode, "the model server's own rate limit is reached; try again in %d s", max(wait, 1))
		limited.Code, limited.RetryAfter = "rate_limit_exceeded", max(wait, 1)
		return limited
	case http.StatusServiceUnavailable: // it is loading the model, or its queue is full
		return fmt.Errorf("%w: %s: %q", tool.ErrDown, answered, x.server.secrets.Excerpt(bytes.NewReader(text)))
	}
	return x.withExcerpt(answered, text)
}

// withExcerpt returns an error that tells the caller what happened, and the operator what the server said.
func (x *exchange) withExcerpt(told string, said []byte) error {
	return fmt.Errorf("%w: %q", tool.Errorf("%s", told), x.server.secrets.Excerpt(bytes.NewReader(said)))
}

// refusalIn reads an error as servers give it: an object or a text under "error", or at the top.
func (x *exchange) refusalIn(text []byte, status int, otherwise string) *refusal {
	var members map[string]any
	protocol.Decode(text, &members, lenient) // what is not JSON has no members
	if inner, ok := members["error"].(map[string]any); ok {
		members = inner
	}
	member := func(name string) string {
		value, _ := members[name].(string)
		return protocol.Printable(x.hide(value), 700)
	}
	r := &refusal{Status: status, Message: cmp.Or(member("message"), member("error"), otherwise), Param: member("param"), Code: member("code")}
	if members["type"] == "exceed_context_size_error" { // llama.cpp's, where clients look for OpenAI's
		r.Code = "context_length_exceeded"
	}
	return r
}

// hide takes the operator's secrets, and the model's path, out of the server's words.
func (x *exchange) hide(text string) string {
	return x.server.secrets.Hide(strings.ReplaceAll(text, x.id, x.name))
}
