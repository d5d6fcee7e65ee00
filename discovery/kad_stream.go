package discovery

import (
	"bytes"
	"context"
	"encoding/binary"

	"github.com/libp2p/go-libp2p/core/host"
	p2p "github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/peer"
	p2pproto "github.com/libp2p/go-libp2p/core/protocol"

	"github.com/souk/souk/node/network"
)

// maxKadRequest leaves room to say why a record is too large.
const maxKadRequest = 2 * maxStoredManifest

// A kadHost puts the DHT's streams under the node's limits. By itself the library sets 4 MiB
// aside for any stream that announces as much.
type kadHost struct{ host.Host }

func (h kadHost) SetStreamHandler(id p2pproto.ID, handler p2p.StreamHandler) {
	h.Host.SetStreamHandler(id, func(s p2p.Stream) { handler(&kadStream{Stream: s, limit: maxKadRequest}) })
}

func (h kadHost) NewStream(ctx context.Context, id peer.ID, protocols ...p2pproto.ID) (p2p.Stream, error) {
	s, err := h.Host.NewStream(ctx, id, protocols...)
	if err != nil {
		return nil, err
	}
	return &kadStream{Stream: s, limit: p2p.MessageSizeMax}, nil
}

// A kadStream shows its reader a message only once all of it has come.
type kadStream struct {
	p2p.Stream
	limit  int
	unread bytes.Reader
}

func (s *kadStream) Read(p []byte) (int, error) {
	if s.unread.Len() == 0 {
		message, err := network.ReadMessage(s.Stream, s.limit)
		if err != nil {
			return 0, err
		}
		s.unread.Reset(append(binary.AppendUvarint(nil, uint64(len(message))), message...))
	}
	n, err := s.unread.Read(p)
	if s.unread.Len() == 0 {
		s.unread.Reset(nil)
	}
	return n, err
}

func (s *kadStream) Write(p []byte) (int, error) {
	release, err := network.Reserve(s.Stream, len(p))
	if err != nil {
		return 0, err
	}
	defer release()
	return s.Stream.Write(p)
}
