package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"time"

	"github.com/chromedp/chromedp"
	"github.com/go-json-experiment/json"

	"github.com/souk/souk/internal/api"
	"github.com/souk/souk/protocol"
)

// pageViews are the page's views, each with the operations that it opens with. $RECEIPT is
// the oldest row's, $KEY its provider, and $MIDDLE the place of the row half way.
var pageViews = []struct {
	name, route string
	ops         []string
}{
	{"network", "network", []string{"status {}", "members {}"}},
	{"tools", "tools", []string{`find {"query": ""}`}},
	{"ledger", "ledger", []string{"spending {}", "ledger-page {}"}},
	{"ledger, half way back", "", []string{`ledger-page {"before": $MIDDLE}`}},
	{"ledger, of an agent with no calls", "", []string{`ledger-page {"agent": "idle"}`}},
	{"receipt", "receipt/$RECEIPT", []string{"status {}", "trusted {}", `receipt {"id": "$RECEIPT", "chain": true}`}},
	{"standing", "standing/$KEY", []string{`standing {"key": "$KEY"}`}},
	{"negotiations", "negotiations", []string{"negotiations {}"}},
	{"approvals", "approvals", []string{"approvals {}"}},
}

// pageSuite times each view of a node with 100,000 rows in its ledger, against one with 1,000.
func pageSuite(l *lab) (rows []row) {
	large, small := l.startPage(100_000), l.startPage(1000)
	for _, view := range pageViews {
		got := inTurn(large.timeOps(view.ops), small.timeOps(view.ops))
		rows = append(rows, report(view.name+": operations", "ms", got[0], got[1]).atMost(2))
	}
	browser := l.startChromium()
	largeTab, smallTab := large.openIn(browser), small.openIn(browser)
	for _, view := range pageViews {
		if view.route != "" {
			got := inTurn(large.timeView(largeTab, view.route), small.timeView(smallTab, view.route))
			rows = append(rows, report(view.name+": in Chromium", "ms", got[0], got[1]).atMost(2))
		}
	}
	return rows
}

// A pageNode is a running node with a long ledger, and a visit to its page.
type pageNode struct {
	*daemon
	facts          facts
	origin, secret string
	cookie         *http.Cookie
}

func (l *lab) startPage(rows int) *pageNode {
	name := fmt.Sprint("page-", rows)
	p := &pageNode{facts: l.fillLedger(filepath.Join(l.dir, name), rows)}
	p.daemon = l.startDaemon(name)
	for _, agent := range []string{"busy", "idle"} {
		p.run("agent", "add", agent)
	}
	p.visit()
	return p
}

// visit trades a link for what lets requests in.
func (p *pageNode) visit() {
	l := p.lab
	link := p.link()
	request, err := http.NewRequestWithContext(l.ctx, http.MethodGet, link, nil)
	l.check(err)
	response, err := http.DefaultTransport.RoundTrip(request)
	l.check(err)
	response.Body.Close()
	if response.StatusCode != http.StatusSeeOther {
		l.check(fmt.Errorf("the link gave %s", response.Status))
	}
	p.origin, p.cookie = "http://"+request.URL.Host, response.Cookies()[0]
	_, p.secret, _ = strings.Cut(response.Header.Get("Location"), "=")
}

func (p *pageNode) link() string {
	var link api.Link
	p.lab.check(json.Unmarshal(p.run("ui", "--json"), &link))
	return link.URL
}

// medianMillis returns a measure of the median time of so many runs.
func medianMillis(runs int, do func()) func() float64 {
	return func() float64 {
		var took []float64
		for range runs {
			began := time.Now()
			do()
			took = append(took, time.Since(began).Seconds()*1000)
		}
		return median(took)
	}
}

func (p *pageNode) timeOps(ops []string) func() float64 {
	return medianMillis(15, func() { p.operate(ops) })
}

func (p *pageNode) operate(ops []string) {
	for _, op := range ops {
		name, body, _ := strings.Cut(p.facts.fill(op), " ")
		request, err := http.NewRequestWithContext(p.lab.ctx, http.MethodPost, p.origin+"/op/"+name, strings.NewReader(body))
		p.lab.check(err)
		request.AddCookie(p.cookie)
		request.Header.Set("Souk-Secret", p.secret)
		response, err := http.DefaultTransport.RoundTrip(request)
		p.lab.check(err)
		text, err := io.ReadAll(response.Body)
		var reply struct {
			Problem *protocol.Problem `json:"problem"`
		}
		if p.lab.check(errors.Join(err, response.Body.Close(), json.Unmarshal(text, &reply))); reply.Problem != nil {
			p.lab.check(fmt.Errorf("%s: %w", name, reply.Problem))
		}
	}
}

func (l *lab) startChromium() context.Context {
	path, err := exec.LookPath("chromium")
	l.check(err)
	allocator, release := chromedp.NewExecAllocator(l.ctx, append(chromedp.DefaultExecAllocatorOptions[:],
		chromedp.ExecPath(path), chromedp.DisableGPU, chromedp.WSURLReadTimeout(2*time.Minute),
		chromedp.Flag("no-sandbox", os.Geteuid() == 0), // it will not start as root with one
		chromedp.Flag("disable-quic", true), chromedp.Flag("disable-component-update", true), chromedp.Flag("no-proxy-server", true),
		chromedp.Flag("host-resolver-rules", "MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"))...)
	browser, cancel := chromedp.NewContext(allocator)
	l.cleanUps = append(l.cleanUps, release, cancel)
	l.check(chromedp.Do(browser))
	return browser
}

func (p *pageNode) openIn(browser context.Context) (tab context.Context) {
	tab, cancel := chromedp.NewContext(browser, chromedp.WithNewBrowserContext())
	p.lab.cleanUps = append(p.lab.cleanUps, cancel)
	p.lab.check(chromedp.Do(tab, chromedp.Navigate(p.link())))
	return tab
}

// openView goes to a route, and gives the text of any failure once the view is laid out.
const openView = `new Promise((done) => {
	const look = () => {
		const view = document.querySelector(".view:not([aria-busy])");
		if (view?.offsetHeight === undefined) return;
		watcher.disconnect();
		done([...document.querySelectorAll(".notice.bad")].map((e) => e.textContent).join());
	};
	const watcher = new MutationObserver(look);
	history.replaceState(null, "", %q);
	dispatchEvent(new Event("hashchange"));
	watcher.observe(document.body, { subtree: true, attributes: true });
})`

func (p *pageNode) timeView(tab context.Context, route string) func() float64 {
	return medianMillis(3, func() {
		failure, err := chromedp.Run(tab, chromedp.Evaluate[string](fmt.Sprintf(openView, "#/"+p.facts.fill(route)), chromedp.EvalAwaitPromise))
		if p.lab.check(err); failure != "" {
			p.lab.check(fmt.Errorf("%s: %s", route, failure))
		}
	})
}
