package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"slices"
	"strings"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/souk/souk/internal/api"
	"github.com/souk/souk/internal/daemon"
	"github.com/souk/souk/internal/front/control"
	"github.com/souk/souk/protocol"
	"github.com/souk/souk/store"
)

// How long a node may take to start or stop, and how often that is looked for.
const (
	patience  = time.Minute
	lookEvery = 10 * time.Millisecond
)

// folderInUse is store.ErrLocked as it comes from another process.
const folderInUse protocol.Kind = "folder-in-use"

// needNode starts the node in the background if none runs.
func (c *cli) needNode(ctx context.Context) error {
	_, err := control.Do(ctx, c.dir, api.Status, api.None{})
	if !errors.Is(err, control.ErrNoNode) {
		return err
	}
	if _, err := c.start(ctx, nil); err != nil {
		return err
	}
	c.note("Started a node in the background; `souk down` stops it.")
	return nil
}

// launch starts the node as a process of its own, with more arguments for `up`,
// and returns when it is ready.
func (c *cli) launch(ctx context.Context, args []string) (status api.NodeStatus, err error) {
	c.progress.say("starting the node")
	defer c.progress.stop()
	for deadline := time.Now().Add(patience); ; time.Sleep(lookEvery) {
		status, err = c.spawn(ctx, args)
		if !errors.Is(err, folderInUse) {
			return status, err
		}
		// Another command is starting or stopping the node. A program that has
		// the folder open as a library never answers, so do not wait long.
		for giveUp := time.Now().Add(5 * time.Second); store.IsOpen(c.dir); time.Sleep(lookEvery) {
			if theirs, failure := control.Do(ctx, c.dir, api.Status, api.None{}); failure == nil && len(args) == 0 {
				return theirs, nil
			} else if failure == nil || ctx.Err() != nil || time.Now().After(giveUp) {
				return status, err
			}
		}
		if time.Now().After(deadline) {
			return status, err
		}
	}
}

// spawn runs `up` apart from the terminal, and reads the one value that it prints:
// its status once it is ready, or its problem.
func (c *cli) spawn(ctx context.Context, args []string) (status api.NodeStatus, _ error) {
	self, err := os.Executable()
	if err == nil {
		err = store.Prepare(c.dir)
	}
	if err != nil {
		return status, err
	}
	// What the node cannot log, such as a crash, goes here.
	crashes, err := os.OpenFile(daemon.CrashPath(c.dir), os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	if err != nil {
		return status, store.Advise(err)
	}
	defer crashes.Close()

	// Every account can read a process's arguments, and a broker's URL may hold a password.
	var secret io.Reader
	args = slices.Clone(args)
	for i, arg := range args {
		if url, ok := strings.CutPrefix(arg, "--mqtt="); ok {
			args[i], secret = "--mqtt=-", strings.NewReader(url+"\n")
		}
	}
	child := exec.Command(self, append([]string{"up", "--background", "--json", "--dir", c.dir}, args...)...)
	child.Dir, child.Stdin, child.Stderr, child.SysProcAttr = c.dir, secret, crashes, detached()
	printed, err := child.StdoutPipe()
	if err == nil {
		err = child.Start()
	}
	if err != nil {
		return status, fmt.Errorf("start the node: %w", err)
	}
	defer context.AfterFunc(ctx, func() { child.Process.Kill() })()

	var problem protocol.Problem
	value, err := jsontext.NewDecoder(printed).ReadValue()
	if err == nil && json.Unmarshal(value, &problem) == nil && problem.Type == "" {
		err = json.Unmarshal(value, &status)
		c.noteCarried(status)
		return status, err
	}
	if ended := child.Wait(); problem.Type == "" {
		return status, protocol.Internal.Errorf("the node ended while starting: %v", ended).WithHint("see %s", crashes.Name())
	}
	return status, &problem
}

// noteCarried says which tools a node that has just started took to another network.
func (c *cli) noteCarried(status api.NodeStatus) {
	if len(status.Carried) > 0 && (status.Open || status.Others() > 0) {
		c.note("The node has moved to %s, which now sees your tools: %s.", describePlace(status.Place), strings.Join(status.Carried, ", "))
	}
}

// stopNode returns when the node has finished its calls and let go of its folder.
func (c *cli) stopNode(ctx context.Context) error { return c.stopAs(ctx, api.DownRequest{}) }

func (c *cli) stopAs(ctx context.Context, how api.DownRequest) error {
	c.progress.say("stopping the node")
	defer c.progress.stop()
	// The node may be gone before its answer arrives.
	stopping, err := control.Do(ctx, c.dir, api.Down, how)
	if err != nil && !errors.Is(err, protocol.OutcomeUnknown) {
		return err
	}
	within := time.Duration(stopping.Within * float64(time.Second))
	if stopping.Busy && within > 0 {
		c.note("Letting its calls finish, for up to %v; `souk down --now` cuts them short.", within)
	}
	for deadline := time.Now().Add(within + patience); store.IsOpen(c.dir); time.Sleep(lookEvery) {
		if ctx.Err() != nil || time.Now().After(deadline) {
			return protocol.Timeout.Errorf("the node has not stopped yet").WithHint("`souk logs` may say what it waits for")
		}
	}
	return nil
}
