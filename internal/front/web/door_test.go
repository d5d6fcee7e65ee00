package web

import (
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/souk/souk/internal/api"
)

func TestLinksAndVisitsExpire(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var d door
		prompt, late := d.invite(), d.invite()
		time.Sleep(linkLife - time.Second)
		cookie, secret, err := d.enter(prompt)
		if err != nil {
			t.Fatal(err)
		}
		time.Sleep(time.Second)
		if _, _, err := d.enter(late); err == nil {
			t.Error("a link outlived its time")
		}
		if time.Sleep(visitLife - 2*time.Second); !d.admits(cookie, secret) {
			t.Error("a visit ended early")
		}
		if time.Sleep(time.Second); d.admits(cookie, secret) {
			t.Error("a visit outlived its time")
		}
	})
}

func TestOneLinkTooManyEndsTheOldest(t *testing.T) {
	var d door
	oldest, next := d.invite(), d.invite()
	for range maxPasses - 1 {
		d.invite()
	}
	if _, _, err := d.enter(oldest); err == nil {
		t.Error("the oldest still works")
	}
	if _, _, err := d.enter(next); err != nil {
		t.Error(err)
	}
}

func TestOperationsAreBounded(t *testing.T) {
	p := New(api.Session{}, "127.0.0.1:1")
	cookie, secret, _ := p.door.enter(p.door.invite())
	status := func(body string) int {
		r, w := httptest.NewRequest("POST", p.origin+"/op/status", strings.NewReader(body)), httptest.NewRecorder()
		r.AddCookie(&http.Cookie{Name: p.cookie, Value: cookie})
		r.Header.Set(secretHeader, secret)
		p.ServeHTTP(w, r)
		return w.Code
	}
	if got := status(strings.Repeat(" ", maxRequest+1)); got != http.StatusRequestEntityTooLarge || len(p.running) != 0 {
		t.Fatalf("a large request gave %d, and left %d running", got, len(p.running))
	}
	for range maxRunning {
		p.running <- struct{}{}
	}
	if got := status("{}"); got != http.StatusTooManyRequests {
		t.Errorf("one operation too many gave %d", got)
	}
}
