package web

import (
	"net/http"
	"slices"
	"sync"
	"time"

	"github.com/souk/souk/internal/api"
	"github.com/souk/souk/internal/front/serve"
	"github.com/souk/souk/protocol"
)

// Limits on operations.
const (
	maxRequest = 4 << 20
	maxOutput  = 1 << 20
	maxRunning = 32
)

const secretHeader = "Souk-Secret"

// allowed is what the page may ask. None of it shows a secret, shares a tool, changes a
// budget or opens the wallet.
var allowed = []api.Operation{
	api.Status, api.Network, api.Members,
	api.Find, api.Quote, api.Call,
	api.LedgerPage, api.Spending, api.Receipt,
	api.Standing, api.Trusted,
	api.Negotiations, api.WatchNegotiation,
	api.Approvals, api.Approve, api.Deny,
}

type reply struct {
	Response  any               `json:"response,omitzero"`
	Output    string            `json:"output,omitzero"`
	Truncated bool              `json:"truncated,omitzero"` // there was more output
	Problem   *protocol.Problem `json:"problem,omitzero"`
}

// operate answers with what an operation gave, or returns why it did not run.
func (p *Page) operate(w http.ResponseWriter, r *http.Request, name string) error {
	// A program on another port can set a cookie of the same name, which must not shut the operator out.
	if !slices.ContainsFunc(r.CookiesNamed(p.cookie), func(c *http.Cookie) bool { return p.door.admits(c.Value, r.Header.Get(secretHeader)) }) {
		return protocol.Unauthorized.Errorf("this browser has not been let in, or the node has restarted").WithHint(newLinkHint)
	}
	i := slices.IndexFunc(allowed, func(op api.Operation) bool { return op.Name() == name })
	if i < 0 {
		return protocol.Forbidden.Errorf("the page cannot ask for %.40q", name).WithHint("use the command line")
	}
	select {
	case p.running <- struct{}{}:
		defer func() { <-p.running }()
	default:
		return protocol.LimitReached("operations_at_once", time.Second, "the page runs at most %d operations at once", maxRunning)
	}
	request, err := serve.ReadBody(r, maxRequest)
	if err != nil {
		return err
	}
	session, out := p.session, new(output)
	session.In, session.Out = http.NoBody, out
	response, err := allowed[i].Serve(r.Context(), &session, request)
	text, truncated := out.text()
	serve.JSON(w, http.StatusOK, "application/json", reply{response, text, truncated, protocol.ProblemOf(err)})
	return nil
}

// output keeps the start of what is written. It takes the rest too, so that a call which
// is paid for still ends with its receipt.
type output struct {
	mu        sync.Mutex // a cancelled call may leave a Write behind
	kept      []byte
	truncated bool
}

func (o *output) Write(p []byte) (int, error) {
	o.mu.Lock()
	defer o.mu.Unlock()
	room := min(len(p), maxOutput-len(o.kept))
	o.kept, o.truncated = append(o.kept, p[:room]...), o.truncated || room < len(p)
	return len(p), nil
}

func (o *output) text() (_ string, truncated bool) {
	o.mu.Lock()
	defer o.mu.Unlock()
	return string(o.kept), o.truncated
}
