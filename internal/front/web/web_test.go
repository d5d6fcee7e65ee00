package web_test

import (
	"bytes"
	"context"
	"io"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/go-json-experiment/json"

	"github.com/souk/souk/internal/api"
	"github.com/souk/souk/node"
	"github.com/souk/souk/protocol"
)

// A visitor is what a browser holds once it has opened a link.
type visitor struct {
	t              *testing.T
	origin, secret string
	cookie         *http.Cookie
}

// exchange sends one request, and follows no redirect. Headers are names and values by turns.
func exchange(t *testing.T, method, address, body string, headers ...string) (*http.Response, string) {
	t.Helper()
	request, _ := http.NewRequest(method, address, strings.NewReader(body))
	for pair := range slices.Chunk(headers, 2) {
		request.Header.Set(pair[0], pair[1])
	}
	request.Host = request.Header.Get("Host")
	response, err := http.DefaultTransport.RoundTrip(request)
	if err != nil {
		t.Fatal(err)
	}
	defer response.Body.Close()
	text, err := io.ReadAll(response.Body)
	if err != nil {
		t.Fatal(err)
	}
	return response, string(text)
}

func admit(t *testing.T, link string) *visitor {
	t.Helper()
	response, text := exchange(t, "GET", link, "")
	secret, found := strings.CutPrefix(response.Header.Get("Location"), "/#secret=")
	if response.StatusCode != http.StatusSeeOther || !found || len(response.Cookies()) != 1 {
		t.Fatalf("the link gave %s, %v: %s", response.Status, response.Header, text)
	}
	origin, _, _ := strings.Cut(link, "/open")
	return &visitor{t, origin, secret, response.Cookies()[0]}
}

type opReply struct {
	Status    int               `json:"-"`
	Response  map[string]any    `json:"response"`
	Output    string            `json:"output"`
	Truncated bool              `json:"truncated"`
	Problem   *protocol.Problem `json:"problem"`
}

// post asks for an operation as the page does, but for the headers given.
func (v *visitor) post(name, request string, headers ...string) (r opReply) {
	v.t.Helper()
	usual := []string{"Cookie", v.cookie.Name + "=" + v.cookie.Value, "Souk-Secret", v.secret, "Origin", v.origin}
	response, text := exchange(v.t, "POST", v.origin+"/op/"+name, request, append(usual, headers...)...)
	if err := json.Unmarshal([]byte(text), &r); err != nil {
		v.t.Fatalf("%s: %v: %.200s", name, err, text)
	}
	r.Status = response.StatusCode
	return r
}

func TestLinkOpensOnce(t *testing.T) {
	r := newResident(t, "home")
	link := r.link()
	if u, _ := url.Parse(link); u.Hostname() != "127.0.0.1" {
		t.Fatalf("the link is %s", link)
	}
	// None of these uses it up.
	if response, _ := exchange(t, "HEAD", link, ""); response.StatusCode != http.StatusMethodNotAllowed {
		t.Errorf("HEAD: %s", response.Status)
	}
	if response, _ := exchange(t, "GET", link, "", "Sec-Fetch-Site", "cross-site"); response.StatusCode != http.StatusForbidden {
		t.Errorf("from another site: %s", response.Status)
	}
	v := admit(t, link)
	if !v.cookie.HttpOnly || v.cookie.SameSite != http.SameSiteStrictMode {
		t.Errorf("the cookie is %v", v.cookie)
	}
	for _, again := range []string{link, v.origin + "/open", v.origin + "/open?code=" + v.secret} {
		response, text := exchange(t, "GET", again, "")
		if response.StatusCode != http.StatusUnauthorized || len(response.Cookies()) > 0 || !strings.Contains(text, "souk ui") {
			t.Errorf("%s gave %s: %s", again, response.Status, text)
		}
	}
	if second := admit(t, r.link()); second.origin != v.origin {
		t.Errorf("a second link is to %s, and the first to %s", second.origin, v.origin)
	}
	if got := v.post("status", "{}"); got.Response["key"] != r.Key().String() {
		t.Errorf("status: %+v", got)
	}
	if other := admit(t, newResident(t, "other").link()); other.cookie.Name == v.cookie.Name {
		t.Errorf("two nodes set the cookie %s", v.cookie.Name)
	}
}

