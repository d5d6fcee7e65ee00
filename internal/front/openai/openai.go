// Package openai gives an agent the network's models through the OpenAI API. It
// only translates: each request is one call. docs/models.md is its manual.
package openai

import (
	"bytes"
	"errors"
	"net/http"
	"strings"
	"sync/atomic"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/souk/souk/internal/chatlimit"
	"github.com/souk/souk/internal/front/serve"
	"github.com/souk/souk/node"
	"github.com/souk/souk/protocol"
	"github.com/souk/souk/protocol/ahp"
	"github.com/souk/souk/protocol/tool"
)

// headerReceipt holds the id of a call's receipt. It is a trailer of a stream.
const headerReceipt = "Souk-Receipt"

// Serve answers a request under /v1.
func Serve(w http.ResponseWriter, r *http.Request, agent *node.Agent) {
	var err error
	switch path := strings.TrimSuffix(r.URL.Path, "/"); {
	case path == "/v1/chat/completions", path == "/v1/embeddings":
		if err = allow(w, r, http.MethodPost); err == nil {
			err = callModel(w, r, agent, path == "/v1/embeddings")
		}
	case path == "/v1/models", strings.HasPrefix(path, "/v1/models/"):
		if err = allow(w, r, http.MethodGet); err == nil {
			err = describe(w, r, agent, strings.TrimPrefix(path[len("/v1/models"):], "/"))
		}
	default:
		err = protocol.NotFound.Errorf("there is nothing at %.80q", r.URL.Path).
			WithHint("this server has /v1/models, /v1/chat/completions and /v1/embeddings")
	}
	if err != nil {
		Refuse(w, err)
	}
}

func allow(w http.ResponseWriter, r *http.Request, method string) error {
	if r.Method == method {
		return nil
	}
	w.Header().Set("Allow", method)
	problem := protocol.Malformed.Errorf("%.80q takes %s", r.URL.Path, method)
	problem.Status = http.StatusMethodNotAllowed
	return problem
}

// A request is what the front needs of one. The provider gets the client's own bytes.
type request struct {
	Model    string  `json:"model"`
	Stream   bool    `json:"stream"`
	Messages present `json:"messages"`
	Input    present `json:"input"`
	Prompt   present `json:"prompt"`
	chatlimit.Limit
}

// present says that a member is there and not null, without a copy of it.
type present bool

func (p *present) UnmarshalJSONFrom(dec *jsontext.Decoder) error {
	*p = dec.PeekKind() != 'n'
	return dec.SkipValue()
}

func parseRequest(body []byte, embeds bool) (q request, err error) {
	switch err = protocol.Decode(bytes.TrimPrefix(body, []byte("\uFEFF")), &q); {
	case err != nil:
		return q, err
	case q.Model == "":
		return q, protocol.Malformed.Errorf("the request names no model").WithHint("%s", listHint)
	case embeds && bool(!q.Input || q.Messages || q.Prompt):
		return q, protocol.Malformed.Errorf("a request for embeddings takes an input, and no messages or prompt")
	case !embeds && bool(!q.Messages || q.Input || q.Prompt):
		return q, protocol.Malformed.Errorf("a request for a chat completion takes messages, and no input or prompt")
	}
	q.Stream = q.Stream && !embeds
	return q, nil
}

// callModel makes the call that a request asks for. With an error, it has not answered.
func callModel(w http.ResponseWriter, r *http.Request, agent *node.Agent, embeds bool) error {
	body, err := serve.ReadBody(r, tool.MaxBuffered)
	if err != nil {
		return err
	}
	q, err := parseRequest(body, embeds)
	if err != nil {
		return err
	}
	if err := checkID(q.Model); err != nil {
		return err
	}
	call := node.Request{Tool: q.Model, Data: body, ContentType: "application/json", ID: r.Header.Get(ahp.HeaderIdempotency)}
	call.MaxTokens = q.Most()
	var byTokens atomic.Bool
	call.Check = func(about ahp.Capability) error {
		byTokens.Store(about.Unit() == tool.Tokens)
		return checkModel(about)
	}
	events := &stream{w: w}
	if q.Stream {
		call.Output = events
	}
	result, err := agent.Call(r.Context(), call)
	answer, begun, cut := events.stop()

	if result != nil {
		if !q.Stream {
			answer = result.Data
		}
		if !begun {
			w.Header().Set(headerReceipt, string(result.Receipt.ID))
		}
	}
	switch {
	case result == nil && errors.Is(err, protocol.NotFound):
		err = errNoModel(err)
	case err != nil:
		f := failureOf(err, result != nil, answer, call.ID != "")
		if err = f; errors.Is(f, protocol.OverBudget) && byTokens.Load() && !embeds && call.MaxTokens == 0 {
			f.Hint = strings.TrimSuffix("set max_tokens, which lowers what the call may cost; "+f.Hint, "; ")
		}
	case q.Stream && (!begun || cut):
		err = errNotOpenAI()
	case !q.Stream:
		err = checkObject(answer)
	}
	if begun {
		events.finish(result, err)
		return nil
	} else if err == nil {
		setContentType(w.Header(), "application/json")
		w.Write(answer)
	}
	return err
}

// checkObject refuses a provider's answer that no client could read, or that is an
// error though its receipt says otherwise.
func checkObject(answer []byte) error {
	var members *struct {
		Error present `json:"error"`
	}
	if protocol.Decode(answer, &members) != nil || members == nil || bool(members.Error) {
		return errNotOpenAI()
	}
	return nil
}

func errNotOpenAI() error {
	return protocol.ToolFailed.Errorf("the provider's answer is not of the OpenAI API")
}

// setContentType is given only this package's own types, so that a provider has no
// say in how its bytes are shown.
func setContentType(h http.Header, mediaType string) {
	h.Set("Content-Type", mediaType)
	h.Set("X-Content-Type-Options", "nosniff")
	h.Set("Cache-Control", "no-store")
}
