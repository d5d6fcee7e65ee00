package main

import (
	"context"
	"fmt"
	"io"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"slices"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/souk/souk/node/work"
)

// suiteTimeout bounds a suite, whatever goes wrong in it.
const suiteTimeout = 30 * time.Minute

// A lab is the folder and the processes of one suite. A step that fails ends the
// suite, so that suites can be written without error handling.
type lab struct {
	ctx      context.Context
	dir      string
	profiles string
	started  int
	cleanUps []func()
}

type failure struct{ error }

func runSuite(suite func(*lab) []row, profiles string) (rows []row, err error) {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt) // or its nodes would be left running
	defer stop()
	context.AfterFunc(ctx, stop) // a second interrupt ends the program
	ctx, cancel := context.WithTimeout(ctx, suiteTimeout)
	defer cancel()
	// Not the system's temporary folder, which may be in memory, where a sync is free.
	base, err := os.UserCacheDir()
	if err == nil {
		err = os.MkdirAll(base, 0o700)
	}
	if err != nil {
		return nil, err
	}
	l := &lab{ctx: ctx, profiles: profiles}
	if l.dir, err = os.MkdirTemp(base, "souk-bench-"); err != nil {
		return nil, err
	}
	defer func() {
		for _, cleanUp := range slices.Backward(l.cleanUps) {
			cleanUp()
		}
		os.RemoveAll(l.dir)
	}()
	err = attempt(func() { rows = suite(l) })
	return rows, err
}

// attempt returns the failure that ends do, if one does.
func attempt(do func()) (err error) {
	defer func() {
		if cause := recover(); cause != nil {
			failed, ok := cause.(failure)
			if !ok {
				panic(cause)
			}
			err = failed
		}
	}()
	do()
	return nil
}

func (l *lab) check(err error) {
	if err != nil {
		panic(failure{err})
	}
}

// pause waits, unless the suite is ended.
func (l *lab) pause(d time.Duration) {
	work.Pause(l.ctx, d)
	l.check(l.ctx.Err())
}

// A worker is this program in a process of its own, playing a role.
type worker struct {
	lab     *lab
	role    string
	jobs    io.WriteCloser
	answers *jsontext.Decoder
	address string // at which it serves, if it does
}

// start starts a worker that is to talk to peer, with more variables for its
// environment, and returns when it is ready.
func (l *lab) start(role, peer string, env ...string) *worker {
	self, err := os.Executable()
	l.check(err)
	l.started++
	name := fmt.Sprintf("%d-%s", l.started, role)
	process := exec.CommandContext(l.ctx, self)
	process.Env, process.Stderr = append(append(os.Environ(), env...), roleVariable+"="+role), os.Stderr
	w := &worker{lab: l, role: role}
	w.jobs, err = process.StdinPipe()
	l.check(err)
	answers, err := process.StdoutPipe()
	l.check(err)
	l.check(process.Start())
	l.cleanUps = append(l.cleanUps, func() {
		w.jobs.Close()
		process.Wait()
	})
	w.answers = jsontext.NewDecoder(answers)

	begin := setup{Dir: filepath.Join(l.dir, name), Peer: peer}
	if l.profiles != "" {
		begin.Profile = filepath.Join(l.profiles, name+".prof")
	}
	w.ask(begin, &w.address)
	return w
}

func (w *worker) ask(question, answer any) {
	w.lab.check(json.MarshalWrite(w.jobs, question))
	if err := json.UnmarshalDecode(w.answers, answer); err != nil {
		w.lab.check(fmt.Errorf("%s gave no answer: %w", w.role, err))
	}
}

func (w *worker) do(j job) (done outcome) {
	w.ask(j, &done)
	return done
}
