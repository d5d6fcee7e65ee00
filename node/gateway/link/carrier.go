package link

import (
	"context"
	"net"
	"net/http"

	"github.com/coder/websocket"
	"github.com/libp2p/go-libp2p/core/connmgr"
	p2p "github.com/libp2p/go-libp2p/core/network"

	"github.com/souk/souk/node/network"
	"github.com/souk/souk/protocol"
)

// The two byte streams that a link can run on. Closing either never waits for the other end.

// Upgrade makes a WebSocket of a request. If it fails, it has answered the request.
func Upgrade(w http.ResponseWriter, r *http.Request) (net.Conn, error) {
	conn, err := websocket.Accept(w, r, nil)
	if err != nil {
		return nil, err
	}
	return newSocket(conn), nil
}

func dialSocket(ctx context.Context, origin string, role Role) (net.Conn, error) {
	client := &http.Client{CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }}
	conn, response, err := websocket.Dial(ctx, origin+role.Path(), &websocket.DialOptions{HTTPClient: client})
	switch {
	case err == nil:
		return newSocket(conn), nil
	case response != nil && response.StatusCode == http.StatusNotFound:
		return nil, protocol.Unreachable.Errorf("%s is not a gateway", origin)
	}
	return nil, protocol.Unreachable.Errorf("cannot reach the gateway %s: %s", origin, protocol.Printable(err.Error(), 300))
}

type socket struct {
	net.Conn
	ws *websocket.Conn
}

func newSocket(ws *websocket.Conn) socket {
	return socket{websocket.NetConn(context.Background(), ws, websocket.MessageBinary), ws}
}

func (s socket) Close() error {
	err := s.ws.CloseNow()
	s.Conn.Close() // stops its timers
	return err
}

// FromStream makes a net.Conn of a libp2p stream. Until that is closed, the stream's
// connection is not closed to make room for others.
func FromStream(n *network.Network, s p2p.Stream) net.Conn {
	conns := n.Host().ConnManager()
	conns.Protect(s.Conn().RemotePeer(), s.ID())
	return peerStream{s, conns}
}

func dialPeer(ctx context.Context, n *network.Network, gateway protocol.Key, role Role) (net.Conn, error) {
	if err := n.Connect(ctx, gateway); err != nil {
		return nil, err
	}
	s, err := n.Host().NewStream(ctx, gateway.PeerID(), role.Protocol())
	if err != nil {
		return nil, protocol.Unreachable.Errorf("%s does not answer as a gateway: %v", gateway.Short(), err)
	}
	return FromStream(n, s), nil
}

type peerStream struct {
	p2p.Stream
	conns connmgr.ConnManager
}

func (s peerStream) Close() error {
	s.conns.Unprotect(s.Conn().RemotePeer(), s.ID())
	return s.Reset()
}

func (s peerStream) LocalAddr() net.Addr  { return peerAddr(s.Conn().LocalMultiaddr().String()) }
func (s peerStream) RemoteAddr() net.Addr { return peerAddr(s.Conn().RemoteMultiaddr().String()) }

// A peerAddr is a multiaddr.
type peerAddr string

func (peerAddr) Network() string  { return peerOrigin }
func (a peerAddr) String() string { return string(a) }
