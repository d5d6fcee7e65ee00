package api

import "context"

// A Link opens the operator's page, once.
type Link struct {
	URL string `json:"url"`
}

// PageLink has the page served, if it is not yet, and returns a new link to it.
var PageLink = Op[None, Link]{"page-link", func(_ context.Context, s *Session, _ None) (Link, error) {
	url, err := s.Daemon.PageLink()
	return Link{url}, err
}}