func TestOnlyTheOperatorsBrowserIsLetIn(t *testing.T) {
	r := newResident(t, "home")
	v, other := admit(t, r.link()), admit(t, r.link())
	token := ask(r, api.AddAgent, api.AgentRequest{Name: "helper"}).Token
	for name, c := range map[string]struct {
		status  int
		headers []string
	}{
		"as the page asks":        {200, nil},
		"beside a stray cookie":   {200, []string{"Cookie", v.cookie.Name + "=x; " + v.cookie.Name + "=" + v.cookie.Value}},
		"no cookie":               {401, []string{"Cookie", ""}},
		"no secret":               {401, []string{"Souk-Secret", ""}},
		"the cookie as secret":    {401, []string{"Souk-Secret", v.cookie.Value}},
		"another visit's secret":  {401, []string{"Souk-Secret", other.secret}},
		"an agent's token":        {401, []string{"Authorization", "Bearer " + token, "Cookie", v.cookie.Name + "=" + token, "Souk-Secret", token}},
		"another site":            {403, []string{"Origin", "https://example.org"}},
		"another port":            {403, []string{"Origin", "http://127.0.0.1:1"}},
		"a sandboxed page":        {403, []string{"Origin", "null"}},
		"another site, unnamed":   {403, []string{"Origin", "", "Sec-Fetch-Site", "same-site"}},
		"under a foreign address": {403, []string{"Host", "example.org", "Origin", "http://example.org"}},
	} {
		got := v.post("status", "{}", c.headers...)
		if got.Status != c.status || (got.Response != nil) != (c.status == 200) || (got.Problem == nil) != (c.status == 200) {
			t.Errorf("%s: want status %d, got %+v", name, c.status, got)
		}
	}
	if response, _ := exchange(t, "GET", v.origin+"/open?code="+token, ""); response.StatusCode != 401 {
		t.Errorf("an agent's token as a link: %s", response.Status)
	}

	// Whoever adds to the page's operations must add to this list too, and to docs/page.md.
	may := strings.Fields(`status network members find quote call ledger-page spending receipt standing trusted
		negotiations watch-negotiation approvals approve deny`)
	for _, op := range api.Operator {
		// No operation runs on a request that is not JSON.
		if got := v.post(op.Name(), "?"); (got.Status == 200) != slices.Contains(may, op.Name()) || got.Problem == nil {
			t.Errorf("%s: %+v", op.Name(), got)
		}
	}
}

func TestFilesAreGuarded(t *testing.T) {
	v := admit(t, newResident(t, "home").link())
	for path, want := range map[string]string{"/": "text/html", "/app.js": "text/javascript", "/style.css": "text/css"} {
		response, text := exchange(t, "GET", v.origin+path, "")
		policy := response.Header.Get("Content-Security-Policy")
		if response.StatusCode != 200 || text == "" || !strings.HasPrefix(response.Header.Get("Content-Type"), want) ||
			!strings.Contains(policy, "default-src 'none'") || !strings.Contains(policy, "frame-ancestors 'none'") || strings.Contains(policy, "unsafe") {
			t.Errorf("%s: %s, %v", path, response.Status, response.Header)
		}
	}
	for path, want := range map[string]int{"/lib": 404, "/lib/": 404, "/absent.js": 404, "/../page/app.js": 404, "/op/status": 405} {
		if response, _ := exchange(t, "GET", v.origin+path, ""); response.StatusCode != want {
			t.Errorf("%s: %s", path, response.Status)
		}
	}
	if response, _ := exchange(t, "GET", v.origin, "", "Host", "example.org"); response.StatusCode != 403 {
		t.Errorf("under a foreign address: %s", response.Status)
	}
}

func TestCallsFromThePage(t *testing.T) {
	r := newResident(t, "home")
	r.offer("echo", "Gives back its input", 0, func(_ context.Context, body []byte) ([]byte, error) { return body, nil })
	r.offer("flood", "Says a lot", 0, func(context.Context, []byte) ([]byte, error) { return bytes.Repeat([]byte("x"), 1<<20+1), nil })
	v := admit(t, r.link())
	for request, want := range map[string]string{
		`{"tool": "echo", "data": "aGk="}`:   "hi",
		`{"tool": "echo", "data": "aP9p"}`:   "h\uFFFDi",
		`{"tool": "echo", "has_body": true}`: "",
	} {
		if got := v.post("call", request); got.Output != want || got.Truncated || got.Response["receipt"] == nil || got.Problem != nil {
			t.Errorf("%s: %+v", request, got)
		}
	}
	if got := v.post("call", `{"tool": "flood"}`); len(got.Output) != 1<<20 || !got.Truncated || got.Response["receipt"] == nil {
		t.Errorf("a long result gave %d bytes, truncated %v, and %v", len(got.Output), got.Truncated, got.Problem)
	}
	if got := v.post("call", `{"tool": "ecko"}`); got.Status != 200 || got.Problem == nil {
		t.Errorf("a tool that nobody has: %+v", got)
	}
}

