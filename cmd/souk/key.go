package main

import (
	"fmt"
	"os"
	"strings"

	"github.com/spf13/cobra"

	"github.com/souk/souk/internal/api"
	"github.com/souk/souk/internal/front/control"
	"github.com/souk/souk/protocol"
	"github.com/souk/souk/protocol/member"
)

func (c *cli) key() *cobra.Command {
	command := &cobra.Command{
		Use:   "key rotate|revoke",
		Short: "Replace the node's encryption key, or revoke its identity",
	}
	command.AddCommand(c.rotateKey(), c.revokeKey())
	return command
}

func (c *cli) rotateKey() *cobra.Command {
	return &cobra.Command{
		Use:   "rotate",
		Short: "Replace the encryption key, and revoke the old one",
		Long:  "Replace the node's X25519 encryption key, and revoke the old one. Its identity stays the same.",
		Args:  takes(0, 0),
		RunE: func(command *cobra.Command, _ []string) error {
			binding, err := control.Do(command.Context(), c.dir, api.RotateKey, api.None{})
			if err != nil {
				return err
			}
			return c.show(binding, func() { fmt.Printf("The encryption key is now %s. The old one is revoked.\n", binding.Encrypt) })
		},
	}
}

func (c *cli) revokeKey() *cobra.Command {
	var yes bool
	command := &cobra.Command{
		Use:   "revoke [--yes]",
		Short: "Revoke the node's identity, for good",
		Long: `Revoke the node's signing key, as when it was stolen. Every node that hears of it
refuses that key for good. This cannot be undone, so at a terminal it asks first.

Afterwards a revoked admin should be kicked, and a revoked founder's network forked.`,
		Args: takes(0, 0),
		RunE: func(command *cobra.Command, _ []string) error {
			if !yes && !c.json && isTerminal(os.Stdin) && isTerminal(os.Stdout) { // a person, and no script
				c.note("Revoking ends this node's identity, and cannot be undone.")
				if answer, err := ask(command.Context(), "Type yes to go on: ", readLine); err != nil {
					return err
				} else if !strings.EqualFold(answer, "yes") {
					return protocol.Cancelled.Errorf("nothing was revoked")
				}
			}
			revoked, err := control.Do(command.Context(), c.dir, api.RevokeKey, api.None{})
			if err != nil {
				return err
			}
			key := revoked.Revocation.Principal
			if revoked.Peers == 0 {
				c.note("warning: no peer is connected, so nobody has heard of it yet; leave the node running")
			}
			switch revoked.Role {
			case member.Admin:
				c.note("It was an admin, so the founder should now run: souk kick %s", key)
			case member.Founder:
				c.note("It was the founder, so another member should now run: souk network fork --without %s", key)
			}
			return c.show(revoked.Revocation, func() { fmt.Printf("Revoked %s. For a new identity, start a node with another --dir.\n", key) })
		},
	}
	command.Flags().BoolVar(&yes, "yes", false, "do not ask")
	return command
}
