package main

import (
	"fmt"
	"os"
	"sync"
	"time"
)

// progress shows on a terminal that work goes on. Work that ends quickly shows
// nothing. The zero value is ready.
type progress struct {
	mu   sync.Mutex
	halt func() // nil when nothing is shown
}

// show starts to show what describe returns, which is asked afresh each time.
func (p *progress) show(describe func() string) {
	p.stop()
	if !isTerminal(os.Stderr) || os.Getenv("TERM") == "dumb" {
		return
	}
	quit, gone := make(chan struct{}), make(chan struct{})
	go func() {
		defer close(gone)
		const eraseLine = "\r\x1b[K"
		frames, began := []rune("⠋⠙⠹⠸⠼⠴⠦⠧⠇⠏"), time.Now()
		for i, wait := 0, 300*time.Millisecond; ; i, wait = i+1, 100*time.Millisecond {
			select {
			case <-quit:
				if i > 0 {
					fmt.Fprint(os.Stderr, eraseLine)
				}
				return
			case <-time.After(wait):
				fmt.Fprintf(os.Stderr, "%s%c %s (%v)", eraseLine, frames[i%len(frames)], describe(), time.Since(began).Truncate(time.Second))
			}
		}
	}()
	p.mu.Lock()
	defer p.mu.Unlock()
	p.halt = func() { close(quit); <-gone }
}

// say is show for words that do not change.
func (p *progress) say(words string) { p.show(func() string { return words }) }

// stop erases what was shown.
func (p *progress) stop() {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.halt != nil {
		p.halt()
		p.halt = nil
	}
}
