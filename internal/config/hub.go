package config

import (
	"cmp"
	"net"
	"net/url"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/souk/souk/protocol"
)

// HubTLS reports whether the hub serves with the node's certificate.
func (s Settings) HubTLS() bool { return s.TLSCert != "" && !s.HubClear }

// HubListen returns where the hub listens. Unless hub_addr says, that is on port 0 of
// every interface if it may be, and else of loopback.
func (s Settings) HubListen() string {
	if s.HubTLS() || s.HubClear {
		return cmp.Or(s.HubAddr, ":0")
	}
	return cmp.Or(s.HubAddr, "127.0.0.1:0")
}

// checkHub keeps devices' messages from crossing a network in the clear unasked.
func (s Settings) checkHub() error {
	broker, _ := s.Broker()
	switch host, _ := hostOf("hub_addr", s.HubListen()); {
	case !s.Hub:
	case !s.HubClear && (s.TLSCert == "") != (s.TLSKey == ""):
		return protocol.Malformed.Errorf("tls_cert and tls_key go together")
	case !protocol.IsLoopback(host) && !s.HubTLS() && !s.HubClear:
		return protocol.Malformed.Errorf("a hub on %s can be reached from other machines, so it needs TLS or your word", s.HubAddr).
			WithHint("give --tls-cert FILE and --tls-key FILE; or --hub-clear, if all on the LAN may read what devices say")
	case broker != nil && !broker.TLS && s.MQTTCA != "":
		return protocol.Malformed.Errorf("mqtt_ca is set, but mqtt:// has no TLS").WithHint("write mqtts://, or remove the CA with --mqtt-ca ''")
	}
	return nil
}

// A Broker is an MQTT server, and the hub's place on it.
type Broker struct {
	TLS            bool
	Addr           string // host and port
	Prefix         string // of every topic
	User, Password string
}

// String returns the broker's URL, without the credentials.
func (b Broker) String() string {
	if b.TLS {
		return "mqtts://" + b.Addr + "/" + b.Prefix
	}
	return "mqtt://" + b.Addr + "/" + b.Prefix
}

// Broker returns what the setting mqtt names, or nil. No error repeats any of it.
func (s Settings) Broker() (*Broker, error) {
	if s.MQTT == "" {
		return nil, nil
	}
	malformed := protocol.Malformed.Errorf("mqtt is a URL such as mqtt://HOST or mqtts://USER:PASSWORD@HOST:8883/PREFIX").
		WithHint("in a password, write / ? # %% and a space as %%2F %%3F %%23 %%25 and %%20")
	u, err := url.Parse(s.MQTT)
	// An @ in the path is the end of a password that has a slash.
	if err != nil || u.Hostname() == "" || strings.ContainsAny(s.MQTT, "?#") || strings.Contains(u.Path, "@") {
		return nil, malformed
	}
	port := cmp.Or(u.Port(), map[string]string{"mqtt": "1883", "mqtts": "8883"}[u.Scheme])
	if n, err := strconv.ParseUint(port, 10, 16); err != nil || n == 0 || u.Scheme != "mqtt" && u.Scheme != "mqtts" {
		return nil, malformed
	}
	b := &Broker{TLS: u.Scheme == "mqtts", Addr: net.JoinHostPort(u.Hostname(), port), Prefix: cmp.Or(strings.Trim(u.Path, "/"), "souk/hub")}
	if len(b.Prefix) > 128 || !utf8.ValidString(b.Prefix) || strings.ContainsAny(b.Prefix, "+#$") || strings.ContainsFunc(b.Prefix, unicode.IsControl) {
		return nil, protocol.Malformed.Errorf("the path of mqtt is the prefix of the hub's topics: up to 128 bytes of text, without + # or $")
	}
	b.User = u.User.Username()
	b.Password, _ = u.User.Password()
	return b, nil
}

// Shown returns the settings without the broker's credentials.
func (s Settings) Shown() Settings {
	if at := strings.LastIndex(s.MQTT, "@"); at >= 0 {
		scheme, _, _ := strings.Cut(s.MQTT, ":")
		s.MQTT = scheme + "://***" + s.MQTT[at:]
	}
	return s
}
