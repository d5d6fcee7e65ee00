package daemon

import (
	"crypto/tls"
	"log/slog"
	"sync"
	"time"

	"github.com/souk/souk/protocol"
)

// rereadEvery is how soon a renewed certificate is used.
const rereadEvery = time.Minute

// A certificate is that of the AHP server and the hub, kept up with its files.
type certificate struct {
	certFile, keyFile string
	log               *slog.Logger

	mu   sync.Mutex
	pair *tls.Certificate
	read time.Time
}

// certificate returns the one that the settings name.
func (d *Daemon) certificate() (*certificate, error) {
	if d.pair == nil {
		pair := &certificate{certFile: d.inFolder(d.config.TLSCert), keyFile: d.inFolder(d.config.TLSKey), log: d.log}
		if err := pair.load(); err != nil {
			return nil, err
		}
		d.pair = pair
	}
	return d.pair, nil
}

func (c *certificate) load() error {
	c.read = time.Now()
	pair, err := tls.LoadX509KeyPair(c.certFile, c.keyFile)
	if err != nil {
		return protocol.Malformed.Errorf("load the TLS certificate %s: %w", c.certFile, err).WithHint("tls_cert and tls_key name PEM files")
	}
	c.pair = &pair
	return nil
}

func (c *certificate) get(*tls.ClientHelloInfo) (*tls.Certificate, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if time.Since(c.read) > rereadEvery {
		if err := c.load(); err != nil {
			c.log.Warn("the last TLS certificate stays in use", "error", err)
		}
	}
	return c.pair, nil
}

// covers reports whether the certificate is for a host.
func (c *certificate) covers(host string) bool {
	pair, _ := c.get(nil)
	return pair.Leaf.VerifyHostname(host) == nil
}
