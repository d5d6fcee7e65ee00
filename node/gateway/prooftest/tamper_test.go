package prooftest

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"sync/atomic"
	"testing"
	"time"

	"github.com/souk/souk/node/gateway/cargo"
	"github.com/souk/souk/node/gateway/link"
	"github.com/souk/souk/protocol/tool"
)

// onCargo does something to the nth message of cargo that goes to one party, and to the next.
func onCargo(to link.Role, n int, do func(nth, next []byte) [][]byte) edit {
	var held []byte
	return func(role link.Role, nth int, message []byte) [][]byte {
		switch {
		case role == to && nth == n:
			held = message
			return nil
		case role == to && nth == n+1:
			return do(held, message)
		}
		return [][]byte{message}
	}
}

// replacing swaps texts of one length in the control messages to one party.
func replacing(to link.Role, old, with string) edit {
	return func(role link.Role, nth int, message []byte) [][]byte {
		if role == to && nth == 0 {
			message = bytes.ReplaceAll(message, []byte(old), []byte(with))
		}
		return [][]byte{message}
	}
}

func TestAGatewayThatTampersMakesTheCallFail(t *testing.T) {
	w := newWorld(t)
	var runs atomic.Int32
	body := bytes.Repeat([]byte("0123456789"), 20_000)
	r := w.offer(t, "echo", 0, func(_ context.Context, out tool.Writer, r *tool.Request) error {
		runs.Add(1)
		all, err := io.ReadAll(r.Body)
		if err == nil {
			_, err = out.Write(all)
		}
		return err
	})
	r.Data = body
	key := must(w.provider.Network().Binding()).Encrypt.String()
	early := map[string]edit{ // the tool must not even start
		"alters the terms": replacing(link.RoleRegister, `"ceiling":"0"`, `"ceiling":"9"`),
		"swaps a key":      replacing(link.RoleSession, key, cargo.PublicKey([32]byte{7}).String()),
	}
	edits := map[string]edit{"alters the settlement": replacing(link.RoleSession, `"amount":"0"`, `"amount":"9"`)}
	for _, to := range []link.Role{link.RoleRegister, link.RoleSession} {
		early[fmt.Sprint("alters the handshake to ", to)] = func(role link.Role, nth int, message []byte) [][]byte {
			if role == to && nth == 1 {
				message[10] ^= 1
			}
			return [][]byte{message}
		}
		for name, do := range map[string]func(a, b []byte) [][]byte{
			"drops":    func(_, b []byte) [][]byte { return [][]byte{b} },
			"repeats":  func(a, b []byte) [][]byte { return [][]byte{a, a, b} },
			"reorders": func(a, b []byte) [][]byte { return [][]byte{b, a} },
			"alters":   func(a, b []byte) [][]byte { a[20] ^= 1; return [][]byte{a, b} },
		} {
			edits[fmt.Sprint(name, " cargo to ", to)] = onCargo(to, 3, do)
		}
	}
	edits["withholds the end"] = func(role link.Role, nth int, message []byte) [][]byte {
		if role == link.RoleSession && nth > 2 {
			return nil
		}
		return [][]byte{message}
	}
	fails := func(name string, tamper edit) {
		w.edit.Store(&tamper)
		defer w.edit.Store(nil)
		ctx, cancel := context.WithTimeout(t.Context(), 20*time.Second)
		defer cancel()
		got, err := w.consumer.Call(ctx, r)
		if t.Logf("%s: %v", name, err); err == nil || ctx.Err() != nil || got != nil && len(got.Data) > 0 {
			t.Errorf("a gateway that %s was not refused", name)
		}
	}
	// First, while the consumer has no registration at hand.
	fails("swaps a key", early["swaps a key"])
	delete(early, "swaps a key")
	for name, tamper := range early {
		fails(name, tamper)
	}
	if runs.Load() != 0 {
		t.Error("the tool ran without a handshake")
	}
	for name, tamper := range edits {
		fails(name, tamper)
	}
	// The tap itself spoils nothing.
	honest := onCargo(link.RoleSession, 3, func(a, b []byte) [][]byte { return [][]byte{a, b} })
	w.edit.Store(&honest)
	if got := must(w.consumer.Call(t.Context(), r)); !bytes.Equal(got.Data, body) {
		t.Error("an honest gateway's result is wrong")
	}
}

// A stuck writer takes nothing until it is let go.
type stuck struct{ reached, letGo chan struct{} }

func (s stuck) Write(p []byte) (int, error) {
	select {
	case s.reached <- struct{}{}:
	case <-s.letGo:
	}
	<-s.letGo
	return len(p), nil
}

func TestASlowConsumerStallsOnlyItsOwnCall(t *testing.T) {
	const size = 12 << 20
	w := newWorld(t)
	var written atomic.Int64
	large := w.offer(t, "large", 0, func(_ context.Context, out tool.Writer, _ *tool.Request) (err error) {
		for piece := make([]byte, 64<<10); err == nil && written.Load() < size; written.Add(int64(len(piece))) {
			_, err = out.Write(piece)
		}
		return err
	})
	small := w.offer(t, "small", 0, func(context.Context, tool.Writer, *tool.Request) error { return nil })
	output, done := stuck{make(chan struct{}), make(chan struct{})}, make(chan error)
	large.Output = output
	go func() {
		_, err := w.consumer.Call(t.Context(), large)
		done <- err
	}()
	<-output.reached
	for range 30 { // on the same two links
		must(w.consumer.Call(t.Context(), small))
	}
	if ahead := written.Load(); ahead > 4*link.Window {
		t.Errorf("%d bytes are waiting for the consumer", ahead)
	}
	close(output.letGo)
	check(t, <-done)
}
