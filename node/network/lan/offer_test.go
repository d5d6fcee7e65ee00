package lan

import (
	"net"
	"testing"

	dns "golang.org/x/net/dns/dnsmessage"
)

func FuzzOfferQuery(f *testing.F) {
	o := &Offer{Service: "_x._tcp", Instance: "one", Addr: &net.TCPAddr{Port: 1}, Text: []string{"a=b"}}
	for name, answered := range map[string]bool{"_X._tcp.local.": true, "one._x._tcp.local.": true, "one.local.": true, "two.local.": false} {
		packet, _ := (&dns.Message{Questions: []dns.Question{{Name: dns.MustNewName(name), Type: dns.TypeALL, Class: dns.ClassINET}}}).Pack()
		if (o.query(packet) != nil) != answered {
			f.Errorf("%s: answered is not %v", name, answered)
		}
		f.Add(packet)
	}
	f.Fuzz(func(t *testing.T, packet []byte) {
		if query := o.query(packet); query != nil {
			if answer, err := o.pack(addrs("/ip4/10.0.0.1/tcp/1"), 10, query); err != nil || len(answer) > 512 || o.query(answer) != nil {
				t.Errorf("the answer %q is too long, or is answered in turn: %v", answer, err)
			}
		}
	})
}
