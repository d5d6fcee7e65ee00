package api

import (
	"context"

	"github.com/souk/souk/node/pay/l402"
)

var lightningOps = []Operation{LND, AddLND, RemoveLND, PayInvoice}

// LND says which lnd the node uses, if any. It contacts nobody.
var LND = Op[None, *l402.Info]{"lnd", func(_ context.Context, s *Session, _ None) (*l402.Info, error) {
	if info, ok := s.Node.Lightning().LND(); ok {
		return &info, nil
	}
	return nil, nil
}}

// AddLND has the node pay and be paid through an lnd, in place of any other.
var AddLND = Op[l402.LND, l402.Info]{"add-lnd", func(ctx context.Context, s *Session, lnd l402.LND) (l402.Info, error) {
	if err := s.Node.Lightning().SetLND(ctx, lnd); err != nil {
		return l402.Info{}, err
	}
	info, _ := s.Node.Lightning().LND()
	return info, nil
}}

// RemovedLND says whether there was an lnd to remove.
type RemovedLND struct {
	Removed bool `json:"removed"`
}

// RemoveLND has the node forget its lnd.
var RemoveLND = Op[None, RemovedLND]{"remove-lnd", func(_ context.Context, s *Session, _ None) (RemovedLND, error) {
	_, had := s.Node.Lightning().LND()
	return RemovedLND{had}, s.Node.Lightning().RemoveLND()
}}

// An InvoiceRequest names an invoice to pay.
type InvoiceRequest struct {
	Invoice string `json:"invoice"`
}

// PayInvoice pays an invoice through lnd, or else from ecash. It is safe to repeat.
var PayInvoice = Op[InvoiceRequest, *l402.Outcome]{"pay-invoice", func(ctx context.Context, s *Session, r InvoiceRequest) (*l402.Outcome, error) {
	return s.Node.Lightning().PayInvoice(ctx, r.Invoice)
}}
