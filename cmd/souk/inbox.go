package main

import (
	"cmp"
	"fmt"
	"os"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/spf13/cobra"

	"github.com/souk/souk/internal/api"
	"github.com/souk/souk/internal/front/control"
	"github.com/souk/souk/node/mail"
	"github.com/souk/souk/protocol"
)

func (c *cli) inbox() *cobra.Command {
	var request api.InboxRequest
	var follow, cursors bool
	command := &cobra.Command{
		Use:   "inbox [--new] [--after CURSOR] [--follow] [--cursors]",
		Short: "Show the messages that have come",
		Long: `Show the messages that have come, oldest first, each after its cursor. With --json they
are the signed envelopes, which "souk verify" checks: a list, or with --follow one a line.

What has been shown counts as read, and goes when the inbox needs its room.`,
		Args: takes(0, 0),
	}
	flags := command.Flags()
	flags.BoolVar(&request.Unread, "new", false, "show only those that have not been read")
	flags.Int64Var(&request.After, "after", 0, "show only those after this `cursor`")
	flags.BoolVarP(&follow, "follow", "f", false, "go on showing them as they come")
	flags.BoolVar(&cursors, "cursors", false, "with --json, put each envelope beside its cursor and time of arrival")
	command.RunE = func(*cobra.Command, []string) error {
		var all []any
		for request.Wait = follow; ; {
			page, err := control.Do(command.Context(), c.dir, api.Inbox, request)
			if follow && command.Context().Err() != nil {
				return nil
			} else if err != nil {
				return err
			}
			for _, item := range page.Items {
				var shown any = item.Message
				if cursors {
					shown = item
				}
				if !follow {
					all = append(all, shown)
				}
				if !c.json {
					err = printMessage(item, page.Names[string(item.Message.Sender)])
				} else if follow {
					err = printJSONLine(shown)
				}
				if err != nil {
					return err
				}
			}
			// From here on by the cursor alone, so that another reader takes nothing from this one.
			if request.After, request.Unread = page.Cursor, false; !follow && !page.More {
				break
			}
		}
		return c.show(all, func() {
			if len(all) == 0 {
				c.note("There are no messages to show.")
			}
		})
	}
	command.AddCommand(c.inboxSenders())
	return command
}

func printMessage(item mail.Item, name string) error {
	m := item.Message
	about := m.Type + " from " + cmp.Or(name, string(m.Sender))
	if _, toGroup := m.Recipient.Group(); toGroup {
		about += " to " + string(m.Recipient)
	}
	if !item.Via.IsZero() {
		about += ", a device of " + item.Via.Short()
	}
	_, err := fmt.Printf("%d  %s  %s\n    %s\n", item.Cursor, item.Received.Local().Format(time.DateTime), line(about), escapeControls(m.Payload))
	return err
}

func printJSONLine(v any) error {
	text, err := json.Marshal(v)
	if err == nil {
		_, err = os.Stdout.Write(append(escapeControls(text), '\n'))
	}
	return err
}

func (c *cli) inboxSenders() *cobra.Command {
	return &cobra.Command{
		Use:       "from [known|anyone]",
		Short:     "Show or set whose messages the node takes",
		Long:      "A node takes messages from known keys: its members and those that you trust. With\n\"anyone\" it takes those of all on its present network, but for blocked keys.",
		Args:      takes(0, 1),
		ValidArgs: []string{"known", "anyone"},
		RunE: func(command *cobra.Command, args []string) error {
			var request api.Senders
			if len(args) == 1 {
				if request.Anyone = new(args[0] == "anyone"); args[0] != "anyone" && args[0] != "known" {
					return misusef("inbox from takes known or anyone, not %q", protocol.Printable(args[0], 60))
				}
			}
			senders, err := control.Do(command.Context(), c.dir, api.InboxSenders, request)
			if err != nil {
				return err
			}
			return c.show(senders, func() {
				if *senders.Anyone {
					fmt.Println("The node takes messages from anyone on its network.")
				} else {
					fmt.Println("The node takes messages from its members and the keys that you trust.")
				}
			})
		},
	}
}
