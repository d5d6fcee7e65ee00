package main

import (
	"fmt"

	"github.com/spf13/cobra"

	"github.com/souk/souk/internal/api"
	"github.com/souk/souk/internal/front/control"
	"github.com/souk/souk/node/negotiate"
)

func (c *cli) orgHandle() *cobra.Command {
	var request api.HandleRequest
	command := &cobra.Command{
		Use:   "handle [--replace]",
		Short: "Show the org handle, for vendors that you invite over HTTP",
		Long:  "Show the org handle, with which a verified vendor opens a negotiation over HTTP. Send it as you would a password.",
		Args:  takes(0, 0),
		RunE: func(command *cobra.Command, _ []string) error {
			h, err := control.Do(command.Context(), c.dir, api.OrgHandle, request)
			if err != nil {
				return err
			}
			return c.show(h, func() {
				if fmt.Println(h.OrgHandle); h.URL == "" {
					c.note("No vendor can reach this node until it serves HTTP: `souk up --http ADDR`.")
				} else {
					c.note("Give that to a vendor, with the address %s.", h.URL)
				}
			})
		},
	}
	command.Flags().BoolVar(&request.Replace, "replace", false, "make a new one; the old one opens no more negotiations")
	return command
}

func (c *cli) registrations() *cobra.Command {
	command := &cobra.Command{
		Use:   "registrations [verify|revoke ID]",
		Short: "List the vendors that registered over HTTP, or verify or revoke one",
		Long: `List the vendors' agents that registered over HTTP. Each wrote its own name and address,
and has only the sandbox until you verify it. Check its fingerprint with the vendor first.`,
		Args: takes(0, 0),
		RunE: func(command *cobra.Command, _ []string) error {
			all, err := control.Do(command.Context(), c.dir, api.Registrations, api.None{})
			if err != nil {
				return err
			}
			return c.show(all, func() {
				if len(all) == 0 {
					c.note("No vendor has registered.")
					return
				}
				printRegistrations(all...)
			})
		},
	}
	change := func(use, short string, op api.Op[api.IDRequest, *negotiate.Registration]) {
		command.AddCommand(&cobra.Command{
			Use: use, Short: short, Args: takes(1, 1),
			RunE: func(command *cobra.Command, args []string) error {
				r, err := control.Do(command.Context(), c.dir, op, api.IDRequest{ID: args[0]})
				if err != nil {
					return err
				}
				return c.show(r, func() { printRegistrations(*r) })
			},
		})
	}
	change("verify ID", "Let a vendor open live negotiations; ID may start its id or fingerprint", api.VerifyRegistration)
	change("revoke ID", "Refuse a vendor from now on", api.RevokeRegistration)
	return command
}

func printRegistrations(all ...negotiate.Registration) {
	var s sheet
	for i, r := range all {
		if i > 0 {
			s.add("", "")
		}
		s.add("Agent", r.ID+" ("+string(r.Status)+")")
		s.add("Fingerprint", r.Fingerprint.String())
		s.add("Says it is", fmt.Sprintf("%q of %q, %q", r.AgentName, r.VendorName, r.ContactEmail))
	}
	s.print()
}
