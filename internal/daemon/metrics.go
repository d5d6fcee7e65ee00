package daemon

import (
	"net"

	"github.com/souk/souk/internal/front/metrics"
	"github.com/souk/souk/internal/front/serve"
)

// serveMetrics starts the server of the metrics and the health check, if the settings ask for one.
func (d *Daemon) serveMetrics(m *metrics.Metrics) error {
	if d.config.MetricsOff() {
		return nil
	}
	listener, err := d.listen("metrics-port", d.config.Metrics, "")
	if err != nil {
		return err
	}
	d.urls.MetricsURL = "http://" + listener.Addr().String()
	local := listener.Addr().(*net.TCPAddr).IP.IsLoopback()
	d.servers = append(d.servers, serve.Start(listener, nil, m.Handler(d.node, local), d.log))
	return nil
}
