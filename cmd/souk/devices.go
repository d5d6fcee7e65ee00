package main

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/souk/souk/internal/api"
	"github.com/souk/souk/internal/front/control"
	"github.com/souk/souk/node/access"
	"github.com/souk/souk/node/hub"
)

func (c *cli) devices() *cobra.Command {
	command := &cobra.Command{
		Use:   "devices [grant|remove]",
		Short: "List this hub's devices, and say what each may call",
		Args:  takes(0, 0),
		RunE: func(command *cobra.Command, _ []string) error {
			devices, err := control.Do(command.Context(), c.dir, api.Devices, api.None{})
			if err != nil {
				return err
			}
			return c.show(devices, func() { c.printDevices(devices) })
		},
	}
	command.AddCommand(c.grantDevice(), c.removeDevice())
	return command
}

func (c *cli) printDevices(devices []hub.Device) {
	if len(devices) == 0 {
		c.note("No device has registered yet. `souk status` says how they reach this hub.")
		return
	}
	rows := [][]string{{"DEVICE", "DID", "STATE", "TOOLS", "MAY CALL"}}
	for _, d := range devices {
		state, may := "offline", "nothing"
		switch {
		case d.Status != hub.Approved:
			state = string(d.Status)
		case d.Online:
			state = "online by " + d.Protocol
		case !d.LastSeen.IsZero():
			state = "last seen " + d.LastSeen.Local().Format(time.DateTime)
		}
		if d.Grants != nil {
			may = describeGrants(*d.Grants)
		}
		rows = append(rows, []string{d.Name, string(d.DID), state, line(strings.Join(d.Tools, ", ")), may})
	}
	printTable(os.Stdout, rows)
	if slices.ContainsFunc(devices, func(d hub.Device) bool { return d.Status == hub.Pending || len(d.Waiting) > 0 }) {
		c.note("Some wait for you: see `souk approvals`.")
	}
}

func (c *cli) grantDevice() *cobra.Command {
	var grants access.Grants
	command := &cobra.Command{
		Use:               "grant NAME --tools PATTERN... [--strangers]",
		Short:             "Say which tools a device may call",
		Long:              "Replace all of a device's grants. `--tools '*'` lets it call any tool, as it may at first.",
		Example:           "  souk devices grant thermo --tools 'aircon.*'",
		Args:              takes(1, 1),
		ValidArgsFunction: first(c.completeDevices),
		RunE: func(command *cobra.Command, args []string) error {
			if len(grants.Tools) == 0 {
				return misusef("say which tools it may call, with --tools PATTERN")
			} else if err := grants.Check(); err != nil {
				return misuse{err}
			}
			d, err := control.Do(command.Context(), c.dir, api.GrantDevice, api.DeviceRequest{Device: args[0], Grants: grants})
			if err != nil {
				return err
			}
			return c.show(d, func() { fmt.Printf("The device %s may call %s.\n", d.Name, describeGrants(grants)) })
		},
	}
	command.Flags().StringArrayVar(&grants.Tools, "tools", nil, "let it call only tools that match this `pattern`, where * is any text")
	command.Flags().BoolVar(&grants.Strangers, "strangers", false, "let it call anybody on the network, who then sees its data")
	return command
}

func (c *cli) removeDevice() *cobra.Command {
	return &cobra.Command{
		Use:               "remove NAME|DID",
		Short:             "Forget a device, with its tools and grants",
		Args:              takes(1, 1),
		ValidArgsFunction: first(c.completeDevices),
		RunE: func(command *cobra.Command, args []string) error {
			d, err := control.Do(command.Context(), c.dir, api.RemoveDevice, api.DeviceRequest{Device: args[0]})
			if err != nil {
				return err
			}
			return c.show(d, func() {
				fmt.Printf("Removed the device %s. If it registers again, it waits for your approval.\n", d.Name)
			})
		},
	}
}

func (c *cli) completeDevices(command *cobra.Command, _ []string, _ string) ([]string, cobra.ShellCompDirective) {
	return completeFrom(c, command, api.Devices, func(devices []hub.Device) (names []string) {
		for _, d := range devices {
			names = append(names, d.Name)
		}
		return names
	})
}
