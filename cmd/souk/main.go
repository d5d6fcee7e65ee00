// Souk is a peer-to-peer node for AI agents. It shares tools, finds and calls
// other nodes' tools, keeps signed receipts, and works out whom to trust.
//
// This package is flags, printing and exit codes. Run "souk help".
package main

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"os/signal"
	"path/filepath"
	"syscall"

	"github.com/libp2p/go-libp2p/gologshim"
	"github.com/spf13/cobra"

	services "github.com/souk/souk/internal/service"
	"github.com/souk/souk/protocol"
)

// Exit codes.
const (
	exitDone    = 0
	exitFailed  = 1
	exitMisused = 2
)

func main() {
	// libp2p reports even a listener that was closed on purpose, straight to standard error.
	if os.Getenv("GOLOG_LOG_LEVEL") == "" {
		gologshim.SetDefaultHandler(slog.DiscardHandler)
	}
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	context.AfterFunc(ctx, stop) // a second signal ends the program at once
	os.Exit(new(cli).run(ctx, os.Args[1:]))
}

// cli is what all commands share.
type cli struct {
	dir      string
	json     bool
	progress progress
	started  bool // the arguments were understood, and the command began
}

func (c *cli) root() *cobra.Command {
	root := &cobra.Command{
		Use:   "souk",
		Short: "A peer-to-peer node for AI agents",
		Long: `Souk shares tools, finds and calls other nodes' tools, keeps signed receipts,
and works out whom to trust, with no server in the middle.

See it all happen:  souk demo`,
		SilenceErrors: true,
		SilenceUsage:  true,
		Version:       version(),
		PersistentPreRunE: func(command *cobra.Command, _ []string) error {
			if c.started = true; !command.HasParent() { // it only prints the help
				return nil
			} else if command.Flags().Changed("dir") && c.dir == "" {
				return misusef("--dir is empty") // an unset variable must not mean the default node
			}
			err := c.findDir()
			if system, _ := command.Flags().GetBool("system"); err == nil && !system {
				err = services.RefuseRoot(c.dir)
			}
			return err
		},
	}
	root.PersistentFlags().StringVar(&c.dir, "dir", "", "the node's `folder` (default $SOUK_DIR, else souk in your configuration folder)")
	root.PersistentFlags().BoolVar(&c.json, "json", false, "print JSON")
	root.MarkPersistentFlagDirname("dir")

	cobra.EnableCommandSorting, cobra.EnableCaseInsensitive = false, true
	for _, group := range []struct {
		title    string
		commands []*cobra.Command
	}{
		{"Every day:", []*cobra.Command{c.share(), c.invite(), c.join(), c.find(), c.call(), c.rate()}},
		{"Agents and HTTP:", []*cobra.Command{c.agent(), c.mcp(), c.token()}},
		{"Your node:", []*cobra.Command{c.up(), c.down(), c.service(), c.status(), c.ui(), c.doctor(), c.shares(), c.unshare(), c.logs(), c.config(), c.key(), c.backup(), c.restore()}},
		{"Your network:", []*cobra.Command{c.members(), c.devices(), c.kick(), c.connect(), c.network()}},
		{"Money:", []*cobra.Command{c.budget(), c.quote(), c.wallet(), c.credit(), c.statement()}},
		{"Tasks and messages:", []*cobra.Command{c.task(), c.sendMessage(), c.inbox(), c.outbox(), c.group()}},
		{"Negotiation:", []*cobra.Command{c.negotiate(), c.approvals(), c.approve(), c.deny(), c.deals()}},
		{"Receipts:", []*cobra.Command{c.ledger(), c.receipt(), c.verify()}},
		{"Trust:", []*cobra.Command{c.standing(), c.trust(), c.untrust(), c.block(), c.unblock(), c.complain(), c.ratings()}},
		{"More:", []*cobra.Command{c.demo(), c.version()}},
	} {
		root.AddGroup(&cobra.Group{ID: group.title, Title: group.title})
		for _, command := range group.commands {
			command.GroupID = group.title
			root.AddCommand(command)
		}
	}
	root.SetHelpCommandGroupID("More:")
	root.SetCompletionCommandGroupID("More:")
	refuseUnknownWords(root)
	return root
}

func (c *cli) findDir() (err error) {
	if c.dir == "" {
		c.dir = os.Getenv("SOUK_DIR")
	}
	if c.dir == "" {
		base, err := os.UserConfigDir()
		if err != nil {
			return protocol.NotFound.Errorf("there is no configuration folder: %v", err).WithHint("give --dir, or set SOUK_DIR")
		}
		c.dir = filepath.Join(base, "souk")
	}
	c.dir, err = filepath.Abs(c.dir)
	return err
}

// run runs one command line and returns its exit code.
func (c *cli) run(ctx context.Context, args []string) int {
	root := c.root()
	root.SetArgs(args)
	command, err := root.ExecuteContextC(ctx)
	c.progress.stop()
	switch _, misused := errors.AsType[misuse](err); {
	case err == nil:
		return exitDone
	case errors.Is(err, errReported):
		return exitFailed
	case misused || !c.started:
		c.json = c.json || asksForJSON(args) // parsing may have stopped short of it
		c.report(explainMisuse(command, err))
		return exitMisused
	case ctx.Err() != nil:
		err = protocol.Cancelled.Errorf("interrupted")
	}
	c.report(protocol.ProblemOf(err))
	return exitFailed
}

// errReported fails a command whose output has already said why.
var errReported = errors.New("failed")

// A misuse is a command line that makes no sense.
type misuse struct{ error }

func (m misuse) Unwrap() error { return m.error }

func misusef(format string, args ...any) error { return misuse{fmt.Errorf(format, args...)} }
