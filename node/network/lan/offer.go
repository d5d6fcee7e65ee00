package lan

import (
	"errors"
	"log/slog"
	"net"
	"net/netip"
	"slices"
	"strings"
	"time"

	ma "github.com/multiformats/go-multiaddr"
	manet "github.com/multiformats/go-multiaddr/net"
	dns "golang.org/x/net/dns/dnsmessage"
)

// An Offer is a TCP server, to be found by any DNS-SD client (RFC 6763).
type Offer struct {
	Service  string       // such as _http._tcp
	Instance string       // one label, which no other machine has. It names the host too
	Addr     *net.TCPAddr // that it listens on
	Text     []string
}

// Announce starts a service that answers for an offer, and looks for nobody. For
// an offer on loopback it opens no socket.
func Announce(o Offer, log *slog.Logger) *Service {
	ips := []net.IP{o.Addr.IP}
	if o.Addr.IP.IsUnspecified() { // Go then listens on both versions
		ips = []net.IP{net.IPv4zero, net.IPv6unspecified}
	}
	var listen []ma.Multiaddr
	for _, ip := range ips {
		if addr, err := manet.FromNetAddr(&net.TCPAddr{IP: ip, Port: o.Addr.Port}); err == nil {
			listen = append(listen, addr)
		}
	}
	return Start(Config{offer: &o, Listen: func() []ma.Multiaddr { return listen }, Moved: func([]netip.Addr) {}, Log: log})
}

// IPs returns the machine's present addresses on which the service's owner listens.
func (s *Service) IPs() (ips []netip.Addr) {
	for _, addr := range s.Expand(s.cfg.Listen()) {
		ips = append(ips, ipOf(addr))
	}
	return ips
}

func (o *Offer) names() (service, instance, host string) {
	service = o.Service + ".local."
	return service, o.Instance + "." + service, o.Instance + ".local."
}

// pack returns all the offer's records. With a query, they answer a plain DNS client,
// which wants its question back and knows nothing of flushing (RFC 6762, section 6.7).
func (o *Offer) pack(addrs []ma.Multiaddr, ttl uint32, query *dns.Message) ([]byte, error) {
	var errs [3]error
	var service, instance, host dns.Name
	s, i, h := o.names()
	service, errs[0] = dns.NewName(s)
	instance, errs[1] = dns.NewName(i)
	host, errs[2] = dns.NewName(h)
	if err := errors.Join(errs[:]...); err != nil {
		return nil, err
	}
	m, unique := dns.Message{Header: dns.Header{Response: true, Authoritative: true}}, dns.ClassINET|cacheFlush
	if query != nil {
		m.ID, m.Questions, unique = query.ID, query.Questions, dns.ClassINET
	}
	add := func(name dns.Name, class dns.Class, body dns.ResourceBody) {
		m.Answers = append(m.Answers, dns.Resource{Header: dns.ResourceHeader{Name: name, Class: class, TTL: ttl}, Body: body})
	}
	add(service, dns.ClassINET, &dns.PTRResource{PTR: instance})
	add(instance, unique, &dns.SRVResource{Target: host, Port: uint16(o.Addr.Port)})
	add(instance, unique, &dns.TXTResource{TXT: o.Text})
	for _, addr := range addrs[:min(len(addrs), maxAddrs)] {
		if ip := ipOf(addr); ip.Is4() {
			add(host, unique, &dns.AResource{A: ip.As4()})
		} else {
			add(host, unique, &dns.AAAAResource{AAAA: ip.As16()})
		}
	}
	return m.Pack()
}

// query returns the id of a packet that asks for one of the offer's names, and that question; or nil.
func (o *Offer) query(packet []byte) *dns.Message {
	var p dns.Parser
	h, err := p.Start(packet)
	if err != nil || h.Response {
		return nil
	}
	questions, _ := p.AllQuestions()
	service, instance, host := o.names()
	for _, q := range questions {
		if slices.ContainsFunc([]string{service, instance, host}, func(name string) bool { return strings.EqualFold(name, q.Name.String()) }) {
			return &dns.Message{Header: h, Questions: []dns.Question{q}}
		}
	}
	return nil
}

// answerFor answers a packet that asks for the offer.
func (l *link) answerFor(o *Offer, packet []byte, from netip.AddrPort) {
	const plainTTL = 10
	switch query := o.query(packet); {
	case query == nil:
	case int(from.Port()) == l.group.Port:
		signal(l.asked)
	case l.direct.Allow():
		if answer, err := o.pack(l.listen, plainTTL, query); err == nil {
			l.conn.SetWriteDeadline(time.Now().Add(sendGap))
			l.conn.WriteToUDPAddrPort(answer, from)
		}
	}
}
