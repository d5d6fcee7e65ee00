package config

import (
	"cmp"
	"strings"
	"time"

	"github.com/souk/souk/protocol"
)

const (
	defaultStopTimeout = "30s"
	// MaxStopTimeout is the longest that a clean stop can be set to wait.
	MaxStopTimeout = 10 * time.Minute
)

// StopWithin returns how long a clean stop waits for the calls under way.
func (s Settings) StopWithin() (time.Duration, error) {
	within, err := ParseDuration(cmp.Or(s.StopTimeout, defaultStopTimeout))
	if err != nil || within > MaxStopTimeout {
		return 0, protocol.Malformed.Errorf("stop_timeout is from 0s to 10m, such as 90s, not %.40q", s.StopTimeout)
	}
	return within, nil
}

// MetricsOff reports whether the node is to serve neither metrics nor a health check. That is
// the default, since they have no login, and would tell any account here when calls are made.
func (s Settings) MetricsOff() bool { return s.Metrics == "" || strings.EqualFold(s.Metrics, "off") }

func (s Settings) checkService() error {
	if !s.MetricsOff() {
		if _, err := hostOf("metrics", s.Metrics); err != nil {
			return err
		}
	}
	_, err := s.StopWithin()
	return err
}
