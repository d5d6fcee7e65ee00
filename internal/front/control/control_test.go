package control

import (
	"context"
	"log/slog"
	"testing"

	"github.com/souk/souk/internal/api"
)

// A leaving daemon starts to close while it answers.
type leaving struct {
	api.Daemon
	answering chan struct{}
}

func (d leaving) PageLink() (string, error) {
	close(d.answering)
	return "its last words", nil
}

func TestAnAnswerIsNotLostToTheClose(t *testing.T) {
	dir := t.TempDir()
	for i := range 1000 {
		daemon, closed := leaving{answering: make(chan struct{})}, make(chan struct{})
		server, err := Serve(dir, api.Session{Daemon: daemon}, slog.New(slog.DiscardHandler))
		if err != nil {
			t.Fatal(err)
		}
		go func() {
			defer close(closed)
			<-daemon.answering
			server.Close(context.Background())
		}()
		if link, err := Do(t.Context(), dir, api.PageLink, api.None{}); err != nil || link.URL != "its last words" {
			t.Fatalf("answer %d is %+v, %v", i, link, err)
		}
		<-closed
	}
}
