// Home has a thermometer on MQTT and an air conditioner on WebSocket behind a hub, and an
// assistant on a second node that uses both. All stays on this machine.
//
//	mosquitto -p 1883 &
//	npm ci --prefix internal/interop/testdata
//	NODE_PATH=internal/interop/testdata/node_modules go run ./examples/home mqtt://127.0.0.1:1883
package main

import (
	"context"
	"fmt"
	"io"
	"os"
	"slices"
	"time"

	"github.com/go-json-experiment/json"

	"github.com/souk/souk/internal/config"
	"github.com/souk/souk/internal/daemon"
	"github.com/souk/souk/node"
	"github.com/souk/souk/node/access"
	"github.com/souk/souk/node/mail"
	"github.com/souk/souk/node/network"
	"github.com/souk/souk/node/task"
)

func main() {
	if len(os.Args) != 2 {
		fmt.Fprintln(os.Stderr, "usage: home mqtt://HOST:PORT")
		os.Exit(2)
	}
	run(os.Args[1], os.Stdout)
}

func run(broker string, out io.Writer) {
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	defer cancel()
	loopback := []string{"/ip4/127.0.0.1/tcp/0"}

	// This is `souk up --hub --mqtt URL`.
	dir := must(os.MkdirTemp("", "home"))
	defer os.RemoveAll(dir)
	up := must(daemon.Start(ctx, daemon.Options{Dir: dir, Adjust: func(s *config.Settings) error {
		s.Hub, s.MQTT = true, broker
		s.Listen, s.HubAddr, s.AgentAddr = loopback, "127.0.0.1:0", "127.0.0.1:0"
		return nil
	}}))
	defer up.Close()
	if trouble := up.Hub().BrokerTrouble; trouble != "" {
		panic("no connection to the broker: " + trouble)
	}
	hub := up.Session().Node

	hall := startHall(ctx, broker, dir)
	defer hall.close()
	hall.warmTo(26)
	aircon := startAircon(up.Hub().URLs[0])
	defer aircon.Close()

	// The operator sees both in `souk approvals`, and approves them.
	until(ctx, func() bool { return len(must(hub.Approvals().List())) == 2 })
	_, err := hub.Call(ctx, node.Request{Tool: "thermo.read"})
	fmt.Fprintln(out, "before approval:", err)
	for _, question := range must(hub.Approvals().List()) {
		must(hub.Approvals().Approve(ctx, question.ID))
	}
	// A device calls only what it is granted.
	must(hub.Hub().Grant("thermo", access.Grants{Tools: []string{"aircon.*"}}))
	must(hub.Hub().Grant("aircon", access.Grants{Tools: []string{"thermo.read"}}))

	assistant := must(node.Open(ctx, node.Config{InMemory: true, Listen: loopback}))
	defer assistant.Close()
	check(assistant.Join(ctx, must(hub.Network().Invite(network.Invitation{})).String(), node.JoinOptions{}))

	var room temperature
	check(json.Unmarshal(must(assistant.Call(ctx, node.Request{Tool: "thermo.read", Provider: hub.Key()})).Data, &room))
	fmt.Fprintln(out, "the assistant reads", room.Degrees, "degrees")

	cool := node.Request{Tool: "aircon.set", Provider: hub.Key(), Params: temperature{24}}
	id := must(assistant.Submit(ctx, task.Request{Request: cool})).ID
	fmt.Fprintf(out, "the air conditioner is %s\n", must(assistant.Tasks().Wait(ctx, nil, id, task.Reader{})).Data)

	// When the hall gets too warm, the thermometer asks for cooling itself, and tells the group.
	check(assistant.Mail().Join(ctx, "home"))
	until(ctx, func() bool {
		return slices.ContainsFunc(hub.Mail().Groups(), func(g mail.Group) bool { return len(g.Nodes) > 0 })
	})
	hall.warmTo(29.5)
	fmt.Fprintln(out, "the thermometer hears from the air conditioner:", hall.await("the air conditioner: "))
	for _, item := range must(assistant.Mail().Inbox(ctx, mail.Reading{Wait: time.Minute})).Items {
		fmt.Fprintf(out, "the assistant is told %s %s\n", item.Message.Type, item.Message.Payload)
	}
}

func until(ctx context.Context, done func() bool) {
	for !done() {
		check(ctx.Err())
		time.Sleep(10 * time.Millisecond)
	}
}

type temperature struct {
	Degrees float64 `json:"degrees"`
}

func must[T any](value T, err error) T {
	check(err)
	return value
}

func check(err error) {
	if err != nil {
		panic(err)
	}
}
