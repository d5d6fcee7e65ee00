package daemon

import (
	"context"
	"time"
)

// Stop implements api.Daemon.
func (d *Daemon) Stop(now bool) (within time.Duration) {
	d.stopOnce.Do(func() { close(d.stopping) })
	if now {
		d.hurry()
		return 0
	}
	return d.stopWithin()
}

// Stopping returns a channel that Stop closes. The program should then call Drain, and Close.
func (d *Daemon) Stopping() <-chan struct{} { return d.stopping }

func (d *Daemon) stopWithin() time.Duration {
	d.mu.Lock()
	defer d.mu.Unlock()
	within, _ := d.config.StopWithin()
	return within
}

// Drain refuses new calls, and waits for those under way: for as long as the settings
// allow, or until Stop is told to stop now.
func (d *Daemon) Drain() {
	within := d.stopWithin()
	ctx, cancel := context.WithTimeout(d.patient, within)
	defer cancel()
	if served, made := d.node.Running(); served+made > 0 && ctx.Err() == nil {
		d.log.Info("the node lets its calls finish before it stops", "served", served, "made", made, "within", within.String())
	}
	if d.node.Drain(ctx) != nil {
		served, made := d.node.Running()
		d.log.Warn("the node stops with calls under way", "served", served, "made", made)
	}
}
