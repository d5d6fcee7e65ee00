package main

import (
	"context"
	"crypto/ed25519"
	"errors"
	"fmt"
	"os/exec"
	"path/filepath"
	"strconv"
	"testing"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/souk/souk/examples/home/device"
	"github.com/souk/souk/internal/api"
	"github.com/souk/souk/internal/front/control"
	"github.com/souk/souk/internal/interop"
	"github.com/souk/souk/protocol"
	"github.com/souk/souk/protocol/msg"
)

const (
	hubMemory     = 80  // MiB
	envelopeBytes = 600 // about those of a task_request with 200 bytes in it
)

// labT lends a lab to what starts programs for tests.
type labT struct {
	testing.TB
	*lab
}

func (labT) Helper()                             {}
func (t labT) TempDir() string                   { return t.dir }
func (t labT) Cleanup(f func())                  { t.cleanUps = append(t.cleanUps, f) }
func (t labT) Fatalf(format string, args ...any) { t.check(fmt.Errorf(format, args...)) }

// startDevice returns when a device that has the capability "echo" waits for approval.
func (l *lab) startDevice(name, url string) *device.Device {
	d := device.Start(device.Config{
		Signer: msg.Ed25519(protocol.GenerateSigner()), Name: name, URL: url,
		Capabilities: []device.Capability{{
			ID: "echo", Type: "test", Summary: "Gives back what it gets", Input: map[string]string{"text": "string"},
			Run: func(_ context.Context, params jsontext.Value) (any, error) {
				var given map[string]string
				err := json.Unmarshal(params, &given)
				return given["text"], err
			},
		}},
	})
	l.cleanUps = append(l.cleanUps, d.Close)
	l.await(d, device.Pending)
	return d
}

func (l *lab) await(d *device.Device, status string) {
	ctx, cancel := context.WithTimeout(l.ctx, time.Minute)
	defer cancel()
	l.check(d.Await(ctx, status))
}

// echoTask has a device ask the hub, or another device, to echo a text.
func echoTask(ctx context.Context, from *device.Device, to msg.DID, text []byte) ([]byte, error) {
	request := msg.TaskRequest{Capability: "echo"}
	if to == from.Hub() {
		request.SetBody(text)
	} else {
		request.Params = fmt.Appendf(nil, `{"text":%q}`, text)
	}
	result, err := from.Task(ctx, to, request)
	if err != nil {
		return nil, err
	} else if result.Receipt == nil {
		return nil, errors.New("the result has no receipt")
	}
	output, _ := result.Output()
	return output, nil
}

// roundTripRows times a device's task, from its request to the checked result. The devices are
// in this process, and the hub and the broker each in their own.
func roundTripRows(l *lab) (rows []row) {
	_, err := exec.LookPath("mosquitto")
	l.check(err)
	broker := interop.StartBroker(labT{lab: l}, interop.BrokerOptions{})
	hub, plain := l.start("souk-hub", broker.Addr), l.start("plain-hub", broker.Addr)
	sign, verify, sync := l.partTimers()

	for i, way := range []struct{ name, hub, plain string }{
		{"WebSocket", hub.address, plain.address},
		{"mosquitto", broker.URL, broker.URL + "/" + plainPrefix},
	} {
		asker, server := l.startDevice(fmt.Sprint("asker", i), way.hub), l.startDevice(fmt.Sprint("server", i), way.hub)
		hub.do(job{})
		l.await(asker, device.Approved)
		l.await(server, device.Approved)
		link, err := device.Dial(l.ctx, way.plain, nil, msg.DIDOf(protocol.GenerateSigner().Key()))
		l.check(err)
		l.cleanUps = append(l.cleanUps, link.Close)
		unsigned := l.timeEchoes(envelopeBytes, func(ctx context.Context, text []byte) ([]byte, error) {
			if err := link.Send(ctx, text); err != nil {
				return nil, err
			}
			return link.Receive(ctx)
		})

		// A task's envelopes are its request, accept and result, and for a device's capability
		// a second request and result. The acks come too late to count.
		for _, load := range []struct {
			name             string
			to               msg.DID
			trips, envelopes float64
		}{
			{way.name + ", to the hub's tool", asker.Hub(), 1, 3},
			{way.name + ", to another device", server.DID(), 2, 5},
		} {
			tasks, before := 0.0, hub.do(job{}).Syncs
			got := inTurn(l.timeEchoes(200, func(ctx context.Context, text []byte) ([]byte, error) {
				tasks++
				return echoTask(ctx, asker, load.to, text)
			}), unsigned, sign, verify, sync)
			syncs := float64(hub.do(job{}).Syncs-before) / tasks
			const papers = 2 // the receipt and the settlement
			transport, signatures := load.trips*got[1], (load.envelopes+papers)*got[2]+load.envelopes*got[3]
			sum := transport + signatures + syncs*got[4]
			rows = append(rows,
				report(load.name, "ms", got[0], sum).atMost(3),
				report("  of the baseline, unsigned round trips", "ms", transport, sum),
				report("  signatures", "ms", signatures, sum),
				report(fmt.Sprintf("  %.1f syncs", syncs), "ms", syncs*got[4], sum),
			)
		}
	}
	return rows
}

