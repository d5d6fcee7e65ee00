package negotiate

import (
	"testing"

	"github.com/souk/souk/protocol/anp"
)

func TestAHostLooksForAnOpenerOnlyWithNewsOfItsOwn(t *testing.T) {
	s := session{Host: true, Stranger: true, Chain: anp.Chain{Seq: 2}}
	if s.isDue() {
		t.Error("a stranger that opened and went would be dialled for good")
	}
	if s.Spoke, s.Seq = true, 3; !s.isDue() {
		t.Error("the host's event would never go")
	}
}
