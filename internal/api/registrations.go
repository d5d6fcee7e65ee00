package api

import (
	"context"

	"github.com/souk/souk/node/negotiate"
)

// A HandleRequest asks for the org handle, or for a new one.
type HandleRequest struct {
	Replace bool `json:"replace,omitzero"`
}

// A Handle is what an outside vendor needs to reach the node.
type Handle struct {
	OrgHandle string `json:"org_handle"`
	URL       string `json:"url"` // empty while the node serves no HTTP
}

// OrgHandle returns the secret address for vendors that the operator invites.
var OrgHandle = Op[HandleRequest, Handle]{"org-handle", func(_ context.Context, s *Session, r HandleRequest) (h Handle, err error) {
	get := s.Node.Negotiations().OrgHandle
	if r.Replace {
		get = s.Node.Negotiations().ReplaceOrgHandle
	}
	h.URL = s.Daemon.URLs().HTTPURL
	h.OrgHandle, err = get()
	return h, err
}}

// Registrations lists the outside agents that have registered over HTTP.
var Registrations = Op[None, []negotiate.Registration]{"registrations", func(_ context.Context, s *Session, _ None) ([]negotiate.Registration, error) {
	return s.Node.Negotiations().Registrations()
}}

// VerifyRegistration lets one open live negotiations.
var VerifyRegistration = Op[IDRequest, *negotiate.Registration]{"verify-registration", func(_ context.Context, s *Session, r IDRequest) (*negotiate.Registration, error) {
	return s.Node.Negotiations().VerifyRegistration(r.ID)
}}

// RevokeRegistration refuses one from now on.
var RevokeRegistration = Op[IDRequest, *negotiate.Registration]{"revoke-registration", func(_ context.Context, s *Session, r IDRequest) (*negotiate.Registration, error) {
	return s.Node.Negotiations().RevokeRegistration(r.ID)
}}
