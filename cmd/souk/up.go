package main

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"io"
	"net/http"
	"os"
	"os/signal"
	"path/filepath"
	"runtime/debug"
	"slices"
	"strconv"
	"strings"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/souk/souk/internal/api"
	"github.com/souk/souk/internal/config"
	"github.com/souk/souk/internal/daemon"
	"github.com/souk/souk/internal/front/control"
	"github.com/souk/souk/protocol"
	"github.com/souk/souk/store"
)

type upFlag struct{ flag, key, usage string }

// upFlags are the flags of up that are settings. Each may be given many times.
var upFlags = []upFlag{
	{"name", "name", "the `name` that the node gives itself"},
	{"network", "network", "join the open network of this `name`"},
	{"peer", "peers", "stay connected to the node at this `multiaddr`"},
	{"listen", "listen", "listen on this `multiaddr` (default every interface)"},
	{"announce", "announce", "tell others that the node is at this `multiaddr`"},
	{"http", "http", "serve your tools to HTTP callers, by AHP, on this `host:port`"},
	{"tls-cert", "tls_cert", "with --http or --hub: the TLS certificate, a PEM `file`"},
	{"tls-key", "tls_key", "with --http or --hub: that certificate's key, a PEM `file`"},
	{"proxied-as", "proxied_as", "with --http: a proxy provides TLS, at this https `URL`"},
	{"gateway", "gateway", "relay and settle others' calls, blind to their content; --gateway=false stops that"},
	{"gateway-fee", "gateway_fee", "with --gateway: keep this `percentage` of each paid call (default 2%)"},
	{"register-with", "register_with", "offer your tools through the `gateway` with this key or URL"},
	{"max-gateway-fee", "max_gateway_fee", "with --register-with: accept a fee of at most this `percentage` (default 10%)"},
	{"hub", "hub", "be a hub for small devices; --hub=false stops that"},
	{"hub-addr", "hub_addr", "serve devices on this `host:port`"},
	{"hub-clear", "hub_clear", "serve devices on the LAN with no TLS: signed, but readable by all"},
	{"mqtt", "mqtt", "serve devices through the MQTT broker at this `URL`; - reads it from standard input"},
	{"mqtt-ca", "mqtt_ca", "with --mqtt: the broker's CA, a PEM `file`"},
	{"metrics", "metrics", "serve /metrics and /healthz on this `host:port`, with no login; or off, the default"},
}

// flagAt returns the place of a setting in upFlags.
func flagAt(key string) int {
	return slices.IndexFunc(upFlags, func(f upFlag) bool { return f.key == key })
}

// needsHub reports whether a setting means something only on a hub.
func needsHub(key string) bool {
	key = strings.ToLower(key)
	return strings.HasPrefix(key, "hub_") || strings.HasPrefix(key, "mqtt")
}

// completeFlags makes the values of upFlags ready to be kept, in place.
func completeFlags(given [][]string, stdin io.Reader) error {
	hub := flagAt("hub")
	for i, f := range upFlags {
		if len(given[i]) != 1 || given[i][0] == "" {
			continue
		}
		switch value := &given[i][0]; {
		case strings.HasPrefix(f.key, "tls_") || f.key == "mqtt_ca":
			*value, _ = filepath.Abs(*value) // the node runs in another folder
		case f.key == "mqtt" && *value == "-":
			line := bufio.NewScanner(stdin)
			if !line.Scan() {
				return misuse{protocol.Malformed.Errorf("--mqtt - wants the broker's URL on standard input")}
			}
			*value = strings.TrimSpace(strings.TrimPrefix(line.Text(), "\ufeff"))
		}
		if on, err := strconv.ParseBool(given[i][0]); needsHub(f.key) && given[hub] == nil && given[i][0] != "" && (on || err != nil) {
			given[hub] = []string{"true"}
		}
	}
	return nil
}

// resolveGateways puts the whole key in place of each name or prefix, which only a
// running node knows. With none, the settings refuse them.
func (c *cli) resolveGateways(ctx context.Context, gateways []string) error {
	for i, text := range gateways {
		if _, err := protocol.ParseKey(text); err == nil || text == "" || strings.Contains(text, "://") {
			continue
		}
		if who, err := control.Do(ctx, c.dir, api.ResolveKey, api.KeyRequest{Key: text}); err == nil {
			gateways[i] = who.Key.String()
		} else if !errors.Is(err, control.ErrNoNode) {
			return err
		}
	}
	return nil
}

