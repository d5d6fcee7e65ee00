package main

import (
	"bytes"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"os"
	"runtime/pprof"
	"slices"
	"sync/atomic"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
	"golang.org/x/sync/errgroup"
)

// roleVariable makes this program a worker. It then reads a setup and jobs from
// standard input, and answers each on standard output.
const roleVariable = "SOUK_BENCH_ROLE"

type setup struct {
	Dir, Peer, Profile string
}

// A job is a load to make. With no callers it only asks for the worker's memory.
type job struct {
	Callers int
	Bytes   int
	Millis  int
	Once    bool
	Stream  bool // one call, for a result of Bytes
}

type outcome struct {
	PerSecond    float64
	MedianMillis float64
	Memory       memory
	Syncs        int64 // so far, if the role counts them
}

// A player is a role, once it is ready.
type player struct {
	address string
	echo    func(ctx context.Context, text []byte, once bool) ([]byte, error)
	stream  func(ctx context.Context, bytes int) error
	prepare func(ctx context.Context) error // before each job, if set
	syncs   *atomic.Int64
	close   func() error
}

var roles = map[string]func(context.Context, setup) (player, error){
	"souk-provider": soukProvider,
	"souk-consumer": soukConsumer,
	"souk-seller":   soukSeller,
	"souk-buyer":    soukBuyer,
	"souk-gateway":  soukGateway,
	"souk-hub":      soukHub,
	"plain-hub":     plainHub,
	"mcp-server":    mcpServer,
	"mcp-client":    mcpClient,

	"hypercall-client": hypercallClient,
	"http-echo":        httpEcho,
	"blind-front":      blindFront,
	"blind-backend":    blindBackend,
}

func playRole(role string) error {
	ctx := context.Background()
	jobs, answers := jsontext.NewDecoder(os.Stdin), jsontext.NewEncoder(os.Stdout)
	var s setup
	if err := json.UnmarshalDecode(jobs, &s); err != nil {
		return err
	}
	p, err := roles[role](ctx, s)
	if err != nil {
		return err
	}
	defer p.close()
	if s.Profile != "" {
		file, err := os.Create(s.Profile)
		if err != nil {
			return err
		}
		defer file.Close()
		pprof.StartCPUProfile(file)
		defer pprof.StopCPUProfile()
	}
	for answer := any(p.address); ; {
		if err := json.MarshalEncode(answers, answer); err != nil {
			return err
		}
		var j job
		if err := json.UnmarshalDecode(jobs, &j); errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
		if p.prepare != nil {
			if err := p.prepare(ctx); err != nil {
				return err
			}
		}
		done, err := p.do(ctx, j)
		if err != nil {
			return err
		}
		done.Memory = readMemory()
		if p.syncs != nil {
			done.Syncs = p.syncs.Load()
		}
		answer = done
	}
}

// maxCalls bounds each caller's loop, as the job's time also does.
const maxCalls = 1_000_000

func (p player) do(ctx context.Context, j job) (outcome, error) {
	began := time.Now()
	if j.Stream {
		err := p.stream(ctx, j.Bytes)
		return outcome{PerSecond: float64(j.Bytes) / time.Since(began).Seconds()}, err
	}
	took := make([][]float64, j.Callers)
	group, ctx := errgroup.WithContext(ctx)
	for i := range took {
		group.Go(func() error {
			text := randomText(j.Bytes)
			for len(took[i]) < maxCalls && time.Since(began) < time.Duration(j.Millis)*time.Millisecond {
				sent := time.Now()
				echoed, err := p.echo(ctx, text, j.Once)
				if err != nil {
					return err
				}
				if !bytes.Equal(echoed, text) {
					return fmt.Errorf("the echo of %d bytes came back changed", len(text))
				}
				took[i] = append(took[i], time.Since(sent).Seconds()*1000)
			}
			return nil
		})
	}
	err := group.Wait()
	all := slices.Concat(took...)
	return outcome{PerSecond: float64(len(all)) / time.Since(began).Seconds(), MedianMillis: median(all)}, err
}

func randomText(size int) (text []byte) {
	for len(text) < size {
		text = append(text, rand.Text()...)
	}
	return text[:size]
}
