package task

import (
	"bytes"
	"testing"
	"time"

	"github.com/go-json-experiment/json"

	"github.com/souk/souk/node/network"
	"github.com/souk/souk/protocol"
	"github.com/souk/souk/protocol/tool"
)

func (b *Board) Sweep(uptime time.Duration) { b.sweep(uptime) }

// LimitStrangers sets the bytes that are kept for each, until the test ends.
func LimitStrangers(t *testing.T, bytes int64) {
	before := strangersLimit
	strangersLimit.bytes = bytes
	t.Cleanup(func() { strangersLimit = before })
}

// Accounts returns how many accounts of either half hold anything.
func (b *Board) Accounts() (n int) {
	for _, r := range []*room{&b.room, &b.host.room} {
		r.mu.Lock()
		n += len(r.used) + len(r.paying)
		r.mu.Unlock()
	}
	return n
}

func FuzzFrame(f *testing.F) {
	f.Add([]byte(`{"size":2,"offset":7,"running":true,"head":{"content_type":"a/b"}}`), []byte("ab"))
	f.Add([]byte(`{"need":-1}`), []byte{})
	f.Add([]byte(`{"messages":[{"execute_timeout":1e300,"input":{"body_size":-1}}]}`), []byte{})
	f.Fuzz(func(t *testing.T, header, data []byte) {
		var stream bytes.Buffer
		network.WriteMessage(&stream, header)
		stream.Write(data)
		got, err := readFrame(&stream)
		if err != nil {
			return
		} else if !bytes.HasPrefix(data, got.News.data) || len(got.News.data) > chunkSize {
			t.Fatalf("read %q", got.News.data)
		}
		for _, raw := range got.Messages {
			var ts terms
			if json.Unmarshal(raw, &ts) == nil && ts.check(ts.Envelope.Consumer, ts.Envelope.Provider) == nil &&
				(ts.Input.size() < 0 || ts.timeout() < 0 || ts.timeout() > tool.MaxTimeout) {
				t.Fatalf("took %+v", ts)
			}
		}
	})
}

// Crowd takes bytes of the provider's room, as other strangers' tasks would.
func (b *Board) Crowd(bytes int64) {
	b.host.room.add(senderAccounts(protocol.Key{}, false), load{bytes: bytes})
}
