package daemon

import (
	"cmp"
	"crypto/tls"
	"net"
	"net/url"
	"os"
	"path/filepath"
	"strconv"
	"strings"

	"github.com/souk/souk/internal/api"
	"github.com/souk/souk/internal/front/agent"
	"github.com/souk/souk/internal/front/ahpserver"
	"github.com/souk/souk/internal/front/serve"
	"github.com/souk/souk/protocol"
	"github.com/souk/souk/protocol/ahp"
	"github.com/souk/souk/store"
)

// defaultAgentPort is where the agent interface listens, if it is free.
const defaultAgentPort = "7686"

// URLs implements api.Daemon.
func (d *Daemon) URLs() api.URLs { return d.urls }

// serveAgents starts the agent interface.
func (d *Daemon) serveAgents() error {
	addr, wish := d.config.AgentAddr, ""
	if addr == "" {
		addr, wish = "127.0.0.1:0", defaultAgentPort
	}
	listener, err := d.listen("agent-port", addr, wish)
	if err != nil {
		return err
	}
	d.agents = agent.New(d.node.AgentHolding, d.log)
	d.urls.AgentURL = "http://" + listener.Addr().String()
	d.servers = append(d.servers, serve.Start(listener, nil, d.agents, d.log))
	return nil
}

// serveAHP starts the AHP server, if the settings ask for one.
func (d *Daemon) serveAHP() error {
	s := d.config.Settings
	if s.HTTP == "" {
		return nil
	}
	scheme, secure, pair := "http://", (*tls.Config)(nil), (*certificate)(nil)
	if s.TLSCert != "" {
		var err error
		if pair, err = d.certificate(); err != nil {
			return err
		}
		scheme, secure = "https://", &tls.Config{GetCertificate: pair.get}
	}
	listener, err := d.listen("http-port", s.HTTP, "")
	if err != nil {
		return err
	}
	d.urls.HTTPAddr = listener.Addr().String()
	d.urls.HTTPURL = cmp.Or(strings.TrimSuffix(s.ProxiedAs, "/"), scheme+listener.Addr().String())
	proxied, _ := ahp.ParseAddress(s.ProxiedAs)
	_, port, _ := net.SplitHostPort(listener.Addr().String())
	handler := ahpserver.New(ahpserver.Config{
		Node: d.node, Name: s.Name, Policy: s.AHPPolicy(), Local: secure == nil && s.ProxiedAs == "", Log: d.log,
		Owns: func(origin string) bool {
			switch u, err := url.Parse(origin); {
			case err != nil:
				return false
			case u.Scheme == "https":
				return origin == proxied.Origin || pair != nil && pair.covers(u.Hostname())
			default:
				return pair == nil && protocol.IsLoopback(u.Hostname()) && cmp.Or(u.Port(), "80") == port
			}
		},
	})
	d.servers = append(d.servers, serve.Start(listener, secure, handler, d.log))
	return nil
}

// listen listens on addr. Port 0 means the one that the file names from last time,
// else wish, else any, so that what clients were told stays true.
func (d *Daemon) listen(file, addr, wish string) (listener net.Listener, err error) {
	host, port, _ := net.SplitHostPort(addr)
	path, wishes := filepath.Join(d.dir, file), []string{port}
	last, _ := os.ReadFile(path)
	if port == "0" {
		wishes = []string{string(last), wish, port}
	}
	for _, port := range wishes {
		if port != "" && listener == nil {
			listener, err = net.Listen("tcp", net.JoinHostPort(host, port))
		}
	}
	if err != nil {
		return nil, protocol.Unavailable.Errorf("%w", err).WithHint("choose another address, or port 0 for any free one")
	}
	if got := strconv.Itoa(listener.Addr().(*net.TCPAddr).Port); got != string(last) {
		if port == "0" && len(last) > 0 {
			d.log.Warn("a port was taken, so clients must be told the new one", "was", string(last), "now", listener.Addr())
		}
		if err := store.WriteFile(path, []byte(got)); err != nil {
			d.log.Error("a port is not saved", "error", err)
		}
	}
	return listener, nil
}

// inFolder resolves a path of the settings.
func (d *Daemon) inFolder(path string) string {
	if filepath.IsAbs(path) {
		return path
	}
	return filepath.Join(d.dir, path)
}
