package daemon

import (
	"cmp"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"

	"github.com/souk/souk/internal/backend/command"
	"github.com/souk/souk/internal/backend/httptool"
	"github.com/souk/souk/internal/config"
	"github.com/souk/souk/protocol"
	"github.com/souk/souk/protocol/tool"
)

// commandConcurrency is how many processes of one command run at once, unless
// its operator says otherwise.
const commandConcurrency = 16

// shareStored shares the tools in the settings. One that cannot be shared does
// not keep the node from starting; status says why it is missing.
func (d *Daemon) shareStored() {
	for _, name := range slices.Sorted(maps.Keys(d.config.Tools)) {
		d.serve(name, d.config.Tools[name])
	}
}

// serve puts a stored tool on the shelf, or takes it off and notes why.
func (d *Daemon) serve(name string, entry config.Tool) {
	t, err := d.build(name, entry)
	if err == nil {
		err = d.node.Share(t)
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	if delete(d.unserved, name); err != nil {
		d.log.Error("a tool is not shared", "tool", name, "error", err)
		d.node.Unshare(name) // it may never have been there
		d.unserved[name] = err
	}
}

// Share implements api.Daemon.
func (d *Daemon) Share(name string, entry config.Tool) error {
	if err := entry.Check(name); err != nil {
		return err
	}
	t, err := d.build(name, entry)
	if err != nil {
		return err
	}
	return d.change(name, &entry, func() error { return d.node.Share(t) })
}

// Unshare implements api.Daemon.
func (d *Daemon) Unshare(name string) error {
	return d.change(name, nil, func() error {
		c, _ := d.Config()
		err := d.node.Unshare(name)
		if _, stored := c.Find(name); stored {
			return nil // even if it never got onto the shelf
		}
		return err
	})
}

// change makes the node, the settings file and d agree on one tool.
func (d *Daemon) change(name string, entry *config.Tool, apply func() error) error {
	d.sharing.Lock()
	defer d.sharing.Unlock()
	applied := false
	err := config.SaveTool(d.dir, name, entry, func() error {
		err := apply()
		applied = err == nil
		return err
	})
	if !applied {
		return err
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	if old, ok := d.config.Find(name); ok {
		delete(d.config.Tools, old)
		delete(d.unserved, old)
	}
	if entry != nil {
		if d.config.Tools == nil {
			d.config.Tools = map[string]config.Tool{}
		}
		d.config.Tools[name] = *entry
	}
	if err != nil {
		return fmt.Errorf("the change to %q holds only until the node stops, since it could not be saved: %w", name, err)
	}
	return nil
}

// build makes the tool that an entry describes.
func (d *Daemon) build(name string, entry config.Tool) (tool.Tool, error) {
	timeout, _ := entry.Duration()
	t := tool.Tool{
		Name: name, About: entry.About, Type: entry.Type, Public: entry.Public, Safe: entry.Safe,
		Concurrency: entry.Concurrency, Timeout: timeout,
	}
	for _, text := range entry.To {
		key, err := protocol.ParseKey(text)
		if err != nil {
			return t, err
		}
		t.To = append(t.To, key)
	}

	var backend interface {
		tool.Handler
		Schema() string
	}
	var err error
	if entry.URL != "" {
		backend, err = httptool.New(httptool.Config{URL: entry.URL, Method: entry.Method, Headers: entry.Headers})
	} else {
		backend, err = d.command(entry)
		t.Concurrency = cmp.Or(t.Concurrency, commandConcurrency)
	}
	if err != nil {
		return t, err
	}
	t.Handler, t.Params = backend, cmp.Or(entry.Schema, backend.Schema())
	return t, nil
}

func (d *Daemon) command(entry config.Tool) (*command.Tool, error) {
	// With SOUK_DIR, a command's own `souk call` reaches this node.
	env, err := command.Environment(os.Environ(), append([]string{"SOUK_DIR=" + d.dir}, entry.Env...))
	if err != nil {
		return nil, err
	}
	dir := entry.Dir
	if !filepath.IsAbs(dir) {
		dir = filepath.Join(d.dir, dir)
	}
	return command.New(command.Config{Args: entry.Command, Dir: dir, Env: env, Log: d.log})
}
