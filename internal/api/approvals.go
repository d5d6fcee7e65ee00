package api

import (
	"context"

	"github.com/souk/souk/node/access"
)

// An IDRequest is about one approval, negotiation, deal or registration.
type IDRequest struct {
	ID string `json:"id"`
}

// Approvals lists the questions that wait for the operator, oldest first.
var Approvals = Op[None, []access.Approval]{"approvals", func(ctx context.Context, s *Session, _ None) ([]access.Approval, error) {
	waiting, err := s.Node.Approvals().List()
	s.negotiator().Showing(ctx, waiting)
	return waiting, err
}}

// Answered is a question whose answer has been carried out.
type Answered struct {
	access.Approval
	Session *Negotiation `json:"session,omitzero"` // as it is now, if the question was about one
}

// Approve and Deny answer a question.
var (
	Approve = answerOp("approve", (*access.Approvals).Approve)
	Deny    = answerOp("deny", (*access.Approvals).Deny)
)

func answerOp(name string, answer func(*access.Approvals, context.Context, string) (access.Approval, error)) Op[IDRequest, *Answered] {
	return Op[IDRequest, *Answered]{name, func(ctx context.Context, s *Session, r IDRequest) (*Answered, error) {
		a, err := answer(s.Node.Approvals(), ctx, r.ID)
		if err != nil {
			return nil, err
		}
		answered := &Answered{Approval: a}
		if session, err := s.negotiator().Get(a.Subject); err == nil && session.ID == a.Subject {
			answered.Session = new(s.negotiation(session))
		}
		return answered, nil
	}}
}