func TestLedgerPagesAndSpending(t *testing.T) {
	w := newTown(t)
	var written, paged []string
	for row, err := range w.Ledger().Newest(0) {
		w.must(err)
		written = append(written, string(row.ID))
	}
	for request := (api.LedgerPageRequest{Limit: 4}); ; {
		page := ask(w.resident, api.LedgerPage, request)
		for _, row := range page.Rows {
			paged = append(paged, string(row.ID))
		}
		if request.Before = page.Next; page.Next == 0 {
			break
		} else if len(page.Rows) != 4 {
			t.Fatalf("a page has %d rows", len(page.Rows))
		}
		w.buy("", "upper") // a new row does not shift the pages
	}
	if len(written) != 17 || !slices.Equal(paged, written) {
		t.Errorf("the pages have %v, and the ledger %v", paged, written)
	}

	researched := ask(w.resident, api.LedgerPage, api.LedgerPageRequest{Agent: "Researcher", Limit: 1}).Rows[0]
	if r := researched; r.ID != w.chain || r.Tool != "report" || r.Amount != 5*protocol.Sat || r.Inputs != 2 || r.With.Name != "alice" {
		t.Errorf("the researcher's last call is %+v", r)
	}
	for request, want := range map[api.LedgerPageRequest]int{{Agent: "scribe"}: 5, {Role: "provider"}: 1, {With: "bob"}: 7, {Agent: "idle"}: 0} {
		if page := ask(w.resident, api.LedgerPage, request); len(page.Rows) != want || page.Next != 0 {
			t.Errorf("%+v gave %+v", request, page)
		}
	}
	v := admit(t, w.link())
	for _, request := range []string{`{"limit": 201}`, `{"limit": -1}`, `{"before": -1}`, `{"role": "boss"}`, `{"with": "nobody"}`} {
		if got := v.post("ledger-page", request); got.Problem == nil || got.Response != nil {
			t.Errorf("%s gave %+v", request, got)
		}
	}

	all := ask(w.resident, api.Spending, api.None{})
	want := map[string][2]protocol.Amount{"": {26, 474}, "idle": {0, 0}, "researcher": {19, 31}, "scribe": {5, 1}}
	if len(all.Agents) != 3 {
		t.Fatalf("the agents are %+v", all.Agents)
	}
	for _, s := range append(all.Agents, all.Node) {
		spent, left := want[s.Agent][0]*protocol.Sat, want[s.Agent][1]*protocol.Sat
		if s.Charged.Day != spent || s.Allows != left || len(s.Hours) != 25 || s.Hours[24] != spent || len(s.Steps) != 13 || s.Steps[12] != spent {
			t.Errorf("%q spent %v and has %v left, but: %+v", s.Agent, spent, left, s)
		}
	}
}

func TestAFilterSearchesOnlySoFar(t *testing.T) {
	r := newResident(t, "home")
	r.offer("echo", "Gives back its input", 0, func(_ context.Context, body []byte) ([]byte, error) { return body, nil })
	ask(r, api.AddAgent, api.AgentRequest{Name: "early"})
	first := r.buy("early", "echo")
	var callers sync.WaitGroup
	for range 20 {
		callers.Go(func() {
			for range 50 {
				if _, err := r.Call(t.Context(), node.Request{Tool: "echo"}); err != nil {
					t.Error(err)
				}
			}
		})
	}
	callers.Wait()
	page := ask(r, api.LedgerPage, api.LedgerPageRequest{Agent: "early"})
	if len(page.Rows) != 0 || page.Next == 0 {
		t.Fatalf("the first page is %+v", page)
	}
	page = ask(r, api.LedgerPage, api.LedgerPageRequest{Agent: "early", Before: page.Next})
	if len(page.Rows) != 1 || page.Rows[0].ID != first || page.Next != 0 {
		t.Errorf("the second page is %+v", page)
	}
}

func TestThePageStopsWithTheNode(t *testing.T) {
	r := newResident(t, "home")
	v := admit(t, r.link())
	r.stop()
	if response, err := http.Get(v.origin); err == nil {
		response.Body.Close()
		t.Errorf("it still answers: %s", response.Status)
	}
}
