// Home has a thermometer on MQTT and an air conditioner on WebSocket behind a hub, and an
// assistant on a second node that uses both. All stays on this machine. The hub is the program
// souk, run as its operator would, and the assistant is the library.
//
//	go install ./cmd/souk
//	mosquitto -p 1883 &
//	npm ci --prefix internal/interop/testdata
//	NODE_PATH=internal/interop/testdata/node_modules go run ./examples/home mqtt://127.0.0.1:1883
package main

import (
	"context"
	"fmt"
	"io"
	"os"
	"os/exec"
	"slices"
	"time"

	"github.com/go-json-experiment/json"

	"github.com/souk/souk/node"
	"github.com/souk/souk/node/mail"
	"github.com/souk/souk/node/task"
	"github.com/souk/souk/protocol"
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
	const loopback = "/ip4/127.0.0.1/tcp/0"

	dir := must(os.MkdirTemp("", "home"))
	defer os.RemoveAll(dir)
	up := must(souk[status](dir, "up", "--detach", "--hub", "--mqtt", broker, "--listen", loopback, "--hub-addr", "127.0.0.1:0"))
	defer souk[any](dir, "down", "--now")
	if up.Hub.BrokerTrouble != "" {
		panic("no connection to the broker: " + up.Hub.BrokerTrouble)
	}

	hall := startHall(ctx, broker, dir)
	defer hall.close()
	hall.warmTo(26)
	aircon := startAircon(up.Hub.URLs[0])
	defer aircon.Close()

	// The operator approves both.
	until(ctx, func() bool { return len(must(souk[[]approval](dir, "approvals"))) == 2 })
	_, err := souk[any](dir, "call", "thermo.read")
	fmt.Fprintln(out, "before approval:", err)
	for _, question := range must(souk[[]approval](dir, "approvals")) {
		must(souk[any](dir, "approve", question.ID))
	}

	assistant := must(node.Open(ctx, node.Config{InMemory: true, Listen: []string{loopback}}))
	defer assistant.Close()
	check(assistant.Join(ctx, must(souk[invitation](dir, "invite")).Token, node.JoinOptions{}))

	var room temperature
	check(json.Unmarshal(must(assistant.Call(ctx, node.Request{Tool: "thermo.read", Provider: up.Key})).Data, &room))
	fmt.Fprintln(out, "the assistant reads", room.Degrees, "degrees")

	cool := node.Request{Tool: "aircon.set", Provider: up.Key, Params: temperature{24}}
	id := must(assistant.Submit(ctx, task.Request{Request: cool})).ID
	fmt.Fprintf(out, "the air conditioner is %s\n", must(assistant.Tasks().Wait(ctx, nil, id, task.Reader{})).Data)

	// When the hall gets too warm, the thermometer asks for cooling itself, and tells the group.
	check(assistant.Mail().Join(ctx, "home"))
	until(ctx, func() bool {
		return slices.ContainsFunc(must(souk[[]group](dir, "group", "list")), func(g group) bool { return len(g.Nodes) > 0 })
	})
	hall.warmTo(29.5)
	fmt.Fprintln(out, "the thermometer hears from the air conditioner:", hall.await("the air conditioner: "))
	for _, item := range must(assistant.Mail().Inbox(ctx, mail.Reading{Wait: time.Minute})).Items {
		fmt.Fprintf(out, "the assistant is told %s %s\n", item.Message.Type, item.Message.Payload)
	}
}

// souk runs a command for the node in dir, and returns what it prints with --json.
func souk[T any](dir string, args ...string) (result T, _ error) {
	printed, err := exec.Command("souk", append(args, "--dir", dir, "--json")...).Output()
	if problem := new(protocol.Problem); err != nil && json.Unmarshal(printed, problem) == nil {
		return result, problem
	} else if err != nil {
		return result, err
	}
	err = json.Unmarshal(printed, &result)
	return result, err
}

// As much of that as is needed here.
type (
	status struct {
		Key protocol.Key `json:"key"`
		Hub struct {
			URLs          []string `json:"urls"`
			BrokerTrouble string   `json:"broker_trouble"`
		} `json:"hub"`
	}
	approval struct {
		ID string `json:"id"`
	}
	invitation struct {
		Token string `json:"token"`
	}
	group struct {
		Nodes []any `json:"nodes"`
	}
)

func until(ctx context.Context, done func() bool) {
	for !done() {
		check(ctx.Err())
		time.Sleep(100 * time.Millisecond)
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
