package discovery

import (
	"context"
	"io"
	"time"

	pb "github.com/libp2p/go-libp2p-kad-dht/pb"
	p2p "github.com/libp2p/go-libp2p/core/network"
	p2pproto "github.com/libp2p/go-libp2p/core/protocol"
	"github.com/multiformats/go-multistream"
	"google.golang.org/protobuf/proto"

	"github.com/souk/souk/node/network"
	"github.com/souk/souk/protocol"
	"github.com/souk/souk/protocol/ahp"
)

// connect is the network's Connect. If that makes a new connection, connect may
// call early with it before the peer has been admitted. A request sent then travels
// with the greeting, so that a new peer answers in two round trips and not three.
// Its answer must not be read unless the peer is admitted.
func (d *Discovery) connect(ctx context.Context, key protocol.Key, addrs []string, early func(p2p.Conn)) error {
	if d.net.IsConnected(key) || !d.belongs(key) {
		return d.net.Connect(ctx, key, addrs...)
	}
	id, swarm, made := key.PeerID(), d.net.Host().Network(), make(chan p2p.Conn, 1)
	watcher := &p2p.NotifyBundle{ConnectedF: func(_ p2p.Network, conn p2p.Conn) {
		if conn.RemotePeer() == id {
			select {
			case made <- conn:
			default:
			}
		}
	}}
	swarm.Notify(watcher)
	defer swarm.StopNotify(watcher)
	admitted := make(chan error, 1)
	go func() { admitted <- d.net.Connect(ctx, key, addrs...) }()
	select {
	case conn := <-made:
		early(conn)
		return <-admitted
	case err := <-admitted:
		return err
	}
}

// belongs reports whether the node knows, before any greeting, that key may be on
// its network.
func (d *Discovery) belongs(key protocol.Key) bool {
	return (d.net.IsOpen() || d.net.IsMember(key)) && !d.net.IsBarred(key)
}

// An earlyRequest was sent on a connection that had yet to be admitted.
type earlyRequest struct {
	stream p2p.Stream
	reply  io.Reader
}

// sendEarly returns nil if it fails, and the request can then be sent as usual.
func sendEarly(ctx context.Context, conn p2p.Conn, id p2pproto.ID, request []byte) *earlyRequest {
	s, err := conn.NewStream(ctx)
	if err != nil {
		return nil
	}
	s.SetDeadline(time.Now().Add(exchangeTimeout))
	talk := multistream.NewMSSelect(s, id)
	if s.SetProtocol(id) != nil || network.WriteMessage(talk, request) != nil {
		s.Reset()
		return nil
	}
	return &earlyRequest{s, network.Through(talk, s)}
}

func (e *earlyRequest) answer(ctx context.Context, limit int) ([]byte, error) {
	defer context.AfterFunc(ctx, e.abandon)()
	defer e.stream.Close()
	return network.ReadMessage(e.reply, limit)
}

func (e *earlyRequest) abandon() {
	if e != nil {
		e.stream.Reset()
	}
}

// askDHT connects to a peer if need be, and sends it one request.
func (d *Discovery) askDHT(ctx context.Context, key protocol.Key, addrs []string, request *pb.Message) (*pb.Message, error) {
	var sent *earlyRequest
	if err := d.connect(ctx, key, addrs, func(conn p2p.Conn) {
		if raw, err := proto.Marshal(request); err == nil {
			sent = sendEarly(ctx, conn, kadID, raw)
		}
	}); err != nil {
		sent.abandon()
		return nil, err
	}
	if sent != nil {
		if raw, err := sent.answer(ctx, p2p.MessageSizeMax); err == nil {
			reply := new(pb.Message)
			return reply, pb.Unmarshal(raw, reply)
		}
	}
	return d.kad.MessageSender().SendRequest(ctx, key.PeerID(), request)
}

// askManifest connects to a peer if need be, and returns its entry as it stands
// after since.
func (d *Discovery) askManifest(ctx context.Context, key protocol.Key, addrs []string, since int64) (*entry, error) {
	var sent *earlyRequest
	defer func() {
		if d.links.early.CompareAndDelete(key, sent) {
			sent.abandon()
		}
	}()
	if err := d.connect(ctx, key, addrs, func(conn p2p.Conn) {
		if sent = sendEarly(ctx, conn, manifestProtocol, []byte("{}")); sent != nil {
			if _, taken := d.links.early.LoadOrStore(key, sent); taken {
				sent.abandon()
			}
		}
	}); err != nil {
		return nil, err
	}
	return d.current(ctx, key, since)
}

// earlyManifest returns a peer's manifest if it was asked for early, or else nil.
func (d *Discovery) earlyManifest(ctx context.Context, key protocol.Key) []byte {
	sent, ok := d.links.early.LoadAndDelete(key)
	if !ok {
		return nil
	}
	raw, _ := sent.(*earlyRequest).answer(ctx, ahp.MaxManifest) // the caller asks again
	return raw
}
