package main

import (
	"cmp"
	"fmt"
	"os"

	"github.com/pelletier/go-toml/v2"
	"github.com/spf13/cobra"

	"github.com/souk/souk/internal/api"
	"github.com/souk/souk/internal/config"
	"github.com/souk/souk/internal/front/control"
)

func (c *cli) config() *cobra.Command {
	show := func(*cobra.Command, []string) error { return c.showConfig() }
	set := func(command *cobra.Command, args []string) error {
		err := config.EditSettings(c.dir, func(s *config.Settings) error {
			if err := cmp.Or(s.Set(args[0], args[1:]), s.Check()); err != nil {
				return misuse{err}
			}
			return nil
		})
		if err != nil {
			return err
		}
		if _, err := control.Do(command.Context(), c.dir, api.Status, api.None{}); err == nil {
			c.note("The running node takes this up when you restart it: souk up --detach")
		}
		if c.json {
			return c.showConfig()
		}
		return nil
	}
	keys := first(cobra.FixedCompletions(config.Keys(), cobra.ShellCompDirectiveNoFileComp))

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
			Example: "  souk config set network bazaar\n  souk config set listen /ip4/0.0.0.0/tcp/7685 /ip4/0.0.0.0/udp/7685/quic-v1",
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
	settings := stored.WithDefaults()
	return c.show(settings, func() {
		fmt.Printf("# %s\n", config.Path(c.dir))
		toml.NewEncoder(os.Stdout).Encode(settings)
	})
}
