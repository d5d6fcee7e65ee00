package node

import "github.com/souk/souk/node/hub"

// Hub returns the node's registry of devices, or nil unless Config.Hub is set. It is the same
// after a move. It serves no transport by itself.
func (n *Node) Hub() *hub.Hub { return n.hub }

func (n *Node) openHub() (err error) {
	if n.config.Hub {
		n.hub, err = hub.Open(hub.Config{Store: n.store, Agents: n.agents, Approvals: n.approvals, Log: n.log})
	}
	return err
}

// enterHub comes after the operator's tools are shared, so that a device gives way to those.
func (n *Node) enterHub(s *stay) error {
	if n.hub == nil {
		return nil
	}
	leave, err := n.hub.Enter(hub.Parts{Network: s.network, Shelf: s.shelf, Path: s.path, Tasks: s.tasks, Mail: s.mail})
	if err == nil {
		s.parts = append(s.parts, hubStay(leave))
	}
	return err
}

type hubStay func() error

func (leave hubStay) Close() error { return leave() }
