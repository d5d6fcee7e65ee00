package daemon

import (
	"net"

	"github.com/souk/souk/internal/front/metrics"
	"github.com/souk/souk/internal/front/serve"
)

// defaultMetricsPort is where the metrics and the health check are, if it is free.
const defaultMetricsPort = "7689"

// MetricsURL implements api.Daemon.
func (d *Daemon) MetricsURL() string { return d.metricsURL }

// serveMetrics starts the server of the metrics and the health check, unless that is off.
func (d *Daemon) serveMetrics(m *metrics.Metrics) error {
	if d.config.MetricsOff() {
		return nil
	}
	addr, wish := d.config.Metrics, ""
	if addr == "" {
		addr, wish = "127.0.0.1:0", defaultMetricsPort
	}
	listener, err := d.listen("metrics-port", addr, wish)
	if err != nil {
		return err
	}
	d.metricsURL = "http://" + listener.Addr().String()
	local := listener.Addr().(*net.TCPAddr).IP.IsLoopback()
	d.servers = append(d.servers, serve.Start(listener, nil, m.Handler(d.node, local), d.log))
	return nil
}
