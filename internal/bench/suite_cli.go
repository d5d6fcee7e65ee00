package main

import (
	"crypto/rand"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"time"

	"github.com/go-json-experiment/json"

	"github.com/souk/souk/internal/api"
)

// cliSuite times whole commands of the built program, between two running nodes.
func cliSuite(l *lab) (rows []row) {
	provider := l.startDaemon("provider")
	consumer := l.startDaemon("consumer", "--peer", provider.status.Addrs[0])
	provider.run("share", "cat", "--public", "--about", "Gives back what it gets", "--", "cat")
	consumer.run("trust", provider.status.Key.String())

	// The baseline is the least that any command costs.
	timed := func(args ...string) func() float64 {
		return medianMillis(20, func() { consumer.run(args...) })
	}
	for _, args := range [][]string{
		{"call", "cat", "--data", string(randomText(200))},
		{"find", "gives"},
		{"rate", "last", "5"},
		{"status"},
	} {
		got := inTurn(timed(args...), timed("version"))
		rows = append(rows, report("souk "+args[0]+", against souk version", "ms", got[0], got[1]))
	}
	rows[0] = rows[0].atMost(2)

	const size = 256 << 20
	path := filepath.Join(l.dir, "large")
	large, err := os.Create(path)
	l.check(err)
	_, err = io.CopyN(large, rand.Reader, size)
	l.check(err)
	l.check(large.Close())
	rate := func(command func() *exec.Cmd) func() float64 {
		return func() float64 {
			began, process := time.Now(), command()
			out, err := process.StdoutPipe()
			l.check(err)
			l.check(process.Start())
			n, _ := io.Copy(io.Discard, out)
			if l.check(process.Wait()); n != size {
				l.check(fmt.Errorf("%d bytes came back, of %d", n, size))
			}
			return size / 1e6 / time.Since(began).Seconds()
		}
	}
	got := inTurn(
		rate(func() *exec.Cmd { return consumer.command("call", "cat", "--data", "@"+path) }),
		rate(func() *exec.Cmd { return exec.CommandContext(l.ctx, "sh", "-c", `cat "$0" | cat`, path) }),
	)
	return append(rows, report("256 MiB to cat and back, against a local pipe", "MB/s", got[0], got[1]))
}

// A daemon is a node that the built program runs.
type daemon struct {
	lab    *lab
	dir    string
	status api.NodeStatus
}

var givenProgram string // of the flag -program

func (l *lab) program() string {
	if givenProgram != "" {
		return givenProgram
	}
	return l.build("cmd/souk")
}

// build builds one of the module's programs as a release is built, once for the suite.
func (l *lab) build(pkg string) string {
	path := filepath.Join(l.dir, filepath.Base(pkg)+".exe")
	if _, err := os.Stat(path); err != nil {
		build := exec.CommandContext(l.ctx, "go", "build", "-ldflags=-s -w", "-o", path, "github.com/souk/souk/"+pkg)
		build.Stderr = os.Stderr
		l.check(build.Run())
	}
	return path
}

// startDaemon starts a node in the benchmarks' open network.
func (l *lab) startDaemon(name string, flags ...string) *daemon {
	return l.startPrivate(name, append(flags, "--network", "bench")...)
}

// startPrivate leaves the network as the folder has it.
func (l *lab) startPrivate(name string, flags ...string) *daemon {
	d := &daemon{lab: l, dir: filepath.Join(l.dir, name)}
	up := append([]string{"up", "--detach", "--json", "--listen", "/ip4/127.0.0.1/tcp/0"}, flags...)
	l.check(json.Unmarshal(d.run(up...), &d.status))
	l.cleanUps = append(l.cleanUps, func() { exec.Command(l.program(), "--dir", d.dir, "down").Run() })
	return d
}

func (d *daemon) command(args ...string) *exec.Cmd {
	return exec.CommandContext(d.lab.ctx, d.lab.program(), append([]string{"--dir", d.dir}, args...)...)
}

// run returns the start of what a command prints.
func (d *daemon) run(args ...string) []byte { return d.watch(func(*os.Process) {}, args...) }

// watch is run, and tells started of the command's process.
func (d *daemon) watch(started func(*os.Process), args ...string) []byte {
	var printed, complaint head
	command := d.command(args...)
	command.Stdout, command.Stderr = &printed, &complaint
	d.lab.check(command.Start())
	started(command.Process)
	if err := command.Wait(); err != nil {
		d.lab.check(fmt.Errorf("souk %s: %w: %.2000s%s", args[0], err, printed, complaint))
	}
	return printed
}

// A head keeps the first MiB that is written to it.
type head []byte

func (h *head) Write(p []byte) (int, error) {
	*h = append(*h, p[:min(len(p), 1<<20-len(*h))]...)
	return len(p), nil
}