func (c *cli) up() *cobra.Command {
	var detach, background bool
	command := &cobra.Command{
		Use:   "up [--detach] [--network NAME] [--peer MULTIADDR]...",
		Short: "Start the node",
		Long: `Start the node, and keep what the flags say for every later start.
With --detach, a node that is running with other settings is restarted, and one
that has a service runs as that.`,
		Example: `  souk up --detach --network bazaar
  souk up --detach --network bazaar --peer /ip4/192.168.1.5/tcp/7685/p2p/12D3KooW...
  souk up --detach --http 127.0.0.1:8080
  souk up --detach --register-with wss://gateway.example.org
  souk up --detach --hub --mqtt mqtt://127.0.0.1`,
		Args: takes(0, 0),
	}
	given := make([][]string, len(upFlags))
	for i, f := range upFlags {
		if f.key == "gateway" || f.key == "hub" || f.key == "hub_clear" {
			command.Flags().BoolFunc(f.flag, f.usage, func(value string) error {
				given[i] = []string{value}
				return nil
			})
		} else {
			command.Flags().StringArrayVar(&given[i], f.flag, nil, f.usage)
		}
	}
	command.Flags().BoolVarP(&detach, "detach", "d", false, "run in the background, and return when the node is ready")
	command.Flags().BoolVar(&background, "background", false, "be the process that --detach or a service starts")
	command.Flags().MarkHidden("background")

	command.RunE = func(command *cobra.Command, _ []string) error {
		ctx := command.Context()
		if err := completeFlags(given, os.Stdin); err != nil {
			return err
		}
		if err := c.resolveGateways(ctx, given[flagAt("register_with")]); err != nil {
			return err
		}
		adjust := func(s *config.Settings) error {
			for i, f := range upFlags {
				if given[i] != nil {
					if err := s.Set(f.key, given[i]); err != nil {
						return misuse{err}
					}
				}
			}
			if err := s.Check(); err != nil {
				return misuse{err}
			}
			return nil
		}
		if background {
			if err := daemon.TrimCrashes(c.dir); err != nil {
				c.note("souk: %v", err)
			}
			return c.serve(ctx, adjust, nil)
		}
		running, same, err := c.runsWith(ctx, adjust)
		switch {
		case err != nil:
			return err
		case running != nil && !detach:
			return protocol.Conflict.Errorf("the node is already running, as process %d", running.PID).
				WithHint("`souk down` stops it, and `souk up --detach` restarts it with new settings")
		case !detach:
			return c.serve(ctx, adjust, os.Stderr)
		case same:
			c.note("The node is already running.")
			return c.showStatus(*running)
		case running != nil:
			if _, err := c.ownService(); err != nil {
				return err
			}
			c.note("Restarting the node with its new settings.")
			if err := c.stopNode(ctx); err != nil {
				return err
			}
		}
		var args []string
		for i, f := range upFlags {
			for _, value := range given[i] {
				args = append(args, "--"+f.flag+"="+value)
			}
		}
		status, err := c.start(ctx, args)
		if errors.Is(err, folderInUse) { // another command may have just started what was wanted
			if running, same, _ := c.runsWith(ctx, adjust); same {
				status, err = *running, nil
			}
		}
		if err == nil {
			return c.showStatus(status)
		}
		if running != nil {
			if _, err := c.start(ctx, nil); err == nil {
				c.note("The node runs again with the settings that it had.")
			}
		}
		return err
	}
	return command
}

// runsWith returns the status of the node, or nil if none runs, and whether it has
// the wanted settings. It refuses those that would abandon the node's members.
func (c *cli) runsWith(ctx context.Context, adjust func(*config.Settings) error) (_ *api.NodeStatus, same bool, _ error) {
	wanted, err := config.Load(c.dir)
	if err == nil {
		err = adjust(&wanted.Settings)
	}
	if err != nil {
		return nil, false, err
	}
	status, err := control.Do(ctx, c.dir, api.Status, api.None{})
	if errors.Is(err, control.ErrNoNode) {
		return nil, false, nil
	}
	return &status, status.Config == wanted.Digest(), cmp.Or(err, checkMove(status.Place, wanted.Network))
}

// serve is the node's process: it runs until a signal or `souk down`.
func (c *cli) serve(ctx context.Context, adjust func(*config.Settings) error, console io.Writer) error {
	d, err := daemon.Start(ctx, daemon.Options{Dir: c.dir, Adjust: adjust, Console: console})
	if errors.Is(err, store.ErrLocked) {
		problem := folderInUse.Errorf("%w", err).WithHint("stop that one, or give this one another --dir")
		problem.Title, problem.Status = "Folder in use", http.StatusConflict
		return problem
	} else if err != nil {
		return err
	}
	defer hurryOnSecondSignal(d)()
	status, err := control.Do(ctx, c.dir, api.Status, api.None{})
	if err == nil {
		// Most of a hub's heap is its idle devices, and the default would let garbage double that.
		if status.Hub != nil && os.Getenv("GOGC") == "" {
			debug.SetGCPercent(50)
		}
		if console != nil {
			c.noteCarried(status)
		}
		err = c.showStatus(status)
	}
	if err == nil {
		select {
		case <-ctx.Done():
		case <-d.Stopping():
		}
		d.Drain()
	}
	return errors.Join(err, d.Close())
}

// hurryOnSecondSignal has the node then stop without waiting for its calls, but still end
// its tools and close its files. A third signal ends the program where it stands.
func hurryOnSecondSignal(d *daemon.Daemon) (stop func()) {
	signals, done := make(chan os.Signal, 2), make(chan struct{})
	signal.Notify(signals, os.Interrupt, syscall.SIGTERM)
	go func() {
		defer signal.Stop(signals)
		for range 2 {
			select {
			case <-signals:
			case <-done:
				return
			}
		}
		d.Stop(true)
	}()
	return func() { close(done) }
}

func (c *cli) down() *cobra.Command {
	var how api.DownRequest
	command := &cobra.Command{
		Use:   "down [--now]",
		Short: "Stop the node",
		Long:  "Stop the node. It refuses new calls, and gives those under way stop_timeout (30s) to finish.",
		Args:  takes(0, 0),
		RunE: func(command *cobra.Command, _ []string) error {
			err := c.stopAs(command.Context(), how)
			if err != nil && !errors.Is(err, control.ErrNoNode) {
				return err
			}
			return c.show(map[string]bool{"stopped": err == nil}, func() {
				if err == nil {
					c.note("The node has stopped.")
				} else {
					c.note("No node was running.")
				}
			})
		},
	}
	command.Flags().BoolVar(&how.Now, "now", false, "cut the calls under way short")
	return command
}
