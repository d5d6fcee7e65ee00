package config

import (
	"net"
	"net/url"
	"strconv"
	"strings"

	"github.com/souk/souk/protocol"
)

// hostOf returns the host of an address to listen on.
func hostOf(key, addr string) (string, error) {
	host, port, err := net.SplitHostPort(addr)
	if err == nil {
		_, err = strconv.ParseUint(port, 10, 16)
	}
	if err != nil {
		return "", protocol.Malformed.Errorf("%s is a host and a port, such as 127.0.0.1:8080, not %.60q", key, addr)
	}
	return host, nil
}

func (s Settings) checkAddrs() error {
	if s.AgentAddr != "" {
		if host, err := hostOf("agent_addr", s.AgentAddr); err != nil {
			return err
		} else if !protocol.IsLoopback(host) {
			return protocol.Malformed.Errorf("the agent interface listens only on loopback, not on %.60q", s.AgentAddr).
				WithHint("give an agent elsewhere a node of its own")
		}
	}
	if s.HTTP != "" {
		if _, err := hostOf("http", s.HTTP); err != nil {
			return err
		}
	}
	if _, err := hostOf("hub_addr", s.HubListen()); err != nil {
		return err
	}
	if u, err := url.Parse(s.ProxiedAs); s.ProxiedAs != "" && (err != nil || u.Host == "" || strings.TrimSuffix(s.ProxiedAs, "/") != "https://"+u.Host) {
		return protocol.Malformed.Errorf("proxied_as is where callers reach the proxy, such as https://tools.example.org, not %.60q", s.ProxiedAs)
	}
	return nil
}

// checkTLS keeps tokens and calls from crossing a network in the clear.
func (s Settings) checkTLS() error {
	switch host, _ := hostOf("http", s.HTTP); {
	case s.HTTP == "":
	case (s.TLSCert == "") != (s.TLSKey == ""):
		return protocol.Malformed.Errorf("tls_cert and tls_key go together")
	case !protocol.IsLoopback(host) && s.TLSCert == "" && s.ProxiedAs == "":
		return protocol.Malformed.Errorf("HTTP on %s can be reached from other machines, so it needs TLS", s.HTTP).
			WithHint("give --tls-cert FILE and --tls-key FILE; or --proxied-as https://HOST if a proxy provides it; or listen on 127.0.0.1")
	}
	return nil
}
