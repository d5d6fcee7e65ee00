package main

import (
	"fmt"
	"strings"

	"github.com/go-json-experiment/json"
	"github.com/spf13/cobra"

	"github.com/souk/souk/internal/api"
	"github.com/souk/souk/internal/config"
	"github.com/souk/souk/internal/front/control"
	"github.com/souk/souk/protocol/member"
)

func (c *cli) invite() *cobra.Command {
	var request api.InviteRequest
	var admin, guest bool
	command := &cobra.Command{
		Use:   "invite [--uses N] [--expires D] [--admin|--guest]",
		Short: "Invite another node into your network",
		Long: `Print the command that brings another node into your network. Whoever has that
line can use it, so send it as you would a password. This node must be running
when it is used.`,
		Example: "  souk invite\n  souk invite --guest --uses 10 --expires 7d",
		Args:    takes(0, 0),
	}
	flags := command.Flags()
	flags.IntVar(&request.Uses, "uses", 1, "let `N` nodes join with it")
	flags.StringVar(&request.Expires, "expires", "24h", "let it be used for this `duration`")
	flags.BoolVar(&admin, "admin", false, "whoever joins may invite and kick others")
	flags.BoolVar(&guest, "guest", false, "whoever joins may call only public tools and those shared --to it")

	command.RunE = func(command *cobra.Command, _ []string) error {
		switch life, err := config.ParseDuration(request.Expires); {
		case err != nil:
			return misuse{err}
		case life == 0 || request.Uses < 1:
			return misusef("nobody could use that invitation: --uses and --expires must be above 0")
		case admin && guest:
			return misusef("an invitation is for an admin or a guest, not both")
		case admin:
			request.Role = member.Admin
		case guest:
			request.Role = member.Guest
		}
		invitation, err := control.Do(command.Context(), c.dir, api.Invite, request)
		if err != nil {
			return err
		}
		return c.show(invitation, func() {
			fmt.Println("souk join " + invitation.Token)
			c.explainInvitation(invitation, request.Expires)
		})
	}
	return command
}

func (c *cli) explainInvitation(i *api.Invitation, life string) {
	c.note("Run that on the other machine. It admits %s, within %s.", plural(i.Uses, "node"), life)
	switch i.Role {
	case member.None:
		c.note("It also gives away the name of the open network %q, which admits anyone who knows it, at any time.", i.Network)
	case member.Guest:
		c.note("A guest sees the members' tools, but can call only public ones and those shared --to it.")
	case member.Admin:
		c.note("An admin can call every tool that is shared with the members, and can invite and kick.")
	default:
		c.note("A member can call every tool that is shared with the members.")
	}
	if len(i.Tools) > 0 {
		c.note("Of your tools, it opens: %s.", strings.Join(i.Tools, ", "))
	} else {
		c.note("It opens none of your tools so far.")
	}
	if i.LoopbackOnly {
		c.note("warning: this node listens only on loopback, so only a node on this machine can join")
		c.note("hint: `souk config unset listen`, then `souk up --detach`, and invite again")
	}
}

func (c *cli) join() *cobra.Command {
	var request api.JoinRequest
	command := &cobra.Command{
		Use:   "join TOKEN [--share-tools] [--leave] [--wait D]",
		Short: "Join the network that you were invited to",
		Long: `Join a network, with the line that "souk invite" printed on one of its nodes.
Spaces and line breaks in the token do no harm. If the inviter cannot be reached,
this prints a command for the inviter to run, and waits.`,
		Args:              takes(1, -1),
		ValidArgsFunction: cobra.NoFileCompletions,
	}
	flags := command.Flags()
	flags.BoolVar(&request.ShareTools, "share-tools", false, "agree to show the tools that you share to the new network")
	flags.BoolVar(&request.Leave, "leave", false, "agree to leave a private network that has other members")
	flags.StringVar(&request.Wait, "wait", "10m", "wait for this `duration` if the inviter cannot be reached")

	command.RunE = func(command *cobra.Command, args []string) error {
		ctx := command.Context()
		if _, err := config.ParseDuration(request.Wait); err != nil {
			return misuse{err}
		}
		token, err := member.ParseToken(strings.Join(args, " "))
		if err == nil {
			err = c.needNode(ctx)
		}
		if err != nil {
			return err
		}
		request.Token = token.String()
		c.progress.say("joining")
		joined, err := control.Stream(ctx, c.dir, api.Join, request, nil, waitNotice{c, request.Wait})
		if err != nil {
			return err
		}
		return c.show(joined, func() { c.printJoined(joined) })
	}
	return command
}

// A waitNotice takes the output of api.Join, and tells the person what to do.
type waitNotice struct {
	*cli
	limit string
}

func (w waitNotice) Write(p []byte) (int, error) {
	var waiting api.Waiting
	if err := json.Unmarshal(p, &waiting); err != nil {
		return 0, err
	}
	w.note("%s", line(waiting.Why))
	if len(waiting.Addrs) > 0 {
		w.note("If the inviter's node is running and can reach this one, have it run:\n\nsouk connect %s\n", line(strings.Join(waiting.Addrs, " ")))
	}
	w.note("Waiting for up to %s, and trying again meanwhile. Ctrl-C gives up.", w.limit)
	w.progress.say("waiting for the inviter")
	return len(p), nil
}

func (c *cli) printJoined(j *api.Joined) {
	place := describePlace(j.Place)
	if !j.Open { // the member list may still be on its way
		place = fmt.Sprintf("the private network of %s, as %v", introduced(j.Inviter.Who, j.Inviter.CallsItself), j.Role)
	}
	if j.Network == j.From.Network {
		fmt.Printf("Already in %s.\n", place)
	} else {
		fmt.Printf("Joined %s.\n", place)
		c.explainMove(&j.Moved)
	}
	switch {
	case len(j.Tools) > 0:
		fmt.Println("You can now call:")
		printListings(j.Tools)
	case j.Role == member.Guest:
		fmt.Println("No tool is shared with you by name yet. `souk find` lists the rest, of which you can call the public ones.")
	default:
		fmt.Println("No tools found yet; `souk find` looks again.")
	}
}
