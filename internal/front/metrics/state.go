package metrics

import (
	"github.com/prometheus/client_golang/prometheus"

	"github.com/souk/souk/node"
	"github.com/souk/souk/store"
)

var (
	healthy   = prometheus.NewDesc("souk_healthy", "1 while the node takes calls.", nil, nil)
	running   = prometheus.NewDesc("souk_calls_running", "Calls under way, by the node's role.", []string{"role"}, nil)
	peers     = prometheus.NewDesc("souk_peers", "Connected peers, by path.", []string{"path"}, nil)
	tools     = prometheus.NewDesc("souk_tools", "Shared tools, by whether their backend is up.", []string{"state"}, nil)
	approvals = prometheus.NewDesc("souk_approvals_waiting", "Questions that wait for the operator.", nil, nil)
)

// state collects the gauges, which are read from the node at each scrape.
type state struct{ node *node.Node }

func (state) Describe(out chan<- *prometheus.Desc) {
	for _, desc := range []*prometheus.Desc{healthy, running, peers, tools, approvals} {
		out <- desc
	}
}

func (s state) Collect(out chan<- prometheus.Metric) {
	gauge := func(desc *prometheus.Desc, value int, labels ...string) {
		out <- prometheus.MustNewConstMetric(desc, prometheus.GaugeValue, float64(value), labels...)
	}
	if health(s.node) == nil {
		gauge(healthy, 1)
	} else {
		gauge(healthy, 0)
	}
	served, made := s.node.Running()
	gauge(running, served, string(store.Provider))
	gauge(running, made, string(store.Consumer))

	net, paths := s.node.Network(), map[string]int{}
	for _, peer := range net.Peers() {
		paths[string(net.Path(peer))]++
	}
	gauge(peers, paths["direct"], "direct")
	gauge(peers, paths["relayed"], "relayed")

	shared, down := s.node.Shelf().Tools(), 0
	for _, t := range shared {
		if t.Down != nil {
			down++
		}
	}
	gauge(tools, len(shared)-down, "up")
	gauge(tools, down, "down")
	if waiting, err := s.node.Approvals().List(); err == nil {
		gauge(approvals, len(waiting))
	}
}
