package call

import (
	"cmp"
	"context"
	"crypto/sha256"
	"time"

	"github.com/souk/souk/protocol"
	"github.com/souk/souk/protocol/ahp"
)

// Serve is the provider's half of a call whose carrier, such as HTTP, has no frames
// and no envelope. That carrier has authenticated the caller, unless it is the zero key.
//
// A tool that ran and failed gives both a Result and an error.
func (p *Path) Serve(ctx context.Context, caller protocol.Key, r Request) (*Result, error) {
	params, err := r.check()
	if err = cmp.Or(err, ctx.Err()); err != nil {
		return nil, err
	}
	ctx, leave, err := p.tasks.Begin(ctx, p.ctx)
	if err != nil {
		return nil, err
	}
	defer leave()

	capability, _ := p.Shelf.Lookup(r.Tool, caller)
	o := &order{params: params, contentType: r.ContentType, unmatched: true, envelope: &ahp.Envelope{
		Consumer: caller, Provider: p.self, Tool: ahp.ToolPath(r.Tool), Model: capability.Model,
		Ceiling: "0", Unit: "sat", Nonce: ahp.NewNonce(), Time: max(time.Now().Unix(), 0),
	}}
	if r.ID != "" {
		o.envelope.Nonce, o.envelope.Once = protocol.Derive("incoming call id", r.ID).String(), true
	}
	if body := newUpload(&r); body != nil {
		body.begin(sha256.New())
		o.body, o.bodySize = body, r.BodySize+int64(len(r.Data))
	}
	r.bound(o.envelope, params, capability.Pricing)
	if o.tender = r.Tender; o.tender == nil {
		o.tender = &Tender{Ceiling: protocol.MaxAmount}
	}
	got := newDownload(&r)
	done, err := p.serveTendered(ctx, o, got, capability.Pricing)
	if err != nil {
		return nil, err
	}
	receipt, settlement, err := ahp.OpenPapers(done.Receipt, done.Settlement)
	if err != nil {
		return nil, err
	}
	if done.Problem != nil {
		return got.result(receipt, settlement), done.Problem
	}
	return got.result(receipt, settlement), nil
}
