package main

import (
	"fmt"
	"os"
	"strings"

	"github.com/spf13/cobra"

	"github.com/souk/souk/internal/api"
	"github.com/souk/souk/internal/front/control"
)

func (c *cli) group() *cobra.Command {
	command := &cobra.Command{
		Use:   "group join|leave|list",
		Short: "Join or leave a group, to take the messages sent to it",
		Long: `A group is a name. Any node can join one, and the whole network can see that it has.
A message to group:NAME goes to the joiners that are its sender's members or trusted
keys, and to the devices of their hubs that are in the group.`,
	}
	command.AddCommand(
		c.changeGroup("join", "Take a group's messages from now on", "Joined", api.JoinGroup),
		c.changeGroup("leave", "Take no more of a group's messages", "Left", api.LeaveGroup),
		c.listGroups(),
	)
	return command
}

func (c *cli) changeGroup(name, short, done string, op api.Op[api.GroupRequest, *api.Group]) *cobra.Command {
	return &cobra.Command{
		Use:   name + " NAME",
		Short: short,
		Args:  takes(1, 1),
		RunE: func(command *cobra.Command, args []string) error {
			group, err := control.Do(command.Context(), c.dir, op, api.GroupRequest{Name: args[0]})
			if err != nil {
				return err
			}
			return c.show(group, func() {
				fmt.Printf("%s group:%s, which has %s.\n", done, line(group.Name), plural(len(group.Nodes), "other node"))
			})
		},
	}
}

func (c *cli) listGroups() *cobra.Command {
	return &cobra.Command{
		Use:   "list",
		Short: "List the groups of this node, its members and its trusted keys",
		Args:  takes(0, 0),
		RunE: func(command *cobra.Command, _ []string) error {
			groups, err := control.Do(command.Context(), c.dir, api.Groups, api.None{})
			if err != nil {
				return err
			}
			return c.show(groups, func() {
				if len(groups) == 0 {
					c.note("No node is in a group yet. `souk group join NAME` starts one.")
					return
				}
				rows := [][]string{{"GROUP", "NODES"}}
				for _, g := range groups {
					var nodes []string
					if g.Joined {
						nodes = append(nodes, "this node")
					}
					for _, who := range g.Nodes {
						nodes = append(nodes, called(who))
					}
					for _, who := range g.Hubs {
						nodes = append(nodes, "devices of "+called(who))
					}
					rows = append(rows, []string{g.Name, strings.Join(nodes, ", ")})
				}
				printTable(os.Stdout, rows)
			})
		},
	}
}
