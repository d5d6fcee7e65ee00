package main

import (
	_ "embed"
	"fmt"
	"os"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"
)

// scaleScript is what suite scale does. Its head says how to read it.
//
//go:embed scale.txt
var scaleScript string

// What a line's first character says of it. With none, the step must not slow with size.
const (
	untimed  = '-'
	reported = '~'
	whole    = '='
	excused  = '!'
)

// A step is one line of the script.
type step struct {
	mark  byte
	text  string
	keeps []string // NAME=member
}

// An act is steps that are played in order, so many times.
type act struct {
	times int
	steps []step
}

func parseScript(script string) (acts []act) {
	for line := range strings.Lines(script) {
		line = strings.TrimSpace(line)
		if times, starts := strings.CutPrefix(line, "times "); starts {
			acts = append(acts, act{times: sure(strconv.Atoi(times))})
		} else if line != "" && line[0] != '#' {
			var s step
			if line[1] == ' ' {
				s.mark, line = line[0], line[2:]
			}
			text, keeps, _ := strings.Cut(line, " -> ")
			s.text, s.keeps = text, strings.Fields(keeps)
			acts[len(acts)-1].steps = append(acts[len(acts)-1].steps, s)
		}
	}
	return acts
}

// scaleSuite times all that can be asked of the built program, on a large node against a new one.
func scaleSuite(l *lab) []row {
	acts := parseScript(scaleScript)
	rows := coverageRows(l, acts)
	model := l.serveModel()
	sides := []*side{newSide(world{l, "large", largeSize}, model), newSide(world{l, "new", newSize}, model)}

	steps, worked := 0, 0
	for _, a := range acts {
		for i, measured := range a.play(sides) {
			steps++
			if measured.failure != nil {
				fmt.Fprintf(os.Stderr, "%s: %v\n", a.steps[i].text, measured.failure)
				continue
			}
			worked++
			rows = append(rows, measured.rows...)
		}
	}
	return append(rows, report("lines of the script that worked, of all", "lines", float64(worked), float64(steps)).atLeast(1))
}

// A measurement is what came of one step.
type measurement struct {
	rows    []row
	failure error
}

// play takes each step on both sides by turns. One that has failed is not tried again.
func (a act) play(sides []*side) []measurement {
	measured := make([]measurement, len(a.steps))
	samples := make([][2][]float64, len(a.steps))
	for round := range a.times {
		for i, s := range a.steps {
			if measured[i].failure != nil || s.mark == excused {
				continue
			}
			measured[i].failure = attempt(func() {
				if s.mark == whole {
					measured[i].rows = sides[0].growthRows(s.text)
					return
				}
				for _, j := range []int{round % 2, 1 - round%2} { // the second finds the caches warm
					samples[i][j] = append(samples[i][j], sides[j].take(s))
				}
			})
		}
	}
	for i, s := range a.steps {
		if s.mark != 0 && s.mark != reported {
			continue
		}
		r := report(s.name(), "ms", median(samples[i][0]), median(samples[i][1]))
		if strings.HasPrefix(s.text, "memory") {
			r.Unit = "MiB"
		}
		if s.mark == 0 {
			r = r.atMost(2)
		}
		measured[i].rows = []row{r}
	}
	return measured
}

var jsonArgument = regexp.MustCompile(` (--json|--passphrase-file.*|\{.*)`)

func (s step) name() string { return jsonArgument.ReplaceAllString(s.text, "") }

// growthRows holds a command that prints everything against the same with its last
// argument, which leaves a tenth.
func (s *side) growthRows(text string) []row {
	args := strings.Fields(s.facts.fill(text))[1:]
	tenthMillis, tenthMemory := s.weigh(args)
	allMillis, allMemory := s.weigh(args[:len(args)-1])
	name := strings.Join(slices.Insert(args[:len(args)-1], 0, "souk"), " ")
	return []row{
		report(name+", against ten times a tenth", "ms", allMillis, 10*tenthMillis).atMost(1.5),
		report("  its memory and the node's, against a tenth", "MiB", allMemory, tenthMemory).atMost(1.5),
	}
}

// weigh returns how long a command takes, and the most that it and the node have resident.
func (s *side) weigh(args []string) (millis, most float64) {
	var watching sync.WaitGroup
	ended := make(chan struct{})
	defer watching.Wait()
	defer close(ended)
	began := time.Now()
	s.watch(func(p *os.Process) {
		watching.Go(func() {
			for {
				most = max(most, memoryOf(strconv.Itoa(p.Pid)).Now+memoryOf(strconv.Itoa(s.status.PID)).Now)
				select {
				case <-ended:
					return
				case <-time.After(10 * time.Millisecond):
				}
			}
		})
	}, args...)
	millis = time.Since(began).Seconds() * 1000
	return // with most as the watcher leaves it
}
