package daemon

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/souk/souk/internal/config"
	"github.com/souk/souk/protocol"
	"github.com/souk/souk/protocol/tool"
)

// shareStored shares the tools in the settings. One that cannot be shared does
// not keep the node from starting; status says why it is missing.
func (d *Daemon) shareStored() {
	for _, name := range slices.Sorted(maps.Keys(d.config.Tools)) {
		d.serve(name, d.config.Tools[name])
	}
}

// unshareRemoved ends the shares that have left the file since it was loaded: until the node
// answers on its socket, `souk unshare` can only edit that.
func (d *Daemon) unshareRemoved(loaded config.Config) {
	stored, err := config.Load(d.dir)
	if err != nil {
		return // then no command has edited it either
	}
	for name := range loaded.Tools {
		if _, kept := stored.Find(name); kept {
			continue
		} else if err := d.Unshare(name); err != nil && !errors.Is(err, protocol.NotFound) {
			d.log.Error("a tool that has left the settings is still shared", "tool", name, "error", err)
		}
	}
}

// serve puts a stored tool on the shelf, or takes it off and notes why.
func (d *Daemon) serve(name string, entry config.Tool) {
	b, err := d.build(name, entry)
	if err == nil {
		err = d.install(b)
	}
	if err != nil {
		d.log.Error("a tool is not shared", "tool", name, "error", err)
		d.uninstall(name) // it may never have been there
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	if delete(d.unserved, name); err != nil {
		d.unserved[name] = err
	}
}

// Share implements api.Daemon.
func (d *Daemon) Share(ctx context.Context, name string, entry config.Tool) error {
	if err := entry.Check(name); err != nil {
		return err
	}
	b, err := d.build(name, entry)
	if err == nil {
		err = d.change(name, &entry, func() error { return d.install(b) })
	}
	if err == nil && b.set != nil {
		select {
		case <-b.set.reported:
		case <-time.After(firstReport):
		case <-ctx.Done():
		}
	}
	return err
}

// Unshare implements api.Daemon.
func (d *Daemon) Unshare(name string) error {
	return d.change(name, nil, func() error {
		c, _ := d.Config()
		_, loaded := c.Find(name)
		written, _ := config.HasTool(d.dir, name) // the file may have been edited since the start; change reports a mistake in it
		err := d.uninstall(name)
		if (loaded || written) && errors.Is(err, protocol.NotFound) {
			return nil // it never got onto the shelf
		}
		return err
	})
}

// install puts what was built in the place of any share of its name.
func (d *Daemon) install(b built) error {
	name := b.tool.Name
	if err := d.node.Shelf().CheckTerms(b.tool); err != nil {
		return err
	}
	if b.set != nil {
		if err := d.uninstall(name); errors.Is(err, protocol.Unavailable) {
			return err
		}
		d.mu.Lock()
		defer d.mu.Unlock()
		d.sets[tool.Fold(name)] = b.set
		b.set.start()
		return nil
	}
	// A set of this name ends only once the tool has its place, so that a refusal loses nothing.
	d.mu.Lock()
	err := d.checkFree(name, name)
	if err == nil {
		err = d.node.Share(b.tool)
	}
	if s := d.sets[tool.Fold(name)]; err == nil && s != nil {
		delete(s.shared, tool.Fold(name)) // a model may have had the name of its share
	}
	d.mu.Unlock()
	if err == nil {
		d.closeSet(name)
	}
	return err
}

// uninstall takes a share's tools off the shelf.
func (d *Daemon) uninstall(name string) error {
	if d.closeSet(name) {
		return nil
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	if s := d.setWith(name); s != nil {
		return protocol.Conflict.Errorf("%q is only one tool of the share %q", name, s.terms.Name).
			WithHint("unshare all of that, or share it again with --only and the tools to keep")
	}
	return d.node.Unshare(name)
}

func (d *Daemon) closeSet(name string) (found bool) {
	d.mu.Lock()
	s := d.sets[tool.Fold(name)]
	d.mu.Unlock()
	if s != nil {
		s.close()
		d.mu.Lock()
		defer d.mu.Unlock()
		delete(d.sets, tool.Fold(name))
	}
	return s != nil
}

// change makes the node, the settings file and d agree on one tool.
func (d *Daemon) change(name string, entry *config.Tool, apply func() error) error {
	d.sharing.Lock()
	defer d.sharing.Unlock()
	tried, applied := false, false
	err := config.SaveTool(d.dir, name, entry, func() error {
		err := apply()
		tried, applied = true, err == nil
		return err
	})
	if !tried && entry == nil { // a file that cannot be edited must not keep a tool shared
		applied = apply() == nil
	}
	if !applied {
		return err
	}
	defer d.retrySkipped()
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
