package main

import (
	"bytes"
	"context"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"net"
	"net/http/httptest"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"testing"

	"github.com/souk/souk/internal/api"
	"github.com/souk/souk/internal/config"
	"github.com/souk/souk/internal/front/control"
)

func TestAGatewayOverTLS(t *testing.T) {
	needsUnixTools(t)
	if runtime.GOOS != "linux" {
		t.Skip("only there does SSL_CERT_FILE name the roots")
	}
	lender := httptest.NewTLSServer(nil) // of a certificate for 127.0.0.1
	lender.Close()
	certFile, keyFile := filepath.Join(t.TempDir(), "cert.pem"), filepath.Join(t.TempDir(), "key.pem")
	key, err := x509.MarshalPKCS8PrivateKey(lender.TLS.Certificates[0].PrivateKey)
	if err := errors.Join(err,
		os.WriteFile(certFile, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: lender.Certificate().Raw}), 0o600),
		os.WriteFile(keyFile, pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: key}), 0o600),
	); err != nil {
		t.Fatal(err)
	}
	gateway := newVictim(t, "--gateway", "--http", "127.0.0.1:0", "--tls-cert", certFile, "--tls-key", keyFile)
	via := "wss://" + strings.TrimPrefix(gateway.status.HTTPURL, "https://")
	wary := newVictim(t)
	t.Setenv("SSL_CERT_FILE", certFile)
	shop, buyer := newVictim(t, "--register-with", via), newVictim(t)
	if _, err := control.Do(t.Context(), shop.dir, api.Share, api.ShareRequest{Name: "cat", Tool: config.Tool{Public: true, Command: []string{"cat"}}}); err != nil {
		t.Fatal(err)
	}
	var result bytes.Buffer
	call := func(ctx context.Context, from *victim) error {
		request := api.CallRequest{Tool: "cat@" + shop.status.Key.String(), Via: via, HasBody: true, Data: []byte("hello")}
		_, err := control.Stream(ctx, from.dir, api.Call, request, nil, &result)
		return err
	}
	persevere(t, "a call gets through", func(ctx context.Context, _ int) error { return call(ctx, buyer) })
	if err := call(t.Context(), wary); result.String() != "hello" || err == nil || !strings.Contains(err.Error(), "certificate") {
		t.Fatalf("got %q, and from a node that does not know the certificate: %v", &result, err)
	}
}

func TestAGatewayThatHasNotAnsweredYetIsNoTrouble(t *testing.T) {
	needsUnixTools(t)
	silent, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	defer silent.Close()
	if status := newVictim(t, "--register-with", "ws://"+silent.Addr().String()).status; len(status.Troubles) > 0 || len(status.Registrations) != 1 {
		t.Fatalf("the status is %+v", status)
	}
}
