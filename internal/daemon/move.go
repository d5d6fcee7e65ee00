package daemon

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"github.com/souk/souk/internal/config"
	"github.com/souk/souk/protocol"
	"github.com/souk/souk/store"
)

// Moved implements api.Daemon.
func (d *Daemon) Moved() error {
	d.sharing.Lock()
	defer d.sharing.Unlock()
	if !d.noteNetwork() {
		return nil
	}
	forget := func(s *config.Settings) error {
		s.Network, s.Peers = "", nil
		return nil
	}
	d.mu.Lock()
	forget(&d.config.Settings)
	d.carried = nil
	d.mu.Unlock()

	c, unserved := d.Config()
	for _, name := range c.ForAll(false) {
		if unserved[name] != nil || d.node.Network().IsOpen() && !c.Tools[name].Public {
			d.serve(name, c.Tools[name])
		}
	}
	if err := config.EditSettings(d.dir, forget); err != nil {
		return fmt.Errorf("the node has moved, but network and peers must be taken out of its settings before its next start: %w", err)
	}
	return nil
}

// explain adds the way out to a refusal to start that the stored network setting caused.
func (d *Daemon) explain(refusal error) error {
	stored, _ := config.Load(d.dir)
	if stored.Network == "" || !errors.Is(refusal, protocol.Conflict) || store.Prepare(d.dir) != nil {
		return refusal
	}
	return protocol.ProblemOf(refusal).WithHint("`souk config unset network` lets it start; then, if you mean to go, run `souk network leave`")
}

// Carried implements api.Daemon.
func (d *Daemon) Carried() []string {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.carried
}

// noteCarried finds out whether the settings have put the node in another network
// than at its last start. They may have been changed by hand.
func (d *Daemon) noteCarried() {
	last, _ := os.ReadFile(d.networkFile())
	d.network = string(last)
	if d.noteNetwork() && len(last) > 0 {
		if d.carried = d.config.ForAll(d.node.Network().IsOpen()); len(d.carried) > 0 {
			d.log.Warn("the node is in another network than before, which sees these tools", "tools", d.carried)
		}
	}
}

// noteNetwork remembers which network the node is in, and reports whether that is news.
func (d *Daemon) noteNetwork() (changed bool) {
	id := d.node.Network().ID()
	if id == d.network {
		return false
	}
	d.network = id
	if err := store.WriteFile(d.networkFile(), []byte(id)); err != nil {
		d.log.Error("the network's id is not saved", "error", err)
	}
	return true
}

func (d *Daemon) networkFile() string { return filepath.Join(d.dir, "last-network") }
