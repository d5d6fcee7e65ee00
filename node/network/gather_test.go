package network

import (
	"bytes"
	"io"
	"math/rand/v2"
	"net"
	"testing"
)

func TestGatheredWritesArriveWholeAndInOrder(t *testing.T) {
	near, far := net.Pipe()
	conn := &gatheringConn{Conn: near}
	sent := make([]byte, 4<<20)
	rand.NewChaCha8([32]byte{}).Read(sent)
	got := make(chan []byte)
	go func() {
		all, _ := io.ReadAll(io.LimitReader(far, int64(len(sent))))
		got <- all
	}()
	random := rand.New(rand.NewPCG(1, 2))
	for rest := sent; len(rest) > 0; {
		n := min(len(rest), random.IntN(1<<random.IntN(17))+1)
		if _, err := conn.Write(rest[:n]); err != nil {
			t.Fatal(err)
		}
		rest = rest[n:]
	}
	if !bytes.Equal(<-got, sent) {
		t.Error("the bytes changed on the way")
	}

	// A peer that has stopped reading holds up neither Close nor the next Write.
	conn.Write([]byte("unread"))
	conn.Close()
	if _, err := conn.Write([]byte("late")); err == nil {
		t.Error("a write after a failed one succeeded")
	}
}
