package main

import (
	"fmt"
	"strings"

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
		var sheet sheet
		if s.Name != "" {
			sheet.add("Name", s.Name)
		}
		sheet.add("Key", s.Key.String())
		sheet.addPlace(s.Place)
		sheet.add("Addresses", s.Addrs...)
		peers := []string{fmt.Sprint(len(s.Peers))}
		if len(s.Peers) == 0 && (s.Open || s.Others() > 0) {
			peers[0] = "none yet; `souk doctor` looks for the reason"
		}
		for _, peer := range s.Peers {
			peers = append(peers, fmt.Sprintf("%s (%s)", introduced(peer.Who, peer.CallsItself), peer.Path))
		}
		sheet.add("Peers", peers...)
		sheet.add("Sharing", plural(s.Tools, "tool"))
		sheet.add("Agents at", s.AgentURL)
		if !strings.HasSuffix(s.HTTPURL, "//"+s.HTTPAddr) && s.HTTPURL != "" {
			sheet.add("HTTP at", s.HTTPURL+", by a proxy to "+s.HTTPAddr)
		} else if s.HTTPURL != "" {
			sheet.add("HTTP at", s.HTTPURL)
		}
		if s.MetricsURL != "" {
			sheet.add("Metrics at", s.MetricsURL+"/metrics")
		}
		if s.Gateway != nil {
			sheet.add("Gateway", "for a fee of "+s.Gateway.Fee.String())
		}
		var registered []string
		for _, r := range s.Registrations {
			if r.Registered {
				registered = append(registered, fmt.Sprintf("%s at %s, for a fee of %s", plural(len(r.Tools), "tool"), r.Place, r.Fee))
			}
		}
		sheet.add("Registered", registered...)
		if hub := s.Hub; hub != nil {
			sheet.add("Hub at", append(hub.URLs, "("+hub.Advice()+")")...)
			if hub.Broker != "" {
				sheet.add("Broker", hub.Broker)
			}
		}
		sheet.add("Process", fmt.Sprint(s.PID))
		sheet.add("Trouble", s.Troubles...)
		sheet.print()
	})
}
