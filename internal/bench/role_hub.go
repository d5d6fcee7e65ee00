package main

import (
	"context"
	"errors"
	"log/slog"
	"net"
	"net/http"
	"strings"
	"sync/atomic"

	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/coder/websocket"
	"github.com/eclipse/paho.golang/packets"
	"github.com/eclipse/paho.golang/paho"

	"github.com/souk/souk/internal/config"
	"github.com/souk/souk/internal/front/hub"
	"github.com/souk/souk/internal/front/serve"
	"github.com/souk/souk/node"
	"github.com/souk/souk/protocol/tool"
)

// soukHub is a hub with a Go echo tool, on WebSocket and on the broker that is its peer.
// Whenever it gets a job, it approves the devices that wait.
func soukHub(ctx context.Context, s setup) (player, error) {
	disk := countingDisk{vfs.Default, new(atomic.Int64)}
	n, err := node.Open(ctx, node.Config{Dir: s.Dir, Listen: []string{"/ip4/127.0.0.1/tcp/0"}, Hub: true, FS: disk})
	if err != nil {
		return player{}, err
	}
	if err := n.Share(tool.Tool{Name: "echo", Handler: tool.HandlerFunc(echo)}); err != nil {
		return player{}, err
	}
	quiet := slog.New(slog.DiscardHandler)
	bridge, err := hub.Connect(n.Hub(), n.Key(), config.Broker{Addr: s.Peer, Prefix: "souk/hub"}, nil, quiet)
	if err != nil {
		return player{}, err
	}
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return player{}, err
	}
	server := serve.Start(listener, nil, hub.Handler(n.Hub()), quiet)
	return player{
		address: "http://" + listener.Addr().String(),
		syncs:   disk.syncs,
		prepare: func(ctx context.Context) error {
			waiting, err := n.Approvals().List()
			for _, approval := range waiting {
				_, failure := n.Approvals().Approve(ctx, approval.ID)
				err = errors.Join(err, failure)
			}
			return err
		},
		close: func() error {
			bridge.Close()
			server.Close(ctx)
			return n.Close()
		},
	}, nil
}

// plainPrefix starts the topics of plainHub.
const plainPrefix = "plain"

// plainHub sends back whatever comes by the same two ways, with the same libraries and QoS.
func plainHub(ctx context.Context, s setup) (player, error) {
	conn, err := net.Dial("tcp", s.Peer)
	if err != nil {
		return player{}, err
	}
	client := paho.NewClient(paho.ClientConfig{
		Conn: packets.NewThreadSafeConn(conn),
		OnPublishReceived: []func(paho.PublishReceived) (bool, error){func(p paho.PublishReceived) (bool, error) {
			back := &paho.Publish{Topic: strings.Replace(p.Packet.Topic, "/in/", "/out/", 1), QoS: 1, Payload: p.Packet.Payload}
			_, err := p.Client.PublishWithOptions(ctx, back, paho.PublishOptions{Method: paho.PublishMethod_AsyncSend})
			return true, err
		}},
	})
	if _, err := client.Connect(ctx, &paho.Connect{ClientID: plainPrefix, CleanStart: true}); err != nil {
		return player{}, err
	}
	if _, err := client.Subscribe(ctx, &paho.Subscribe{Subscriptions: []paho.SubscribeOptions{{Topic: plainPrefix + "/in/+", QoS: 1}}}); err != nil {
		return player{}, err
	}
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return player{}, err
	}
	go http.Serve(listener, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		socket, err := websocket.Accept(w, r, nil)
		if err != nil {
			return
		}
		defer socket.CloseNow()
		for {
			if kind, frame, err := socket.Read(ctx); err != nil || socket.Write(ctx, kind, frame) != nil {
				return
			}
		}
	}))
	return player{address: "http://" + listener.Addr().String(), close: func() error { return errors.Join(listener.Close(), conn.Close()) }}, nil
}

// A countingDisk counts the syncs of the files that a store writes.
type countingDisk struct {
	vfs.FS
	syncs *atomic.Int64
}

func (d countingDisk) Create(name string, category vfs.DiskWriteCategory) (vfs.File, error) {
	return d.count(d.FS.Create(name, category))
}

func (d countingDisk) ReuseForWrite(old, name string, category vfs.DiskWriteCategory) (vfs.File, error) {
	return d.count(d.FS.ReuseForWrite(old, name, category))
}

func (d countingDisk) count(file vfs.File, err error) (vfs.File, error) {
	if err != nil {
		return nil, err
	}
	return countingFile{file, d.syncs}, nil
}

type countingFile struct {
	vfs.File
	syncs *atomic.Int64
}

func (f countingFile) Sync() error {
	f.syncs.Add(1)
	return f.File.Sync()
}

func (f countingFile) SyncData() error {
	f.syncs.Add(1)
	return f.File.SyncData()
}
