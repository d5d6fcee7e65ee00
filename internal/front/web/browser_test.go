package web_test

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/chromedp/cdproto/emulation"
	"github.com/chromedp/chromedp"

	"github.com/souk/souk/internal/interop"
)

// patience is how long a tab waits for something to come true.
const patience = 30 * time.Second

var closeBrowser = func() {}

// browser starts the one Chromium that all tests share.
var browser = sync.OnceValues(func() (context.Context, error) {
	path, err := exec.LookPath("chromium")
	if err != nil {
		return nil, err
	}
	options := append(chromedp.DefaultExecAllocatorOptions[:], chromedp.ExecPath(path), chromedp.DisableGPU,
		chromedp.Flag("no-sandbox", os.Geteuid() == 0), // it will not start as root with one
		chromedp.Flag("disable-quic", true), chromedp.Flag("disable-component-update", true), chromedp.Flag("no-proxy-server", true),
		chromedp.Flag("host-resolver-rules", "MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"), chromedp.Flag("hide-scrollbars", true))
	allocator, release := chromedp.NewExecAllocator(context.Background(), options...)
	ctx, cancel := chromedp.NewContext(allocator)
	closeBrowser = func() { cancel(); release() }
	return ctx, chromedp.Do(ctx)
})

func TestMain(m *testing.M) {
	defer func() { closeBrowser() }()
	m.Run()
}

// A tab is the page in a browser profile of its own. An exception that nothing caught, or
// something that the content security policy stopped, fails its test.
type tab struct {
	t   *testing.T
	ctx context.Context
}

// openTab opens a link, and waits for the first view.
func openTab(t *testing.T, link string) *tab {
	t.Helper()
	if _, err := exec.LookPath("chromium"); err != nil {
		interop.Lacking(t, "chromium", "install it, and put it on the PATH")
	}
	shared, err := browser()
	if err != nil {
		t.Fatal(err)
	}
	ctx, cancel := chromedp.NewContext(shared, chromedp.WithNewBrowserContext())
	var watching sync.WaitGroup
	t.Cleanup(func() { cancel(); watching.Wait() })
	console := chromedp.Console(ctx)
	watching.Go(func() {
		for m, err := range console {
			if err != nil {
				return
			}
			if m.Type == chromedp.ConsoleException || m.Type == chromedp.ConsoleError && !strings.HasPrefix(m.Text, "Failed to load resource") {
				t.Errorf("the browser says: %s", m.Text)
			}
		}
	})
	b := &tab{t, ctx}
	if _, err := chromedp.Call(ctx, emulation.SetFocusEmulationEnabled, emulation.SetFocusEmulationEnabledParams{Enabled: true}); err != nil {
		t.Fatal(err)
	}
	b.look(1200, "light")
	b.do(chromedp.Navigate(link))
	b.wait(`document.querySelector(".view:not([aria-busy])")`)
	return b
}

// in returns the tab for use in a subtest.
func (b *tab) in(t *testing.T) *tab { return &tab{t, b.ctx} }

func run[T any](b *tab, action chromedp.Action[T]) T {
	b.t.Helper()
	ctx, cancel := context.WithTimeout(b.ctx, 2*patience)
	defer cancel()
	result, err := chromedp.Run(ctx, action)
	if err != nil {
		b.t.Fatal(err)
	}
	return result
}

func (b *tab) do(steps ...chromedp.Action[chromedp.Void]) {
	b.t.Helper()
	run(b, chromedp.Steps(steps...))
}

// eval returns the value of a JavaScript expression, or of the promise that it makes.
func eval[T any](b *tab, format string, args ...any) T {
	b.t.Helper()
	return run(b, chromedp.Evaluate[T](fmt.Sprintf(format, args...), chromedp.EvalAwaitPromise))
}

// wait waits until a JavaScript expression is truthy.
func (b *tab) wait(format string, args ...any) {
	b.t.Helper()
	condition := fmt.Sprintf(format, args...)
	if !eval[bool](b, `new Promise((done) => {
		const end = Date.now() + %d, look = () => (%s) ? done(true) : Date.now() > end ? done(false) : setTimeout(look, 10);
		look();
	})`, patience.Milliseconds(), condition) {
		b.t.Fatalf("never true: %s\nthe page says:\n%s", condition, b.text("body"))
	}
}

