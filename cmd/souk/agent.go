package main

import (
	"cmp"
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/souk/souk/internal/api"
	"github.com/souk/souk/internal/front/control"
	"github.com/souk/souk/node/access"
)

func (c *cli) agent() *cobra.Command {
	command := &cobra.Command{
		Use:   "agent add|list|remove",
		Short: "Give an agent a token, and say what it may call",
	}
	command.AddCommand(c.addAgent(), c.listAgents(), c.removeAgent())
	return command
}

func (c *cli) addAgent() *cobra.Command {
	var grants access.Grants
	command := &cobra.Command{
		Use:   "add NAME [--tools PATTERN]... [--strangers] [--publish-ratings] [--negotiations] [--messages] [--url URL]...",
		Short: "Add an agent, and print the settings for its client",
		Long: `Add an agent, and print the settings to paste into an MCP client or an OpenAI SDK.
It may call the tools of this node, of members and of keys that you trust.

Adding it again prints them again, with the same token. Flags then replace all of
its grants; with none, they stay as they are.`,
		Example: "  souk agent add helper\n  souk agent add researcher --tools 'search.*' --tools llama3 --strangers",
		Args:    takes(1, 1),
	}
	flags := command.Flags()
	flags.StringArrayVar(&grants.Tools, "tools", nil, "let it call only tools that match this `pattern`, where * is any text")
	flags.BoolVar(&grants.Strangers, "strangers", false, "let it call anybody on the network, who then sees its data")
	flags.BoolVar(&grants.PublishRatings, "publish-ratings", false, "let its ratings go to the network, as yours")
	flags.BoolVar(&grants.Negotiations, "negotiations", false, "let it read and answer the negotiations that others open")
	flags.BoolVar(&grants.Messages, "messages", false, "let it send messages as this node, and read its whole inbox")
	flags.StringArrayVar(&grants.URLs, "url", nil, "let it call the AHP server at this `URL`")
	command.RunE = func(_ *cobra.Command, args []string) error {
		request := api.AgentRequest{Name: args[0]}
		if slices.ContainsFunc([]string{"tools", "strangers", "publish-ratings", "negotiations", "messages", "url"}, flags.Changed) {
			request.Grants = &grants
		}
		if err := cmp.Or(access.CheckName(request.Name), grants.Check()); err != nil {
			return misuse{err}
		}
		if err := c.needNode(command.Context()); err != nil {
			return err
		}
		agent, err := control.Do(command.Context(), c.dir, api.AddAgent, request)
		if err != nil {
			return err
		}
		return c.show(agent, func() { c.printSettings(agent) })
	}
	return command
}

func (c *cli) printSettings(a *api.Admitted) {
	self, err := os.Executable()
	if err != nil {
		self = "souk"
	}
	command, _ := encodeJSON(self, "")
	dir, _ := encodeJSON(c.dir, "")
	fmt.Printf(`The agent %[1]s may call %[2]s. Keep its token as you would a password.

For an MCP client that runs a command:
  {"mcpServers": {"souk": {"command": %[3]s, "args": ["mcp", "--agent", "%[1]s", "--dir", %[4]s]}}}

For an MCP client that takes a URL:
  {"mcpServers": {"souk": {"type": "http", "url": "%[5]s/mcp", "headers": {"Authorization": "Bearer %[6]s"}}}}

For an OpenAI SDK:
  export OPENAI_BASE_URL=%[5]s/v1 OPENAI_API_KEY=%[6]s
`, a.Name, describeGrants(a.Grants), command, dir, a.URL, a.Token)
}

func describeGrants(g access.Grants) string {
	words := cmp.Or(strings.Join(g.Tools, ", "), "any tool") + " of this node, members and trusted keys"
	if g.Strangers {
		words = cmp.Or(strings.Join(g.Tools, ", "), "any tool") + " of anybody on the network"
	}
	if len(g.URLs) > 0 {
		words += ", or at " + strings.Join(g.URLs, ", ")
	}
	if g.PublishRatings {
		words += ", and publish its ratings"
	}
	if g.Negotiations {
		words += ", and answer negotiations"
	}
	if g.Messages {
		words += ", and send and read messages"
	}
	return words
}

func (c *cli) listAgents() *cobra.Command {
	return &cobra.Command{
		Use:   "list",
		Short: "List the agents and their grants",
		Args:  takes(0, 0),
		RunE: func(command *cobra.Command, _ []string) error {
			agents, err := control.Do(command.Context(), c.dir, api.Agents, api.None{})
			if err != nil {
				return err
			}
			return c.show(agents, func() {
				if len(agents) == 0 {
					c.note("There are no agents yet. `souk agent add NAME` adds one.")
					return
				}
				rows := [][]string{{"AGENT", "MAY CALL"}}
				for _, a := range agents {
					rows = append(rows, []string{a.Name, describeGrants(a.Grants)})
				}
				printTable(os.Stdout, rows)
			})
		},
	}
}

func (c *cli) removeAgent() *cobra.Command {
	return &cobra.Command{
		Use:               "remove NAME",
		Short:             "Remove an agent, and end its token",
		Args:              takes(1, 1),
		ValidArgsFunction: first(c.completeAgents),
		RunE: func(command *cobra.Command, args []string) error {
			gone, err := control.Do(command.Context(), c.dir, api.RemoveAgent, api.AgentRequest{Name: args[0]})
			if err != nil {
				return err
			}
			return c.show(gone, func() { fmt.Printf("Removed the agent %s. Its token no longer works.\n", line(gone.Name)) })
		},
	}
}
