package access

import "github.com/souk/souk/protocol"

// AddDevice is Add for the agent that a hub's device calls as. Add and Remove refuse that one,
// so its token is never shown.
func (as *Agents) AddDevice(name, did string, grants *Grants) (*Agent, error) {
	return as.add(name, did, grants)
}

// RemoveDevice is Remove for a device's agent.
func (as *Agents) RemoveDevice(name, did string) error { return as.remove(name, did) }

// checkHolder refuses to treat an agent as another device's, or as none's, than it is.
func (a *Agent) checkHolder(device string) error {
	switch {
	case a.Device == device:
		return nil
	case a.Device == "":
		return protocol.Conflict.Errorf("there is already an agent named %q", a.Name)
	}
	return protocol.Conflict.Errorf("%q is a device of this node's hub", a.Name).WithHint("use `souk devices grant` or `souk devices remove`")
}
