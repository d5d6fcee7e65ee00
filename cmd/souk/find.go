package main

import (
	"os"
	"strings"

	"github.com/spf13/cobra"

	"github.com/souk/souk/internal/api"
	"github.com/souk/souk/internal/front/control"
	"github.com/souk/souk/protocol"
)

func (c *cli) find() *cobra.Command {
	var request api.FindRequest
	command := &cobra.Command{
		Use:   "find [WORD]... [--via KEY|URL]",
		Short: "Search the network for tools",
		Long: `Search the network for tools by plain words, and list the best first.
With no words, list the tools of this node and its connected peers.`,
		Example:           "  souk find capitals\n  souk find translate french --json",
		ValidArgsFunction: cobra.NoFileCompletions,
		RunE: func(command *cobra.Command, words []string) error {
			if err := checkVia(command, request.Via); err != nil {
				return err
			}
			request.Query = strings.Join(words, " ")
			c.progress.say("searching")
			found, err := control.Do(command.Context(), c.dir, api.Find, request)
			if err != nil {
				return err
			}
			if len(found.Tools) == 0 {
				c.note("No tools found.")
				if len(found.Suggestions) > 0 {
					c.note("hint: %s", didYouMean(found.Suggestions))
				} else if found.Peers == 0 && request.Via == "" {
					c.note("hint: this node has no peers; `souk doctor` says why")
				}
			}
			return c.show(found.Tools, func() { printListings(found.Tools) })
		},
	}
	command.Flags().StringVar(&request.Via, "via", "", "search the directory of the `gateway` with this key or URL instead")
	return command
}

func printListings(listings []api.Listing) {
	if len(listings) == 0 {
		return
	}
	rows := [][]string{{"TOOL", "PROVIDER", "STANDING", "PRICE", "ABOUT"}}
	for _, l := range listings {
		provider := introduced(api.Who{Key: l.Provider, Name: l.Name}, l.CallsItself)
		if l.Own {
			provider += " (you)"
		} else if l.Trusted && l.Member {
			provider += " (member, trusted)"
		} else if l.Trusted {
			provider += " (trusted)"
		} else if l.Member {
			provider += " (member)"
		}
		rows = append(rows, []string{l.Tool, provider, signed(l.Standing), l.Words(), protocol.Printable(l.About, 72)})
	}
	printTable(os.Stdout, rows)
}
