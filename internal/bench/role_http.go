package main

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"

	"github.com/souk/souk/protocol/ahp"
)

// Variables that point a client at the agent interface.
const (
	tokenVariable = "SOUK_BENCH_TOKEN"
	toolVariable  = "SOUK_BENCH_TOOL"
)

// bearer is net/http's default transport, as the baseline's client has, with a token.
type bearer string

func (token bearer) RoundTrip(r *http.Request) (*http.Response, error) {
	r = r.Clone(r.Context())
	r.Header.Set("Authorization", "Bearer "+string(token))
	return http.DefaultTransport.RoundTrip(r)
}

func serveHTTP(handler http.Handler) (player, error) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return player{}, err
	}
	go http.Serve(listener, handler)
	return player{address: "http://" + listener.Addr().String(), close: listener.Close}, nil
}

// httpEcho is the least that any HTTP front could do. Its header is as long as a call's two papers.
func httpEcho(context.Context, setup) (player, error) {
	papers := string(randomText(1400))
	return serveHTTP(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set(ahp.HeaderReceipt, papers)
		body, _ := io.ReadAll(r.Body) // the client checks the echo
		w.Write(body)
	}))
}

func hypercallClient(_ context.Context, s setup) (player, error) {
	client := &http.Client{Transport: bearer(os.Getenv(tokenVariable))}
	return player{close: func() error { return nil }, echo: func(_ context.Context, text []byte, _ bool) ([]byte, error) {
		response, err := client.Post(s.Peer, "text/plain", bytes.NewReader(text))
		if err != nil {
			return nil, err
		}
		defer response.Body.Close()
		echoed, err := io.ReadAll(response.Body)
		if err == nil && response.Header.Get(ahp.HeaderReceipt)+response.Trailer.Get(ahp.HeaderReceipt) == "" {
			err = fmt.Errorf("%s came with no receipt: %.200s", response.Status, echoed)
		}
		return echoed, err
	}}, nil
}
