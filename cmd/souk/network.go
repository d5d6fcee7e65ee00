package main

import (
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"github.com/souk/souk/internal/api"
	"github.com/souk/souk/internal/config"
	"github.com/souk/souk/internal/front/control"
	"github.com/souk/souk/protocol"
	"github.com/souk/souk/protocol/member"
)

func (c *cli) network() *cobra.Command {
	command := &cobra.Command{
		Use:   "network [fork|follow|leave]",
		Short: "Show your network, or fork or leave it",
		Args:  takes(0, 0),
		RunE: func(command *cobra.Command, _ []string) error {
			place, err := control.Do(command.Context(), c.dir, api.Network, api.None{})
			if err != nil {
				return err
			}
			return c.show(place, func() {
				var sheet sheet
				sheet.addPlace(place)
				if !place.Founder.Key.IsZero() { // it may have revoked its key
					sheet.add("Founder", inFull(place.Founder))
				}
				if !place.Open {
					sheet.add("Id", place.Network)
				}
				sheet.print()
			})
		},
	}
	command.AddCommand(c.fork(), c.follow(), c.leave())
	return command
}

func (c *cli) fork() *cobra.Command {
	var request api.ForkRequest
	command := &cobra.Command{
		Use:   "fork [--without KEY]...",
		Short: "Found a new network that the members may follow you to",
		Long: `Found a new network with the members of this one, and move to it. Each of them
chooses whether to follow. Keys, ledgers and ratings come along. This is the way
out when the founder is lost, or no longer to be trusted.`,
		Args: takes(0, 0),
		RunE: func(command *cobra.Command, _ []string) error {
			moved, err := control.Do(command.Context(), c.dir, api.Fork, request)
			if err := c.showMove("Founded", moved, err); err != nil || c.json || moved.Others() == 0 {
				return err
			}
			fmt.Printf("The others stay where they are until each runs:\n\nsouk network follow %s\n", moved.Founder.Key)
			return nil
		},
	}
	command.Flags().StringArrayVar(&request.Without, "without", nil, "leave this `key` behind")
	command.RegisterFlagCompletionFunc("without", c.completeKeys)
	return command
}

func (c *cli) follow() *cobra.Command {
	return &cobra.Command{
		Use:               "follow KEY",
		Short:             "Move to the fork that a member founded",
		Args:              takes(1, 1),
		ValidArgsFunction: first(c.completeKeys),
		RunE: func(command *cobra.Command, args []string) error {
			c.progress.say("following")
			moved, err := control.Do(command.Context(), c.dir, api.Follow, api.KeyRequest{Key: args[0]})
			return c.showMove("Moved to", moved, err)
		},
	}
}

func (c *cli) leave() *cobra.Command {
	return &cobra.Command{
		Use:   "leave",
		Short: "Leave for a new private network of your own",
		Long:  "Leave for a new private network of your own. Your key, ledger and tools stay with you.",
		Args:  takes(0, 0),
		RunE: func(command *cobra.Command, _ []string) error {
			moved, err := control.Do(command.Context(), c.dir, api.Leave, api.None{})
			return c.showMove("Left for", moved, err)
		},
	}
}

func (c *cli) showMove(verb string, moved *api.Moved, err error) error {
	if err != nil {
		return err
	}
	return c.show(moved, func() {
		if moved.Network == moved.From.Network {
			fmt.Printf("Already in %s.\n", describePlace(moved.Place))
			return
		}
		fmt.Printf("%s %s.\n", verb, describePlace(moved.Place))
		c.explainMove(moved)
	})
}

// explainMove says whom a move left behind, and what became of the tools.
func (c *cli) explainMove(m *api.Moved) {
	if m.LeftBehind > 0 && m.From.Role == member.Founder {
		c.note("You left %s behind, with no founder. `souk network fork` on one of them gives them a new one.", plural(m.LeftBehind, "member"))
	} else if m.LeftBehind > 0 {
		c.note("You left %s behind.", plural(m.LeftBehind, "member"))
	}
	for _, who := range m.Readmitted {
		c.note("Kicked from your old network, but named in this one: %s. Unless it is kicked here too, with `souk kick`, it can learn of your tools.", inFull(who))
	}
	if len(m.Shown) > 0 && (m.Open || m.Others() > 0) {
		c.note("This network sees your tools: %s.", strings.Join(m.Shown, ", "))
	}
	if len(m.Unserved) > 0 {
		c.note("Not served in an open network, until shared with --public or --to: %s.", strings.Join(m.Unserved, ", "))
	}
}

func describePlace(p api.Place) string {
	switch {
	case p.Open:
		return fmt.Sprintf("the open network %q", p.Network)
	case p.Others() == 0:
		return "a private network of this node alone"
	}
	return fmt.Sprintf("a private network of %s, as %v", plural(p.Members, "node"), p.Role)
}

func (s *sheet) addPlace(p api.Place) {
	switch {
	case p.Open:
		s.add("Network", p.Network+" (open)")
	case p.Others() == 0:
		s.add("Network", "private, with this node alone; `souk invite` brings another in")
	default:
		s.add("Network", "private, of "+plural(p.Members, "node"))
	}
	if p.Role != member.None {
		s.add("Role", p.Role.String())
	} else if !p.Open {
		s.add("Role", "none: this node was kicked, or its key revoked")
	}
	var forks []string
	for _, fork := range p.Forks {
		founder := called(fork.Founder)
		if fork.Kicked {
			founder += " (who was kicked from this network)"
		}
		forks = append(forks, fmt.Sprintf("by %s, for %s; to move there: souk network follow %s",
			founder, plural(fork.Members, "node"), fork.Founder.Key))
	}
	s.add("Fork", forks...)
}

// checkMove refuses a network setting that the running node could not start with.
// The node would refuse it too, but only once it had been stopped.
func checkMove(from api.Place, to string) error {
	if to == "" || from.Others() == 0 || from.Role == member.None {
		return nil
	}
	return protocol.Conflict.Errorf("moving to %q would leave a private network that has %s", to, plural(from.Others(), "other member")).
		WithHint("if you mean to, first run `souk network leave`; to stay, leave the network setting unset")
}

func (c *cli) connect() *cobra.Command {
	return &cobra.Command{
		Use:   "connect MULTIADDR...",
		Short: "Dial a node of your network, and remember it",
		Long: `Dial a node of your network, at one or more of the addresses that its "souk status"
shows, and remember it. This also lets in an invited node that cannot reach you.`,
		Example:           "  souk connect /ip4/192.168.1.5/tcp/7685/p2p/12D3KooW...",
		Args:              takes(1, -1),
		ValidArgsFunction: cobra.NoFileCompletions,
		RunE: func(command *cobra.Command, addrs []string) error {
			if err := (config.Settings{Peers: addrs}).Check(); err != nil {
				return misuse{err}
			}
			c.progress.say("dialling")
			peer, err := control.Do(command.Context(), c.dir, api.Connect, api.ConnectRequest{Addrs: addrs})
			if err != nil {
				return err
			}
			return c.show(peer, func() { fmt.Printf("Connected to %s.\n", introduced(peer.Who, peer.CallsItself)) })
		},
	}
}
