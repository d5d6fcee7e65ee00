package device

import (
	"cmp"
	"context"
	"crypto/tls"
	"net"
	"net/http"
	"net/url"
	"strings"

	"github.com/coder/websocket"
	"github.com/eclipse/paho.golang/packets"
	"github.com/eclipse/paho.golang/paho"

	"github.com/souk/souk/protocol/msg"
)

// A Link is one connection to a hub, which carries bytes and checks nothing.
type Link struct {
	Protocol string // "ws" or "mqtt"
	Send     func(ctx context.Context, raw []byte) error
	Receive  func(ctx context.Context) ([]byte, error)
	Close    func()

	askTime func(ctx context.Context, nonce string) error // nil where the hub speaks first
}

// Dial connects a device to a hub at http://HOST:PORT, by WebSocket, or to the hub's broker
// at mqtt://USER:PASSWORD@HOST:PORT/PREFIX. With https and mqtts it uses secure, which may be nil.
func Dial(ctx context.Context, address string, secure *tls.Config, self msg.DID) (*Link, error) {
	u, err := url.Parse(address)
	if err != nil {
		return nil, err
	} else if strings.HasPrefix(u.Scheme, "mqtt") {
		return dialBroker(ctx, u, secure, string(self))
	}
	client := &http.Client{Transport: &http.Transport{TLSClientConfig: secure}}
	defer client.CloseIdleConnections()
	conn, _, err := websocket.Dial(ctx, u.JoinPath("ws").String(), &websocket.DialOptions{HTTPClient: client})
	if err != nil {
		return nil, err
	}
	conn.SetReadLimit(msg.MaxSize)
	return &Link{
		Protocol: "ws",
		Send:     func(ctx context.Context, raw []byte) error { return conn.Write(ctx, websocket.MessageText, raw) },
		Receive: func(ctx context.Context) ([]byte, error) {
			_, raw, err := conn.Read(ctx)
			return raw, err
		},
		Close: func() { conn.CloseNow() },
	}, nil
}

func dialBroker(ctx context.Context, u *url.URL, secure *tls.Config, self string) (*Link, error) {
	dial := new(net.Dialer).DialContext
	if u.Scheme == "mqtts" {
		dial = (&tls.Dialer{Config: secure}).DialContext
	}
	conn, err := dial(ctx, "tcp", u.Host)
	if err != nil {
		return nil, err
	}
	arrived, closed := make(chan []byte, 64), make(chan struct{})
	client := paho.NewClient(paho.ClientConfig{
		Conn: packets.NewThreadSafeConn(conn),
		OnPublishReceived: []func(paho.PublishReceived) (bool, error){func(p paho.PublishReceived) (bool, error) {
			select {
			case arrived <- p.Packet.Payload:
			case <-closed:
			}
			return true, nil
		}},
	})
	prefix := cmp.Or(strings.Trim(u.Path, "/"), "souk/hub")
	publish := func(ctx context.Context, kind string, raw []byte) error {
		_, err := client.PublishWithOptions(ctx, &paho.Publish{Topic: prefix + kind + self, QoS: 1, Payload: raw},
			paho.PublishOptions{Method: paho.PublishMethod_AsyncSend})
		return err
	}
	password, hasPassword := u.User.Password()
	_, err = client.Connect(ctx, &paho.Connect{
		ClientID: self[len(self)-23:], CleanStart: true, KeepAlive: 30, Properties: &paho.ConnectProperties{ReceiveMaximum: new(uint16(256))},
		Username: u.User.Username(), UsernameFlag: u.User != nil, Password: []byte(password), PasswordFlag: hasPassword,
	})
	if err == nil {
		_, err = client.Subscribe(ctx, &paho.Subscribe{Subscriptions: []paho.SubscribeOptions{{Topic: prefix + "/out/" + self, QoS: 1}}})
	}
	if err != nil {
		close(closed)
		conn.Close()
		return nil, err
	}
	return &Link{
		Protocol: "mqtt",
		Send:     func(ctx context.Context, raw []byte) error { return publish(ctx, "/in/", raw) },
		askTime:  func(ctx context.Context, nonce string) error { return publish(ctx, "/time/", []byte(nonce)) },
		Receive: func(ctx context.Context) ([]byte, error) {
			select {
			case raw := <-arrived:
				return raw, nil
			case <-client.Done():
				return nil, net.ErrClosed
			case <-ctx.Done():
				return nil, ctx.Err()
			}
		},
		Close: func() {
			close(closed)
			client.Disconnect(&paho.Disconnect{})
		},
	}, nil
}
