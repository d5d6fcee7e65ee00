package main

import (
	"bytes"
	"io"
	"os"
	"os/signal"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/souk/souk/internal/demo"
)

func (c *cli) demo() *cobra.Command {
	command := &cobra.Command{
		Use:   "demo",
		Short: "Watch real nodes share, find, call and rate a tool",
		Long: `Run real nodes through the whole story, showing each command. They listen
only on loopback, leave your own node alone, and are removed at the end.`,
		Args: takes(0, 0),
		RunE: func(command *cobra.Command, _ []string) error {
			self, err := os.Executable()
			if err != nil {
				return err
			}
			narration := os.Stdout
			if c.json {
				narration = os.Stderr
			}
			// These would end the program before it has cleaned up, as in `souk demo | head`.
			ctx, stop := signal.NotifyContext(command.Context(), syscall.SIGPIPE, syscall.SIGHUP)
			defer stop()
			summary, err := demo.Run(ctx, self, narration)
			if err != nil {
				return err
			}
			return c.show(summary, func() {})
		},
	}
	command.AddCommand(&cobra.Command{
		Use: "upper", Short: "Stand in for tr a-z A-Z on a system that lacks it", Hidden: true,
		RunE: func(*cobra.Command, []string) error {
			text, err := io.ReadAll(os.Stdin)
			os.Stdout.Write(bytes.ToUpper(text))
			return err
		},
	})
	return command
}
