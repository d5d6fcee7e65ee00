package gateway

import (
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/cockroachdb/pebble/v2/vfs/errorfs"

	"github.com/souk/souk/node/gateway/link"
	"github.com/souk/souk/protocol"
	"github.com/souk/souk/store"
)

func TestWhatAPartyHasHeardSurvivesAPowerCut(t *testing.T) {
	disk, signer := vfs.NewCrashableMem(), protocol.GenerateSigner()
	open := func(disk vfs.FS) *world {
		st := must(store.OpenMemory(signer, store.Options{FS: disk}))
		t.Cleanup(func() { st.Close() })
		return startOn(t, st)
	}
	w := open(disk)
	p, c := w.provider(fixed), w.consumer(20*sat)
	paid, running := c.terms(p.key), c.terms(p.key)
	c.call(running)
	p.take()
	s := trade(c, p, paid, "10")

	w = open(disk.CrashClone(vfs.CrashCloneCfg{}))
	p, c = w.dial(link.RoleRegister, p.signer), w.dial(link.RoleSession, c.signer)
	want(t, "the balances", [2]protocol.Amount{c.balance(), p.balance()}, [2]protocol.Amount{10 * sat, 9800})
	want(t, "the settlement", string(must(c.inquire(paid)).Settlement), string(s.Bytes()))
	want(t, "the call that was running", must(p.inquire(running)).State, link.StateVoid)
}

func TestASettlementThatMayBeLostIsNeitherSentNorDenied(t *testing.T) {
	var broken atomic.Bool
	st := must(store.OpenMemory(nil, store.Options{FS: errorfs.Wrap(vfs.NewMem(), errorfs.InjectorFunc(func(op errorfs.Op) error {
		if broken.Load() && op.Kind.ReadOrWrite() == errorfs.OpIsWrite {
			return syscall.EIO
		}
		return nil
	}))}))
	t.Cleanup(func() { st.Close() })
	w := startOn(t, st)
	p, c := w.provider(fixed), w.consumer(20*sat)
	in, out := c.call(c.terms(p.key)), p.take()
	broken.Store(true)
	refused(t, errorOf(out.bill("10").ReadControl()), protocol.Unreachable, "broke")
	refused(t, errorOf(in.ReadControl()), protocol.Unreachable, "broke")
	refused(t, errorOf(c.inquire(in.terms)), protocol.Unavailable, "ledger")
	refused(t, errorOf(w.Settlement(in.terms.CallID())), protocol.Unavailable, "ledger")
	refused(t, c.call(c.terms(p.key)).next().Err(), protocol.Unavailable, "ledger")
}
