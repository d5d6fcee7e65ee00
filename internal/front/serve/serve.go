// Package serve is what the fronts share: a server that no slow or idle
// client can tie up, the guard of a loopback address, and problems as responses.
package serve

import (
	"context"
	"crypto/tls"
	"log/slog"
	"net"
	"net/http"
	"sync"
	"time"

	"golang.org/x/net/netutil"

	"github.com/souk/souk/protocol"
)

// Limits on clients.
const (
	maxConnections = 4096 // more wait to be accepted
	maxHeaders     = 256 << 10
	headerTimeout  = 10 * time.Second
	idleTimeout    = 2 * time.Minute
)

// lastAnswers bounds the wait for a closing server's answers to leave,
// which a connection that has yet to ask would prolong.
const lastAnswers = 250 * time.Millisecond

// A Server answers HTTP on one listener.
type Server struct {
	http    *http.Server
	stop    context.CancelCauseFunc
	running sync.RWMutex // held for reading by each request
}

// Start serves handler to other people's clients, on a listener that it takes over.
// With a nil secure there is no TLS.
func Start(listener net.Listener, secure *tls.Config, handler http.Handler, log *slog.Logger) *Server {
	return Run(netutil.LimitListener(listener, maxConnections), &http.Server{
		Handler:           http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { paced(handler, w, r) }),
		TLSConfig:         secure,
		MaxHeaderBytes:    maxHeaders,
		ReadHeaderTimeout: headerTimeout,
		IdleTimeout:       idleTimeout,
	}, log)
}

// Run is Start for a server with limits of its own.
func Run(listener net.Listener, server *http.Server, log *slog.Logger) *Server {
	ctx, stop := context.WithCancelCause(context.Background())
	s, handler := &Server{http: server, stop: stop}, server.Handler
	server.Handler = http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		s.running.RLock()
		defer s.running.RUnlock()
		handler.ServeHTTP(w, r)
	})
	server.BaseContext = func(net.Listener) context.Context { return ctx }
	server.ErrorLog = slog.NewLogLogger(log.Handler(), slog.LevelDebug)
	if server.TLSConfig != nil {
		go server.ServeTLS(listener, "", "")
	} else {
		go server.Serve(listener)
	}
	return s
}

// Close cancels the requests under way, and gives them until ctx ends to say so.
func (s *Server) Close(ctx context.Context) {
	s.stop(protocol.OutcomeUnknown.Errorf("this node stopped before the request ended"))
	idle := make(chan struct{})
	go func() {
		s.running.Lock()
		defer s.running.Unlock()
		close(idle)
	}()
	select {
	case <-idle:
	case <-ctx.Done():
	}
	// An answer leaves only after its handler has returned.
	sending, cancel := context.WithTimeout(context.WithoutCancel(ctx), lastAnswers)
	defer cancel()
	s.http.Shutdown(sending)
	s.http.Close()
	<-idle
}
