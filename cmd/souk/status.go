package main

import (
	"fmt"
	"os"

	"github.com/spf13/cobra"

	"github.com/souk/souk/internal/api"
	"github.com/souk/souk/internal/front/control"
)

func (c *cli) status() *cobra.Command {
	return &cobra.Command{
		Use:   "status",
		Short: "Show the node's key, addresses and peers",
		Args:  takes(0, 0),
		RunE: func(command *cobra.Command, _ []string) error {
			status, err := control.Do(command.Context(), c.dir, api.Status, api.None{})
			if err != nil {
				return err
			}
			return c.showStatus(status)
		},
	}
}

func (c *cli) showStatus(s api.NodeStatus) error {
	return c.show(s, func() {
		var rows [][]string
		add := func(label string, values ...string) {
			for _, value := range values {
				rows, label = append(rows, []string{label, value}), ""
			}
		}
		if s.Name != "" {
			add("Name", s.Name)
		}
		add("Key", s.Key.String())
		if s.Open {
			add("Network", s.Network+" (open)")
		} else {
			add("Network", "private, with this node alone; `souk up --network NAME` joins an open one")
		}
		add("Addresses", s.Addrs...)
		peers := []string{fmt.Sprint(len(s.Peers))}
		if s.Open && len(s.Peers) == 0 && len(s.Troubles) == 0 {
			peers[0] = "none yet; give another node one of the addresses above with --peer, or this one theirs"
		}
		for _, peer := range s.Peers {
			peers = append(peers, fmt.Sprintf("%s (%s)", called(peer.Who), peer.Path))
		}
		add("Peers", peers...)
		add("Sharing", plural(s.Tools, "tool"))
		add("Process", fmt.Sprint(s.PID))
		add("Trouble", s.Troubles...)
		printTable(os.Stdout, rows)
	})
}
