package doctor

import "fmt"

// A Hub says how devices reach a node.
type Hub struct {
	URLs  []string `json:"urls"`
	Local bool     `json:"local"` // the URLs are on loopback
	TLS   bool     `json:"tls"`
	// MulticastTrouble is why the hub cannot announce itself on the LAN.
	MulticastTrouble string `json:"multicast_trouble,omitempty"`

	Broker string `json:"broker,omitempty"` // without its credentials
	// BrokerTrouble is why the hub is not connected to it.
	BrokerTrouble string `json:"broker_trouble,omitempty"`
}

// Advice says what to do if devices cannot reach the hub's URLs.
func (h *Hub) Advice() string {
	switch {
	case h.Local:
		return "only this machine reaches that; for a LAN run `souk up --detach --hub-clear`, or give --tls-cert and --tls-key, with no loopback --hub-addr"
	case h.TLS:
		return "if a device cannot connect, open that TCP port in the firewall; if it has no TLS, run `souk up --detach --hub-clear`"
	}
	return "signed but in the clear, so all on the LAN can read it; if a device cannot connect, open that TCP port in the firewall"
}

// checkHub has nothing to say of a node that is not meant to be one.
func checkHub(p Patient) (checks []Check) {
	h := p.Hub
	if h == nil {
		if p.Config.MQTT != "" {
			checks = append(checks, advise(false, "a broker is set, but the hub is off", "if devices should reach this node, run `souk up --detach --hub`").named("hub"))
		}
		return checks
	}
	detail := "devices reach it at " + some(h.URLs)
	if h.MulticastTrouble != "" {
		detail += ", but must be told so: " + h.MulticastTrouble
	}
	checks = append(checks, advise(false, detail, h.Advice()).named("hub"))
	if h.BrokerTrouble != "" {
		return append(checks, fail(fmt.Sprintf("no connection to %s: %s", h.Broker, h.BrokerTrouble),
			"start the broker, and the hub connects by itself; or mend the address, credentials or CA with `souk up --detach --mqtt URL --mqtt-ca FILE`").named("broker"))
	} else if h.Broker != "" {
		return append(checks, pass("connected to %s", h.Broker).named("broker"))
	}
	return checks
}
