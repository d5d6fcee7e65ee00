package api

import (
	"context"

	"github.com/souk/souk/internal/doctor"
)

// Doctor looks for what keeps the node from working.
var Doctor = Op[None, []doctor.Check]{"doctor", func(ctx context.Context, s *Session, _ None) ([]doctor.Check, error) {
	c, _ := s.Daemon.Config()
	patient := doctor.Patient{Node: s.Node, Dir: s.Daemon.Dir(), Config: c, Unlisted: s.unlisted(), Hub: s.Daemon.Hub()}
	return doctor.Examine(ctx, patient), nil
}}
