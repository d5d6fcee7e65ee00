package interop

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/x509"
	"encoding/pem"
	"fmt"
	"net"
	"os"
	"os/exec"
	"os/user"
	"path/filepath"
	"testing"
	"time"
)

// BrokerOptions set up a test broker. The zero value admits anyone, in the clear.
type BrokerOptions struct {
	User, Password string // the one account, if set
	TLS            bool
}

// A Broker is mosquitto on loopback. It keeps nothing across a restart.
type Broker struct {
	URL    string // mqtt:// or mqtts://, without credentials
	Addr   string
	CAFile string // with TLS

	t        testing.TB
	settings string
	process  *exec.Cmd
	ended    chan struct{}
}

// StartBroker starts a broker, which stops when the test ends.
func StartBroker(t testing.TB, options BrokerOptions) *Broker {
	t.Helper()
	if _, err := exec.LookPath("mosquitto"); err != nil {
		Lacking(t, "mosquitto", "install Debian's package, and put /usr/sbin on the PATH")
	}
	dir := t.TempDir()
	b := &Broker{t: t, settings: filepath.Join(dir, "mosquitto.conf")}
	free, err := net.Listen("tcp", "127.0.0.1:0")
	b.must(err)
	free.Close()
	self, err := user.Current() // as root it would become a user who cannot read its files
	b.must(err)
	b.Addr = free.Addr().String()
	b.URL = "mqtt://" + b.Addr
	text := fmt.Sprintf("user %s\nset_tcp_nodelay true\nlog_type error\nallow_anonymous %t\nlistener %d 127.0.0.1\n",
		self.Username, options.User == "", free.Addr().(*net.TCPAddr).Port)
	if options.User != "" {
		passwords := filepath.Join(dir, "passwords")
		b.must(exec.Command("mosquitto_passwd", "-c", "-b", passwords, options.User, options.Password).Run())
		text += "password_file " + passwords + "\n"
	}
	if options.TLS {
		cert, key := Certificate(t)
		b.URL, b.CAFile = "mqtts://"+b.Addr, cert
		text += "certfile " + cert + "\nkeyfile " + key + "\n"
	}
	b.must(os.WriteFile(b.settings, []byte(text), 0o600))
	t.Cleanup(b.Stop)
	b.Start()
	return b
}

// Start starts a broker that was stopped, on the same port, and returns when it listens.
func (b *Broker) Start() {
	b.t.Helper()
	process, ended := exec.Command("mosquitto", "-c", b.settings), make(chan struct{})
	process.Stderr = os.Stderr
	b.must(process.Start())
	b.process, b.ended = process, ended
	go func() {
		defer close(ended)
		process.Wait()
	}()
	for giveUp := time.After(30 * time.Second); ; {
		conn, err := net.Dial("tcp", b.Addr)
		if err == nil {
			conn.Close()
			return
		}
		select {
		case <-time.After(5 * time.Millisecond):
		case <-ended:
			b.must(err)
		case <-giveUp:
			b.must(err)
		}
	}
}

// Stop kills the broker.
func (b *Broker) Stop() {
	if b.process != nil {
		b.process.Process.Kill()
		<-b.ended
		b.process = nil
	}
}

func (b *Broker) must(err error) {
	b.t.Helper()
	if err != nil {
		b.t.Fatalf("start mosquitto: %v", err)
	}
}

// Certificate returns the PEM files of a new certificate for 127.0.0.1, which is its own CA.
func Certificate(t testing.TB) (certFile, keyFile string) {
	t.Helper()
	must := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatalf("make a certificate: %v", err)
		}
	}
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	must(err)
	template := &x509.Certificate{NotAfter: time.Now().Add(time.Hour), IPAddresses: []net.IP{net.IPv4(127, 0, 0, 1)}}
	template.Subject.CommonName = "test"
	cert, err := x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)
	must(err)
	secret, err := x509.MarshalPKCS8PrivateKey(key)
	must(err)
	dir := t.TempDir()
	certFile, keyFile = filepath.Join(dir, "cert.pem"), filepath.Join(dir, "key.pem")
	must(os.WriteFile(certFile, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: cert}), 0o600))
	must(os.WriteFile(keyFile, pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: secret}), 0o600))
	return certFile, keyFile
}
