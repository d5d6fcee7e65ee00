package lan

import (
	"slices"
	"strings"

	"github.com/libp2p/go-libp2p/core/peer"
	ma "github.com/multiformats/go-multiaddr"
	dns "golang.org/x/net/dns/dnsmessage"
)

const (
	service    = "_souk._udp.local."
	maxPacket  = 1500
	maxAddrs   = 12  // in one announcement
	maxText    = 255 // in one string of a TXT record
	maxRecord  = 1000
	recordTTL  = 120     // seconds, for other programs' caches
	cacheFlush = 1 << 15 // RFC 6762, section 10.2
)

// An announcement is what a node says of itself.
type announcement struct {
	peer.AddrInfo
	network string
	leaving bool
}

func packQuestion() ([]byte, error) {
	return (&dns.Message{Questions: []dns.Question{{Name: dns.MustNewName(service), Type: dns.TypePTR, Class: dns.ClassINET}}}).Pack()
}

// pack leaves out the addresses that would not fit in one packet.
func (a announcement) pack() ([]byte, error) {
	instance, err := dns.NewName(a.ID.String() + "." + service)
	if err != nil {
		return nil, err
	}
	text, size := []string{"net=" + a.network}, 0
	for _, addr := range a.Addrs[:min(len(a.Addrs), maxAddrs)] {
		if s := "addr=" + addr.String(); len(s) <= maxText && size+len(s) <= maxRecord {
			text, size = append(text, s), size+len(s)
		}
	}
	ttl := uint32(recordTTL)
	if a.leaving {
		ttl = 0
	}
	return (&dns.Message{
		Header: dns.Header{Response: true, Authoritative: true},
		Answers: []dns.Resource{
			{Header: dns.ResourceHeader{Name: dns.MustNewName(service), Class: dns.ClassINET, TTL: ttl}, Body: &dns.PTRResource{PTR: instance}},
			{Header: dns.ResourceHeader{Name: instance, Class: dns.ClassINET | cacheFlush, TTL: ttl}, Body: &dns.TXTResource{TXT: text}},
		},
	}).Pack()
}

// parse reports whether a packet asks for the service, or else returns the
// first announcement in it. Most packets belong to other programs and are neither.
func parse(packet []byte) (asks bool, a *announcement) {
	var p dns.Parser
	h, err := p.Start(packet)
	if err != nil {
		return false, nil
	}
	questions, err := p.AllQuestions()
	if err != nil || !h.Response {
		return slices.ContainsFunc(questions, func(q dns.Question) bool { return strings.EqualFold(q.Name.String(), service) }), nil
	}
	for {
		h, err := p.AnswerHeader()
		if err != nil {
			return false, nil
		}
		if name, ours := strings.CutSuffix(h.Name.String(), "."+service); ours && h.Type == dns.TypeTXT {
			record, err := p.TXTResource()
			if err != nil {
				return false, nil
			}
			return false, parseText(name, record.TXT, h.TTL == 0)
		}
		if p.SkipAnswer() != nil {
			return false, nil
		}
	}
}

func parseText(name string, text []string, leaving bool) *announcement {
	id, err := peer.Decode(name)
	if err != nil {
		return nil
	}
	a := &announcement{AddrInfo: peer.AddrInfo{ID: id}, leaving: leaving}
	for _, s := range text {
		switch key, value, _ := strings.Cut(s, "="); key {
		case "net":
			a.network = value
		case "addr":
			if addr, err := ma.NewMultiaddr(value); err == nil && len(a.Addrs) < maxAddrs && isPlain(addr) {
				a.Addrs = append(a.Addrs, addr)
			}
		}
	}
	return a
}

// isPlain reports whether a names one machine by its IP address, and no relay or other host after it.
func isPlain(a ma.Multiaddr) bool {
	return ipOf(a).IsValid() && !slices.ContainsFunc(a[1:], func(c ma.Component) bool {
		return !slices.Contains([]int{ma.P_TCP, ma.P_UDP, ma.P_QUIC_V1, ma.P_WS}, c.Code())
	})
}
