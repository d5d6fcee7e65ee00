// Package daemon is the running program: it makes a node, its backends and its
// fronts out of the settings file.
package daemon

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"maps"
	"sync"
	"time"

	"github.com/souk/souk/internal/api"
	"github.com/souk/souk/internal/config"
	"github.com/souk/souk/internal/front/agent"
	"github.com/souk/souk/internal/front/control"
	"github.com/souk/souk/internal/front/metrics"
	"github.com/souk/souk/internal/front/serve"
	"github.com/souk/souk/node"
)

// Options say how to start.
type Options struct {
	Dir string // an absolute path
	// Adjust changes the stored settings. The change is kept if the node starts.
	Adjust func(*config.Settings) error
	// Console gets the log too, as text. It may be nil.
	Console io.Writer
}

// A Daemon is a node with its shared tools and its fronts.
type Daemon struct {
	dir     string
	log     *slog.Logger
	logFile io.Closer
	node    *node.Node

	control *control.Server
	agents  *agent.Front
	servers []*serve.Server
	urls    api.URLs
	pair    *certificate // nil until a server needs it
	hub     *hubLinks    // nil unless the node is a hub
	page    pageServer

	stopOnce sync.Once
	stopping chan struct{}
	patient  context.Context // ends when the stop is not to wait for calls
	hurry    context.CancelFunc

	sharing sync.Mutex // held while a tool is shared or unshared, and guards network
	network string     // the id of the one that the settings and tools are in line with

	mu       sync.Mutex
	config   config.Config
	unserved map[string]error
	sets     map[string]*set // by the share's folded name
	carried  []string
}

// Start returns when the node is ready. ctx bounds the start only.
func Start(ctx context.Context, options Options) (_ *Daemon, err error) {
	d := &Daemon{dir: options.Dir, stopping: make(chan struct{}), unserved: map[string]error{}, sets: map[string]*set{}}
	d.patient, d.hurry = context.WithCancel(context.Background())
	if d.config, err = config.Load(d.dir); err != nil {
		return nil, err
	}
	if err := options.Adjust(&d.config.Settings); err != nil {
		return nil, err
	}
	if err := d.config.Settings.Check(); err != nil {
		return nil, err
	}
	d.openLog(options.Console)
	defer func() {
		if err != nil {
			d.Close()
		}
	}()

	settings := d.config.Node(d.dir)
	settings.Log = d.log
	counts := metrics.New()
	settings.Watch = counts.Count
	// The tools are on the shelf before the first caller can come to look.
	settings.Prepare = func(n *node.Node) error {
		d.node = n
		d.shareStored()
		return nil
	}
	if d.node, err = node.Open(ctx, settings); err != nil {
		return nil, d.explain(err)
	}
	if err := errors.Join(d.serveAgents(), d.serveAHP(), d.serveHub(ctx), d.serveMetrics(counts)); err != nil {
		return nil, err
	}
	if err := config.EditSettings(d.dir, options.Adjust); err != nil {
		return nil, fmt.Errorf("keep the settings: %w", err)
	}
	d.noteCarried()
	loaded, _ := d.Config()
	if d.control, err = control.Serve(d.dir, d.Session(), d.log); err != nil {
		return nil, err
	}
	d.unshareRemoved(loaded)
	d.log.Info("the node is up", "key", d.node.Key())
	return d, nil
}

// Session returns what the operator's operations run on.
func (d *Daemon) Session() api.Session { return api.Session{Node: d.node, Daemon: d} }

// Config implements api.Daemon.
func (d *Daemon) Config() (config.Config, map[string]error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	return config.Config{Settings: d.config.Settings, Tools: maps.Clone(d.config.Tools)}, maps.Clone(d.unserved)
}

// Dir implements api.Daemon.
func (d *Daemon) Dir() string { return d.dir }

// Close ends the calls under way and releases the folder.
func (d *Daemon) Close() (err error) {
	ctx, cancel := context.WithTimeout(context.Background(), 2*time.Second)
	defer cancel()
	if d.control != nil {
		d.control.Close(ctx)
		d.log.Info("the node is stopping")
	}
	d.page.close(ctx)
	// A once-only call outlasts its request, so its server may close only after the node.
	closed := make(chan struct{})
	go func() {
		defer close(closed)
		for _, server := range d.servers {
			server.Close(ctx)
		}
	}()
	select {
	case <-closed:
	case <-ctx.Done():
	}
	if d.hub != nil {
		d.hub.close()
	}
	if d.agents != nil {
		d.agents.Close()
	}
	var halting sync.WaitGroup
	for _, s := range d.sets {
		halting.Go(s.halt)
	}
	halting.Wait()
	if d.node != nil {
		err = d.node.Close()
	}
	<-closed
	return errors.Join(err, d.logFile.Close())
}
