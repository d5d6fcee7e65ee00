package main

import (
	"fmt"
	"os"

	"github.com/spf13/cobra"

	"github.com/souk/souk/internal/api"
	"github.com/souk/souk/internal/front/control"
)

func (c *cli) members() *cobra.Command {
	return &cobra.Command{
		Use:   "members",
		Short: "List the members of your private network",
		Args:  takes(0, 0),
		RunE: func(command *cobra.Command, _ []string) error {
			all, err := control.Do(command.Context(), c.dir, api.Members, api.None{})
			if err != nil {
				return err
			}
			return c.show(all, func() {
				if len(all) == 0 {
					c.note("An open network has no members. `souk status` lists this node's peers.")
					return
				}
				rows := [][]string{{"KEY", "ROLE", "STATE", "NAME"}}
				for _, m := range all {
					role, state := m.Role.String(), m.Path
					if m.Revoked {
						role, state = "-", "revoked"
					} else if m.Kicked {
						role, state = "-", "kicked"
					}
					if m.Own {
						m.Name = "(you)"
					} else if m.Name == "" && m.CallsItself != "" {
						m.Name = fmt.Sprintf("(calls itself %q)", m.CallsItself)
					}
					rows = append(rows, []string{m.Key.String(), role, state, m.Name})
				}
				printTable(os.Stdout, rows)
			})
		},
	}
}

func (c *cli) kick() *cobra.Command {
	return &cobra.Command{
		Use:   "kick KEY",
		Short: "Put a key off your private network, for good",
		Long: `Put a key off your private network. Every member cuts it off on hearing of this,
and no invitation lets that key in again. The founder kicks anyone; an admin
kicks members and guests.`,
		Args:              takes(1, 1),
		ValidArgsFunction: first(c.completeKeys),
		RunE: func(command *cobra.Command, args []string) error {
			who, err := control.Do(command.Context(), c.dir, api.Kick, api.KeyRequest{Key: args[0]})
			if err != nil {
				return err
			}
			return c.show(who, func() { fmt.Printf("Kicked %s.\n", inFull(*who)) })
		},
	}
}
