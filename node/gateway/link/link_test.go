package link

import (
	"bytes"
	"errors"
	"io"
	"net"
	"os"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/souk/souk/protocol"
)

const origin = "https://gateway.example"

var gateway, party = protocol.NewSigner([32]byte{1}), protocol.NewSigner([32]byte{2})

func connect(t *testing.T, to Place, peer protocol.Key) (dialled, accepted *Link, err error) {
	near, far := net.Pipe()
	done := make(chan *Link)
	go func() {
		l, _ := Accept(t.Context(), far, RoleSession, Hello{}, gateway, peer, func(o string) bool { return o == origin })
		done <- l
	}()
	dialled, err = Join(t.Context(), near, to, RoleSession, party)
	if accepted = <-done; accepted != nil {
		t.Cleanup(func() { dialled.Close(); accepted.Close() })
	}
	return dialled, accepted, err
}

func sessions(t *testing.T) (opened, accepted *Session) {
	near, far, err := connect(t, Place{URL: origin}, protocol.Key{})
	if err != nil {
		t.Fatal(err)
	}
	opened, _ = near.Open(t.Context())
	accepted, _ = far.Accept()
	return opened, accepted
}

func TestALinkIsOnlyBetweenThoseItNames(t *testing.T) {
	for name, c := range map[string]struct {
		to   Place
		peer protocol.Key
		want error
	}{
		"by URL":                {Place{URL: origin}, protocol.Key{}, nil},
		"by libp2p":             {Place{Key: gateway.Key()}, party.Key(), nil},
		"another gateway's key": {Place{URL: origin, Key: party.Key()}, protocol.Key{}, protocol.Mismatch},
		"proxied from a URL":    {Place{URL: "https://other.example"}, protocol.Key{}, protocol.Unauthorized},
		"proxied from a stream": {Place{Key: gateway.Key()}, protocol.Key{}, protocol.Unauthorized},
		"proxied by a peer":     {Place{Key: gateway.Key()}, protocol.Key{9}, protocol.Unauthorized},
	} {
		dialled, accepted, err := connect(t, c.to, c.peer)
		if !errors.Is(err, c.want) || (accepted != nil) != (err == nil) || err == nil && (dialled.Peer != gateway.Key() || accepted.Peer != party.Key()) {
			t.Errorf("%s: %v", name, err)
		}
	}
}

func TestSilenceEndsAGreeting(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		near, far := net.Pipe()
		go io.Copy(io.Discard, near)
		start := time.Now()
		if _, err := Accept(t.Context(), far, RoleSession, Hello{}, gateway, party.Key(), nil); err == nil || time.Since(start) != ProveWithin {
			t.Fatalf("after %v: %v", time.Since(start), err)
		}
	})
}

func TestReadingGoesOnAfterADeadlineAndAClose(t *testing.T) {
	a, b := sessions(t)
	a.stream.Write([]byte{0, 0, 0, 2, 'h'})
	b.SetReadDeadline(time.Now().Add(20 * time.Millisecond))
	if _, _, err := b.Read(); !errors.Is(err, os.ErrDeadlineExceeded) || a.ID() != b.ID() {
		t.Fatal(err)
	}
	b.SetReadDeadline(time.Time{})
	a.stream.Write([]byte{'i'})
	a.WriteControl(Abort(protocol.Limit))
	a.Close()
	for b.WriteCargo(make([]byte, MaxCargo)) == nil { // until the close has come
	}
	if cargo, _, err := b.Read(); string(cargo) != "hi" {
		t.Fatalf("got %q, %v", cargo, err)
	} else if c, err := b.ReadControl(); err != nil || !errors.Is(c.Err(), protocol.Limit) {
		t.Fatalf("got %v, %v", c, err)
	} else if _, _, err := b.Read(); err != io.EOF {
		t.Fatal(err)
	}
}

func TestLimits(t *testing.T) {
	a, b := sessions(t)
	large := &Control{Type: TypeChange, Change: strings.Repeat("x", MaxQuestion)}
	go b.Send(large)
	if c, err := a.ReadControl(); err != nil || c.Change != large.Change || a.link.Arriving.Load() != 0 {
		t.Fatalf("a large answer: %v", err)
	}
	go a.Send(large)
	if _, err := b.ReadControl(); !errors.Is(err, protocol.TooLarge) {
		t.Fatalf("a large question: %v", err)
	}
	go func() {
		for _, err := b.link.Accept(); err == nil; _, err = b.link.Accept() {
		}
	}()
	for i := 1; i <= MaxSessions; i++ {
		if _, err := a.link.Open(t.Context()); errors.Is(err, protocol.Limit) != (i == MaxSessions) {
			t.Fatalf("with %d open: %v", i, err)
		}
	}
}

func TestALinkThatIsNotServedHoldsFewSessions(t *testing.T) {
	a, b := sessions(t)
	for range 4 * backlog { // a reset lets the opener start another, and what it sent may still be held
		s, _ := a.link.Open(t.Context())
		s.Send(&Control{Type: TypeCancel})
		s.Reset()
	}
	a.Send(&Control{Type: TypeCancel})
	b.Read() // so all of that has arrived
	b.link.Accept()
	last, _ := a.link.Open(t.Context())
	for held := 1; ; held++ {
		if s, err := b.link.Accept(); err != nil || held > backlog {
			t.Fatalf("it held over %d sessions (%v)", backlog, err)
		} else if s.ID() == last.ID() {
			return
		}
	}
}

func FuzzRead(f *testing.F) {
	f.Add([]byte("\x00\x00\x00\x02hi\x01\x00\x00\x10{\"type\":\"abort\"}"))
	f.Add([]byte("\x01\xff\xff\xff"))
	f.Add([]byte("\x02\x00\x00\x00"))
	f.Fuzz(func(t *testing.T, stream []byte) {
		a, b := sessions(t)
		go func() { a.stream.Write(stream); a.Close() }()
		for {
			cargo, c, err := b.Read()
			if err != nil {
				return
			} else if (c == nil) == (len(cargo) == 0) || !bytes.Contains(stream, cargo) || c != nil && strings.ContainsFunc(c.Err().Error(), protocol.IsControl) {
				t.Fatalf("got %q and %v", cargo, c)
			}
		}
	})
}

func TestParsePlace(t *testing.T) {
	for text, want := range map[string]string{
		" WSS://Gateway.example:443/gateway/session\r\n": origin, "ws://127.0.0.1:8/": "http://127.0.0.1:8",
		"ws://gateway.example": "", origin + "/x": "", origin + "#key": "", "ftp://x": "", "name": "",
	} {
		if got, err := ParsePlace(text); got.URL != want || (err != nil) != (want == "") {
			t.Errorf("%q gave %v, %v", text, got, err)
		}
	}
}

func FuzzParsePlace(f *testing.F) {
	f.Add("wss://gateway.example#" + gateway.Key().String())
	f.Add(gateway.Key().DID())
	f.Fuzz(func(t *testing.T, text string) {
		if p, err := ParsePlace(text); err == nil && p.URL != "" && !strings.HasPrefix(p.URL, "http") {
			t.Fatalf("got %v", p)
		}
	})
}
