package main

import (
	"bufio"
	"context"
	_ "embed"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
)

//go:embed thermometer.js
var thermometer []byte

// A hall runs thermometer.js, and plays its sensor.
type hall struct {
	process *exec.Cmd
	sensor  io.Writer
	display *bufio.Scanner
}

// startHall keeps the thermometer's files in dir. Node.js must find the package mqtt by NODE_PATH.
func startHall(ctx context.Context, broker, dir string) *hall {
	script := filepath.Join(dir, "thermometer.cjs")
	check(os.WriteFile(script, thermometer, 0o600))
	process := exec.CommandContext(ctx, "node", script, broker, filepath.Join(dir, "thermometer.json"))
	process.Stderr = os.Stderr
	h := &hall{process, must(process.StdinPipe()), bufio.NewScanner(must(process.StdoutPipe()))}
	check(process.Start())
	h.await("did:key:")
	return h
}

func (h *hall) warmTo(degrees float64) { must(fmt.Fprintln(h.sensor, degrees)) }

// await returns the rest of the thermometer's next line that starts with prefix.
func (h *hall) await(prefix string) string {
	for h.display.Scan() {
		if rest, ok := strings.CutPrefix(h.display.Text(), prefix); ok {
			return rest
		}
	}
	panic("the thermometer has stopped")
}

func (h *hall) close() {
	_ = h.process.Process.Kill()
	_ = h.process.Wait()
}
