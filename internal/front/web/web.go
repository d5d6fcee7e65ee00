// Package web is the operator's page: static files, and some of the operator's operations.
//
// A one-time link sets a cookie, and redirects to /#secret=SECRET. The page keeps that in
// localStorage, and sends it in the header Souk-Secret. An operation needs both: a browser
// sends its cookies to every port of a host, but keeps storage apart by port.
//
// An operation is POST /op/NAME with its request in JSON. The answer is {response, output,
// truncated, problem}, with status 200 if it ran, and 401 if the browser needs a new link.
package web

import (
	"embed"
	"io/fs"
	"net/http"
	"path"
	"strings"

	"github.com/souk/souk/internal/api"
	"github.com/souk/souk/internal/front/serve"
	"github.com/souk/souk/protocol"
)

//go:embed page
var files embed.FS

// mediaTypes are stated here, since the system's own table may be wrong about them.
var mediaTypes = map[string]string{
	".html": "text/html; charset=utf-8",
	".css":  "text/css; charset=utf-8",
	".js":   "text/javascript; charset=utf-8",
	".svg":  "image/svg+xml",
}

// guards go with every response. Trusted Types make the browser refuse innerHTML and its like.
var guards = map[string]string{
	"Content-Security-Policy": "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self' data:; connect-src 'self'; " +
		"base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'",
	"Cache-Control":                "no-store",
	"Cross-Origin-Opener-Policy":   "same-origin",
	"Cross-Origin-Resource-Policy": "same-origin",
	"Referrer-Policy":              "same-origin",
	"X-Content-Type-Options":       "nosniff",
	"X-Frame-Options":              "DENY",
}

// A Page serves the page of one node.
type Page struct {
	session api.Session
	origin  string
	cookie  string // its name has the port, so that two nodes' pages can be open at once
	door    door
	running chan struct{} // a slot for each operation under way
}

// New returns the page that is to be served at addr, a loopback HOST:PORT.
func New(session api.Session, addr string) *Page {
	return &Page{
		session: session, origin: "http://" + addr, cookie: "souk-" + addr[strings.LastIndex(addr, ":")+1:],
		running: make(chan struct{}, maxRunning),
	}
}

// Link returns a URL that lets one browser in.
func (p *Page) Link() string { return p.origin + "/open?code=" + p.door.invite() }

func (p *Page) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	for name, value := range guards {
		w.Header().Set(name, value)
	}
	name, isOp := strings.CutPrefix(r.URL.Path, "/op/")
	method := http.MethodGet
	if isOp {
		method = http.MethodPost
	}
	err := serve.CheckLocal(r)
	switch {
	case err != nil:
	case r.Method != method:
		w.Header().Set("Allow", method)
		problem := protocol.Malformed.Errorf("this address takes only %s", method)
		problem.Status, err = http.StatusMethodNotAllowed, problem
	case isOp:
		err = p.operate(w, r, name)
	case r.URL.Path == "/open":
		err = p.open(w, r)
	default:
		err = serveFile(w, r.URL.Path)
	}
	if err == nil {
		return
	}
	problem := protocol.ProblemOf(err)
	if status := serve.Refusal(w.Header(), problem); isOp {
		serve.JSON(w, status, "application/json", reply{Problem: problem})
	} else { // a person reads this
		http.Error(w, strings.TrimSpace(problem.Error()+"\n"+problem.Hint), status)
	}
}

// open trades a link for a visit.
func (p *Page) open(w http.ResponseWriter, r *http.Request) error {
	cookie, secret, err := p.door.enter(r.URL.Query().Get("code"))
	if err != nil {
		return err
	}
	http.SetCookie(w, &http.Cookie{
		Name: p.cookie, Value: cookie, Path: "/", MaxAge: int(visitLife.Seconds()), HttpOnly: true, SameSite: http.SameSiteStrictMode,
	})
	w.Header().Set("Location", "/#secret="+secret)
	w.WriteHeader(http.StatusSeeOther)
	return nil
}

// serveFile needs no cookie: the files are the same on every node.
func serveFile(w http.ResponseWriter, name string) error {
	if name == "/" {
		name = "/index.html"
	}
	content, err := fs.ReadFile(files, "page"+name)
	mediaType := mediaTypes[path.Ext(name)]
	if err != nil || mediaType == "" {
		return protocol.NotFound.Errorf("the page has no file %.80q", name)
	}
	w.Header().Set("Content-Type", mediaType)
	w.Write(content)
	return nil
}
