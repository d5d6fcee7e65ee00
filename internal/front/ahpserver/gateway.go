package ahpserver

import (
	"cmp"
	"net"
	"net/http"
	"net/netip"
	"strings"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/souk/souk/internal/front/hypercall"
	"github.com/souk/souk/node/gateway"
	"github.com/souk/souk/node/gateway/link"
	"github.com/souk/souk/protocol"
	"github.com/souk/souk/protocol/ahp"
)

// directoryPage is the bytes of registrations after which a page takes no further provider.
const directoryPage = 256 << 10

var linkRoles = map[string]link.Role{ahp.RegisterPath: link.RoleRegister, ahp.SessionPath: link.RoleSession}

func (v *visit) gateway() (*gateway.Gateway, error) {
	if g := v.Node.Gateway(); g != nil {
		return g, nil
	}
	return nil, protocol.NotFound.Errorf("this node is not a gateway")
}

// link gives a WebSocket to the gateway, which has its own proof of who asks and its own limits.
func (v *visit) link(role link.Role) error {
	g, err := v.gateway()
	switch {
	case err != nil:
		return err
	case v.r.Method != http.MethodGet:
		return hypercall.NotAllowed(v.w, v.r, "GET")
	case v.r.Header.Get("Upgrade") == "":
		return protocol.Malformed.Errorf("%s takes only a WebSocket", role.Path())
	}
	from := net.TCPAddrFromAddrPort(netip.AddrPortFrom(v.address(), 0))
	if conn, err := link.Upgrade(v.w, v.r); err == nil {
		g.Serve(v.r.Context(), forwarded{conn, from}, role, v.Owns)
	}
	return nil // each has told the party of any failure
}

// A forwarded connection has the address of its client, and not that of a proxy.
type forwarded struct {
	net.Conn
	from net.Addr
}

func (f forwarded) RemoteAddr() net.Addr { return f.from }

// gatewayMember is the manifest's (AHP 4.1).
func (v *visit) gatewayMember(terms link.Hello) object {
	origin := "https://" + v.r.Host
	if v.Local {
		origin = "http://" + v.r.Host
	}
	socket := "ws" + strings.TrimPrefix(cmp.Or(terms.URL, origin), "http")
	return object{
		"register": socket + ahp.RegisterPath, "session": socket + ahp.SessionPath,
		"settlements": ahp.SettlementsPath, "ratings": ratingsPath,
		"directory": ahp.DirectoryPath, "fee": terms.Fee, "keeps": terms.Keeps,
	}
}

// directory gives the registrations that the caller may see, as they were signed.
func (v *visit) directory() (any, error) {
	g, err := v.gateway()
	if err != nil {
		return nil, err
	}
	var last protocol.Key
	if query := v.r.URL.Query(); query.Has("after") {
		if last, err = protocol.ParseKey(query.Get("after")); err != nil {
			return nil, protocol.InvalidParams.Errorf("after: %v", err)
		}
	}
	after, size := last, 0
	var page struct {
		Registrations []jsontext.Value `json:"registrations"`
		Next          string           `json:"next,omitempty"`
	}
	for _, r := range g.Directory(v.caller) {
		if !after.IsZero() && r.Principal.Compare(after) <= 0 {
			continue
		} else if size >= directoryPage && r.Principal != last {
			page.Next = ahp.DirectoryPath + "?after=" + last.String()
			break
		}
		page.Registrations, size, last = append(page.Registrations, r.Bytes()), size+len(r.Bytes()), r.Principal
	}
	return page, nil
}

// settlement is AHP 7.6.
func (v *visit) settlement() (any, error) {
	g, err := v.gateway()
	if err != nil {
		return nil, err
	}
	s, err := g.Settlement(ahp.SettlementID(strings.TrimPrefix(v.r.URL.Path, ahp.SettlementsPath+"/")))
	if err != nil {
		return nil, err
	}
	return jsontext.Value(s.Bytes()), nil
}