// timeEchoes returns a contender that gives the median time of one echo, in milliseconds.
func (l *lab) timeEchoes(bytes int, echo func(context.Context, []byte) ([]byte, error)) func() float64 {
	p := player{echo: func(ctx context.Context, text []byte, _ bool) ([]byte, error) { return echo(ctx, text) }}
	return func() float64 {
		ctx, cancel := context.WithTimeout(l.ctx, time.Minute)
		defer cancel()
		done, err := p.do(ctx, job{Callers: 1, Bytes: bytes, Millis: 200})
		l.check(err)
		return done.MedianMillis
	}
}

// partTimers returns contenders for one bare signature, one check of it, and one sync of an
// append to a preallocated file, as the store makes to its log.
func (l *lab) partTimers() (sign, verify, sync func() float64) {
	public, private, err := ed25519.GenerateKey(nil)
	l.check(err)
	text := randomText(envelopeBytes)
	signature := ed25519.Sign(private, text)
	file, err := vfs.Default.Create(filepath.Join(l.dir, "log"), vfs.WriteCategoryUnspecified)
	l.check(err)
	l.cleanUps = append(l.cleanUps, func() { file.Close() })
	l.check(file.Preallocate(0, 4<<20))
	timed := func(do func()) func() float64 {
		return func() float64 {
			took := make([]float64, 100)
			for i := range took {
				began := time.Now()
				do()
				took[i] = time.Since(began).Seconds() * 1000
			}
			return median(took)
		}
	}
	return timed(func() { ed25519.Sign(private, text) }), timed(func() { ed25519.Verify(public, text, signature) }), timed(func() {
		_, err := file.Write(text)
		l.check(errors.Join(err, file.SyncData()))
	})
}

// crowdRows weighs the built program with many devices on WebSocket. Each is approved, asks
// the next for a task, and stays for a round of heartbeats.
func crowdRows(l *lab) []row {
	hub := l.startDaemon("hub", "--hub", "--hub-addr", "127.0.0.1:0")
	pid := strconv.Itoa(hub.status.PID)
	empty := memoryOf(pid)
	if empty == (memory{}) {
		return nil
	}
	devices := make([]*device.Device, hubDevices)
	for i := range devices {
		devices[i] = l.startDevice(fmt.Sprint("device", i), hub.status.Hub.URLs[0])
	}
	waiting, err := control.Do(l.ctx, hub.dir, api.Approvals, api.None{})
	l.check(err)
	for _, approval := range waiting {
		_, err := control.Do(l.ctx, hub.dir, api.Approve, api.IDRequest{ID: approval.ID})
		l.check(err)
	}
	for _, d := range devices {
		l.await(d, device.Approved)
	}
	for i, d := range devices {
		ctx, cancel := context.WithTimeout(l.ctx, time.Minute)
		text := randomText(200)
		echoed, err := echoTask(ctx, d, devices[(i+1)%len(devices)].DID(), text)
		cancel()
		if l.check(err); string(echoed) != string(text) {
			l.check(fmt.Errorf("device %d got %q", i, echoed))
		}
	}
	l.pause(time.Duration(hubDevices) * 70 * time.Millisecond) // 35 s, at the full size

	found, err := control.Do(l.ctx, hub.dir, api.Find, api.FindRequest{})
	if l.check(err); len(found.Tools) != hubDevices {
		l.check(fmt.Errorf("%d devices of %d are online", len(found.Tools), hubDevices))
	}
	full := memoryOf(pid)
	return []row{
		report(fmt.Sprintf("a hub with %d devices, peak memory, against the limit", hubDevices), "MiB", full.Peak, hubMemory).atMost(1),
		report("its memory at the end, to that with no device", "MiB", full.Now, empty.Now),
	}
}
