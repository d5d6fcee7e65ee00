package daemon

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"net"
	"net/netip"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/souk/souk/internal/doctor"
	"github.com/souk/souk/internal/front/hub"
	"github.com/souk/souk/internal/front/serve"
	"github.com/souk/souk/internal/textfile"
	"github.com/souk/souk/node/network/lan"
	"github.com/souk/souk/protocol"
)

const (
	defaultHubPort = "7687"
	hubService     = "_souk-hub._tcp"
	brokerWait     = 2 * time.Second // at the start, so that the status can say how the broker is
)

// hubLinks are the ways by which devices reach the node.
type hubLinks struct {
	scheme, broker string
	addr           *net.TCPAddr
	announcer      *lan.Service // nil on loopback
	bridge         *hub.Bridge  // nil with no broker
}

// serveHub starts the hub's links, if the settings ask for a hub.
func (d *Daemon) serveHub(ctx context.Context) error {
	s := d.config.Settings
	if !s.Hub {
		return nil
	}
	links, secure := &hubLinks{scheme: "http"}, (*tls.Config)(nil)
	if s.HubTLS() {
		pair, err := d.certificate()
		if err != nil {
			return err
		}
		links.scheme, secure = "https", &tls.Config{GetCertificate: pair.get}
	}
	wish := ""
	if s.HubAddr == "" {
		wish = defaultHubPort
	}
	listener, err := d.listen("hub-port", s.HubListen(), wish)
	if err != nil {
		return err
	}
	d.hub, links.addr = links, listener.Addr().(*net.TCPAddr)
	d.servers = append(d.servers, serve.Start(listener, secure, hub.Handler(d.node.Hub()), d.log))
	if did := d.node.Key().DID(); !links.addr.IP.IsLoopback() {
		links.announcer = lan.Announce(lan.Offer{
			Service: hubService, Instance: "souk-" + strings.ToLower(did[len(did)-12:]), Addr: links.addr,
			Text: []string{"did=" + did, "scheme=" + links.scheme},
		}, d.log)
	}
	return d.joinBroker(ctx)
}

func (d *Daemon) joinBroker(ctx context.Context) error {
	broker, err := d.config.Broker()
	if broker == nil {
		return err
	}
	secure := new(tls.Config)
	if file := d.config.MQTTCA; file != "" {
		text, err := textfile.Read(d.inFolder(file), 4<<20)
		if err != nil {
			return protocol.Malformed.Errorf("read the broker's CA: %w", err).WithHint("mqtt_ca names a PEM file")
		}
		if secure.RootCAs = x509.NewCertPool(); !secure.RootCAs.AppendCertsFromPEM(text) {
			return protocol.Malformed.Errorf("%s holds no certificate", file).WithHint("mqtt_ca names a PEM file")
		}
	}
	d.hub.broker = broker.String()
	if d.hub.bridge, err = hub.Connect(d.node.Hub(), d.node.Key(), *broker, secure, d.log); err != nil {
		return err
	}
	select {
	case <-d.hub.bridge.Tried():
	case <-time.After(brokerWait):
	case <-ctx.Done():
	}
	return nil
}

// Hub implements api.Daemon.
func (d *Daemon) Hub() *doctor.Hub {
	l := d.hub
	if l == nil {
		return nil
	}
	state := &doctor.Hub{Local: l.announcer == nil, TLS: l.scheme == "https", Broker: l.broker}
	hosts := []string{l.addr.IP.String()}
	if l.announcer != nil {
		state.MulticastTrouble = l.announcer.Status().Trouble
		ips := l.announcer.IPs()
		if slices.ContainsFunc(ips, func(ip netip.Addr) bool { return !ip.IsLoopback() }) {
			ips = slices.DeleteFunc(ips, netip.Addr.IsLoopback)
		}
		hosts = nil
		for _, ip := range ips {
			hosts = append(hosts, ip.String())
		}
	}
	for _, host := range hosts {
		state.URLs = append(state.URLs, l.scheme+"://"+net.JoinHostPort(host, strconv.Itoa(l.addr.Port)))
	}
	if l.bridge != nil {
		if err := l.bridge.Err(); err != nil {
			state.BrokerTrouble = err.Error()
		}
	}
	return state
}

// close ends all but the server, which is one of the daemon's.
func (l *hubLinks) close() {
	if l.announcer != nil {
		l.announcer.Close()
	}
	if l.bridge != nil {
		l.bridge.Close()
	}
}