// visit opens a route, such as "#/ledger", and waits until its view is drawn.
func (b *tab) visit(route string) {
	b.t.Helper()
	eval[bool](b, `new Promise((done) => {
		addEventListener("hashchange", () => done(true), {once: true});
		if (location.hash === %[1]q) dispatchEvent(new Event("hashchange")); else location.hash = %[1]q;
	})`, route)
	b.wait(`document.querySelector(".view:not([aria-busy])")`)
}

// refresh has the view brought up to date without the usual wait, and returns when it is.
func (b *tab) refresh() {
	b.t.Helper()
	eval[bool](b, `import("/app.js").then((app) => app.refresh()).then(() => true)`)
}

// text returns the visible text of all that a selector matches.
func (b *tab) text(selector string) string {
	b.t.Helper()
	return eval[string](b, `[...document.querySelectorAll(%q)].map((e) => e.innerText ?? e.textContent).join("\n")`, selector)
}

// count returns how many elements a selector matches.
func (b *tab) count(selector string) int {
	b.t.Helper()
	return eval[int](b, `document.querySelectorAll(%q).length`, selector)
}

// see waits until each of the texts is in something that a selector matches.
func (b *tab) see(selector string, texts ...string) {
	b.t.Helper()
	for _, text := range texts {
		b.wait(`[...document.querySelectorAll(%q)].some((e) => (e.innerText ?? e.textContent).includes(%q))`, selector, text)
	}
}

// click clicks the first match of a selector with the mouse.
func (b *tab) click(selector string) {
	b.t.Helper()
	b.wait(`document.querySelector(%q)`, selector)
	at := eval[[2]float64](b, `{
		const e = document.querySelector(%q);
		e.scrollIntoView({block: "center"});
		const box = e.getClientRects()[0];
		[box.x + box.width / 2, box.y + box.height / 2];
	}`, selector)
	b.do(chromedp.MouseClickXY(at[0], at[1]))
}

// press types into whatever has the focus. Package kb names the keys that are no letters.
func (b *tab) press(keys string) {
	b.t.Helper()
	b.do(chromedp.KeyEvent(keys))
}

// look sets the window's width, and the colour scheme: "light" or "dark".
func (b *tab) look(width int64, scheme string) {
	b.t.Helper()
	b.do(chromedp.EmulateViewport(width, 800))
	media := emulation.SetEmulatedMediaParams{Features: []*emulation.MediaFeature{{Name: "prefers-color-scheme", Value: scheme}}}
	if _, err := chromedp.Call(b.ctx, emulation.SetEmulatedMedia, media); err != nil {
		b.t.Fatal(err)
	}
}

// inspect checks that the open view has only the page's own elements, and that it fits a
// phone. If SOUK_SHOTS names a folder, it saves pictures of the view there.
func (b *tab) inspect(name string) {
	b.t.Helper()
	if n := b.count("main :is(script, img, iframe, style, b, i, [onerror], [onload], [href^='javascript:'])"); n > 0 {
		b.t.Errorf("%s: %d elements came from somebody's text", name, n)
	}
	if eval[bool](b, `/\p{Bidi_Control}|\x1b|\[object |\bNaN\b|\bundefined\b/u.test(document.body.textContent)`) {
		b.t.Errorf("%s shows control characters or a value that is missing:\n%s", name, b.text("body"))
	}
	for _, l := range []struct {
		name, scheme string
		width        int64
	}{{"phone", "light", 380}, {"dark", "dark", 1200}, {"light", "light", 1200}} {
		b.look(l.width, l.scheme)
		if width := eval[int64](b, `document.documentElement.scrollWidth`); width > l.width {
			b.t.Errorf("%s is %d px wide in a window of %d", name, width, l.width)
		}
		if dir := os.Getenv("SOUK_SHOTS"); dir != "" {
			if err := os.WriteFile(filepath.Join(dir, name+"-"+l.name+".png"), run(b, chromedp.FullScreenshot(100)), 0o644); err != nil {
				b.t.Fatal(err)
			}
		}
	}
}
