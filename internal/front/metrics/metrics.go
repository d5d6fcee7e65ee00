// Package metrics serves a node's Prometheus metrics and its health check. They are
// counts and times only: no label holds a key, a name or anything else that a peer chose.
package metrics

import (
	"io"
	"net/http"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/souk/souk/internal/front/serve"
	"github.com/souk/souk/node"
	"github.com/souk/souk/node/call"
	"github.com/souk/souk/node/work"
	"github.com/souk/souk/protocol"
	"github.com/souk/souk/store"
)

// maxScrapes is how many are answered at once.
const maxScrapes = 4

// Metrics are those of one node.
type Metrics struct {
	calls *prometheus.CounterVec
	times *prometheus.HistogramVec
}

// New returns metrics that have counted nothing.
func New() *Metrics {
	m := &Metrics{
		calls: prometheus.NewCounterVec(prometheus.CounterOpts{
			Name: "souk_calls_total", Help: "Calls that have ended, by the node's role and by ok or the kind of problem.",
		}, []string{"role", "outcome"}),
		times: prometheus.NewHistogramVec(prometheus.HistogramOpts{
			Name: "souk_call_duration_seconds", Help: "How long calls took, by the node's role.",
			Buckets: []float64{.001, .005, .025, .1, .5, 2.5, 10, 60, 300},
		}, []string{"role"}),
	}
	for _, role := range []store.Role{store.Provider, store.Consumer} { // so that the first call shows as a rise
		m.calls.WithLabelValues(string(role), "ok")
		m.times.WithLabelValues(string(role))
	}
	return m
}

// Count is for node.Config.Watch.
func (m *Metrics) Count(c call.Ended) {
	outcome := "other" // a provider can make up kinds
	if c.Failure == "" {
		outcome = "ok"
	} else if c.Failure.IsKnown() {
		outcome = string(c.Failure)
	}
	m.calls.WithLabelValues(string(c.Role), outcome).Inc()
	m.times.WithLabelValues(string(c.Role)).Observe(c.Took.Seconds())
}

// Handler answers GET /metrics and GET /healthz. If local, it answers only to a loopback name.
func (m *Metrics) Handler(n *node.Node, local bool) http.Handler {
	registry := prometheus.NewRegistry()
	registry.MustRegister(m.calls, m.times, state{n},
		collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	mux := http.NewServeMux()
	mux.Handle("GET /metrics", promhttp.HandlerFor(registry, promhttp.HandlerOpts{MaxRequestsInFlight: maxScrapes, DisableCompression: true}))
	mux.HandleFunc("GET /healthz", func(w http.ResponseWriter, _ *http.Request) {
		if err := health(n); err != nil {
			serve.Problem(w, err)
		} else {
			io.WriteString(w, "ok\n")
		}
	})
	check := serve.CheckSite
	if local {
		check = serve.CheckLocal
	}
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if err := check(r); err != nil {
			serve.Problem(w, err)
		} else {
			mux.ServeHTTP(w, r)
		}
	})
}

// health says why a node takes no calls. The disk's own error would name a path.
func health(n *node.Node) error {
	switch {
	case n.Err() != nil:
		return protocol.Unavailable.Errorf("the node cannot write to its disk")
	case n.Draining():
		return work.ErrStopping()
	}
	return nil
}
