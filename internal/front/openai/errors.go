package openai

import (
	"errors"
	"net/http"
	"strconv"
	"strings"
	"time"

	"github.com/souk/souk/internal/front/serve"
	"github.com/souk/souk/protocol"
)

// longestRetry is the most seconds that a client is left to wait by itself. After a
// longer limit, its user had better see the error.
const longestRetry = 60

// noQuota is the type and the code of the error that the API gives when the money has run out.
const noQuota = "insufficient_quota"

// A failure is a problem with what the OpenAI API adds to one.
type failure struct {
	*protocol.Problem
	code, param string
	resend      bool // the same request again cannot run twice, and may do better
}

// Refuse answers with err, in the OpenAI API's form.
func Refuse(w http.ResponseWriter, err error) {
	f := asFailure(err)
	// Untold, the openai clients resend after a 408, 409, 429 or any 5xx.
	w.Header().Set("X-Should-Retry", strconv.FormatBool(f.resend && f.RetryAfter <= longestRetry))
	serve.JSON(w, serve.Refusal(w.Header(), f.Problem), "application/json", f.body())
}

func asFailure(err error) *failure {
	if f, ok := errors.AsType[*failure](err); ok {
		return f
	}
	return &failure{Problem: protocol.ProblemOf(err)}
}

func errNoModel(err error) error {
	problem := protocol.ProblemOf(err)
	if len(problem.Suggestions) > 0 {
		problem.WithHint("did you mean %s?", strings.Join(problem.Suggestions, " or "))
	} else if problem.Hint == "" {
		problem.Hint = listHint
	}
	return &failure{Problem: problem, code: "model_not_found", param: "model"}
}

// failureOf words a call's error. If the call was signed for, its answer may say
// that the request was at fault.
func failureOf(err error, signed bool, answer []byte, onceOnly bool) *failure {
	f := &failure{Problem: protocol.ProblemOf(err)}
	switch kind := f.Kind(); {
	case signed && (kind == protocol.ToolFailed || kind == protocol.InvalidParams):
		f.adopt(answer)
		f.resend = f.Status == http.StatusTooManyRequests && !onceOnly // its id would get this outcome again
	case signed:
	case kind == protocol.OverBudget, kind == protocol.PaymentRequired:
		f.Status, f.code = http.StatusTooManyRequests, noQuota
	case kind == protocol.Limit, kind == protocol.Unavailable, kind == protocol.Unreachable:
		f.resend = true // nothing has run
	case kind == protocol.OutcomeUnknown:
		f.resend = onceOnly
	case kind == protocol.Mismatch, kind == protocol.BadSignature, kind == protocol.WrongType, kind == protocol.Malformed:
		f.Status = http.StatusBadGateway // the provider's papers are at fault, not the request
	}
	return f
}

// adopt takes on the refusal in a model's result. It is another node's word, so it
// gives only bounded text, and only a status that says what a model may say.
func (f *failure) adopt(answer []byte) {
	var said struct {
		Error struct {
			Message    string `json:"message"`
			Param      string `json:"param"`
			Code       string `json:"code"`
			Status     int    `json:"status"`
			RetryAfter int    `json:"retry_after"`
		} `json:"error"`
	}
	if protocol.Decode(answer, &said) != nil {
		return
	}
	e := said.Error
	message := protocol.Printable(e.Message, 1000)
	switch e.Status {
	case http.StatusBadRequest, http.StatusRequestEntityTooLarge, http.StatusUnprocessableEntity:
		f.Problem = protocol.InvalidParams.Errorf("%s", message)
	case http.StatusTooManyRequests:
		f.Problem = protocol.Limit.Errorf("%s", message)
		f.RetryAfter = min(max(e.RetryAfter, 1), int(24*time.Hour/time.Second))
	default:
		return
	}
	f.Status, f.code, f.param = e.Status, protocol.Printable(e.Code, 64), protocol.Printable(e.Param, 128)
}

// body returns the error as the API spells it. Without a code of the API's, it has the problem's kind.
func (f *failure) body() any {
	var e struct {
		Message string  `json:"message"`
		Type    string  `json:"type"`
		Param   *string `json:"param"`
		Code    string  `json:"code"`
		CallID  string  `json:"call_id,omitempty"`
	}
	e.CallID = f.CallID
	e.Message, e.Type, e.Code = f.Error(), "invalid_request_error", strings.ReplaceAll(string(f.Kind()), "-", "_")
	if f.Hint != "" {
		e.Message += "; " + f.Hint
	}
	if f.param != "" {
		e.Param = &f.param
	}
	switch {
	case f.code == noQuota:
		e.Type = noQuota
	case f.Status == http.StatusUnauthorized:
		e.Code = "invalid_api_key"
	case f.Status == http.StatusTooManyRequests:
		e.Type, e.Code = "rate_limit_error", "rate_limit_exceeded"
	case f.Status >= http.StatusInternalServerError:
		e.Type = "server_error"
	}
	if f.code != "" {
		e.Code = f.code
	}
	return map[string]any{"error": e}
}
