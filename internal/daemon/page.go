package daemon

import (
	"context"
	"net"
	"sync"

	"github.com/souk/souk/internal/front/serve"
	"github.com/souk/souk/internal/front/web"
	"github.com/souk/souk/node/work"
	"github.com/souk/souk/protocol"
)

// A pageServer serves the operator's page, from when it is first asked for.
type pageServer struct {
	mu     sync.Mutex
	page   *web.Page
	server *serve.Server
	closed bool
}

// PageLink implements api.Daemon.
func (d *Daemon) PageLink() (string, error) {
	p := &d.page
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.closed {
		return "", work.ErrStopping()
	}
	if p.page == nil {
		// The port is not kept: a program that could foresee it could leave a service worker there.
		listener, err := net.Listen("tcp", "127.0.0.1:0")
		if err != nil {
			return "", protocol.Unavailable.Errorf("serve the page: %w", err)
		}
		p.page = web.New(d.Session(), listener.Addr().String())
		p.server = serve.Start(listener, nil, p.page, d.log)
		d.log.Info("the page is served", "addr", listener.Addr().String())
	}
	return p.page.Link(), nil
}

func (p *pageServer) close(ctx context.Context) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.closed = true; p.server != nil {
		p.server.Close(ctx)
	}
}
