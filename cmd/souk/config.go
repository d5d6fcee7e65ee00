package main

import (
	"cmp"
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/pelletier/go-toml/v2"
	"github.com/spf13/cobra"

	"github.com/souk/souk/internal/api"
	"github.com/souk/souk/internal/config"
	"github.com/souk/souk/internal/front/control"
)

func (c *cli) config() *cobra.Command {
	show := func(*cobra.Command, []string) error { return c.showConfig() }
	set := func(command *cobra.Command, args []string) error {
		status, absent := control.Do(command.Context(), c.dir, api.Status, api.None{})
		var from, to string
		err := config.EditSettings(c.dir, func(s *config.Settings) error {
			from = s.Network
			if err := cmp.Or(s.Set(args[0], args[1:]), s.Check()); err != nil {
				return misuse{err}
			}
			if to = s.Network; to != from {
				return checkMove(status.Place, to)
			}
			return nil
		})
		if err != nil {
			return err
		}
		if stored, _ := config.Load(c.dir); to != from && to != "" && len(stored.ForAll(true)) > 0 {
			c.note("From its next start, the node shows these public tools to %q: %s.", to, strings.Join(stored.ForAll(true), ", "))
		}
		if stored, _ := config.Load(c.dir); !stored.Hub && len(args) > 1 && needsHub(args[0]) {
			c.note("This has no effect until the node is a hub: souk up --detach --hub")
		}
		if absent == nil {
			c.note("The running node takes this up when you restart it: souk up --detach")
		}
		if c.json {
			return c.showConfig()
		}
		return nil
	}
	keys := func(command *cobra.Command, args []string, _ string) ([]string, cobra.ShellCompDirective) {
		switch {
		case len(args) == 0:
			return config.Keys(), cobra.ShellCompDirectiveNoFileComp
		case command.Name() == "set" && slices.Equal(args, []string{"policy"}):
			return config.Policies(), cobra.ShellCompDirectiveNoFileComp
		}
		return nil, cobra.ShellCompDirectiveNoFileComp
	}

	command := &cobra.Command{
		Use:   "config show|set|unset",
		Short: "Show or change the settings",
		Long:  "Show or change the settings in config.toml, in the node's folder. You may also edit that file.",
		Args:  takes(0, 0),
		RunE:  show,
	}
	command.AddCommand(
		&cobra.Command{Use: "show", Short: "Show the settings", Args: takes(0, 0), RunE: show},
		&cobra.Command{
			Use: "set KEY VALUE...", Short: "Change a setting", Args: takes(2, -1), ValidArgsFunction: keys, RunE: set,
			Example: "  souk config set network bazaar\n  souk config set policy ahp\n  souk config set listen /ip4/0.0.0.0/tcp/7685 /ip4/0.0.0.0/udp/7685/quic-v1",
		},
		&cobra.Command{Use: "unset KEY", Short: "Put a setting back to its default", Args: takes(1, 1), ValidArgsFunction: keys, RunE: set},
	)
	return command
}

// showConfig leaves out the tools, which may hold secrets. `souk shares` lists those.
func (c *cli) showConfig() error {
	stored, err := config.Load(c.dir)
	if err != nil {
		return err
	}
	settings := stored.WithDefaults().Shown()
	return c.show(settings, func() {
		fmt.Printf("# %s\n", config.Path(c.dir))
		toml.NewEncoder(os.Stdout).Encode(settings)
	})
}
