package nettest

import (
	"os"
	"testing"
	"time"
)

// libp2p's relays stop at two minutes by default. The call is placed before
// t.Parallel, in a file that sorts early, so that it runs beside all the other tests.
func TestRelayCarriesALongCall(t *testing.T) {
	if os.Getenv("CI") == "" && os.Getenv("SOUK_SLOW") == "" {
		t.Skip("takes over two minutes; set SOUK_SLOW=1")
	}
	_, a, b := twoHomes(t, strict)
	meet(a, b)
	a.souk("share", "slow", "--", "sh", "-c", "echo begun; sleep 125; echo done") // after output, a call is never sent again
	var got string
	ended := make(chan error, 1)
	go func() {
		var err error
		got, err = b.tryFor(125*time.Second+patience, "call", "slow@"+a.key)
		ended <- err
	}()
	t.Parallel()
	if err := <-ended; err != nil || got != "begun\ndone\n" {
		t.Fatalf("got %q, %v", got, err)
	}
	b.awaitPath(a, relayed)
}
