package daemon

import (
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/souk/souk/internal/api"
	"github.com/souk/souk/internal/config"
	"github.com/souk/souk/internal/front/control"
	"github.com/souk/souk/node/network"
	"github.com/souk/souk/protocol"
)

func writeTool(t *testing.T, dir, name string) {
	t.Helper()
	if err := config.SaveTool(dir, name, &config.Tool{URL: "http://127.0.0.1:1/"}, func() error { return nil }); err != nil {
		t.Fatal(err)
	}
}

func TestAToolThatIsUnsharedWhileTheNodeStartsIsNotServed(t *testing.T) {
	dir := t.TempDir()
	writeTool(t, dir, "diary")
	writeTool(t, dir, "kept")
	unshare := sync.OnceValue(func() error { return config.RemoveTool(dir, "diary") })
	d, err := Start(t.Context(), Options{Dir: dir, Adjust: func(s *config.Settings) error {
		s.Listen, s.AgentAddr = []string{"/ip4/127.0.0.1/tcp/0"}, "127.0.0.1:0"
		return unshare()
	}})
	if err != nil {
		t.Fatal(err)
	}
	defer d.Close()
	if tools := d.node.Shelf().Tools(); len(tools) != 1 || tools[0].Name != "kept" {
		t.Errorf("the node shares %d tools: %v", len(tools), tools)
	}
}

func TestUnshareRemovesAToolThatWasWrittenInSinceTheStart(t *testing.T) {
	dir := t.TempDir()
	s := startSharer(t, dir, "")
	writeTool(t, dir, "diary")
	if err := s.Unshare("diary"); err != nil {
		t.Error(err)
	}
	if stored, err := config.Load(dir); err != nil || len(stored.Tools) > 0 {
		t.Errorf("the next start shares %v: %v", stored.Tools, err)
	}
	if err := s.Unshare("diary"); !errors.Is(err, protocol.NotFound) {
		t.Errorf("a second unshare gave %v", err)
	}
}

func TestJoiningAsksOfAToolThatWasWrittenInSinceTheStart(t *testing.T) {
	dir := t.TempDir()
	club := startSharer(t, t.TempDir(), "")
	startSharer(t, dir, "")
	token, err := club.node.Network().Invite(network.Invitation{})
	if err != nil {
		t.Fatal(err)
	}
	writeTool(t, dir, "diary")
	request := api.JoinRequest{Token: token.String(), Wait: "0s"}
	if _, err := control.Do(t.Context(), dir, api.Join, request); !errors.Is(err, protocol.Conflict) || !strings.Contains(err.Error(), "diary") {
		t.Fatalf("joining with no consent gave %v", err)
	}
	request.ShareTools = true
	if joined, err := control.Do(t.Context(), dir, api.Join, request); err != nil || !slices.Equal(joined.Shown, []string{"diary"}) {
		t.Errorf("joining with consent gave %+v, %v", joined, err)
	}
}

func TestAnInvitationNamesAToolThatWasWrittenInSinceTheStart(t *testing.T) {
	dir := t.TempDir()
	startSharer(t, dir, "")
	writeTool(t, dir, "diary")
	if got, err := control.Do(t.Context(), dir, api.Invite, api.InviteRequest{Uses: 1, Expires: "1h"}); err != nil || !slices.Equal(got.Tools, []string{"diary"}) {
		t.Errorf("got %+v, %v", got, err)
	}
}

// A writerFunc is an io.Writer that only tells of each write.
type writerFunc func()

func (w writerFunc) Write(text []byte) (int, error) { w(); return len(text), nil }

func TestJoiningAsksOfAToolThatWasWrittenInWhileItWaited(t *testing.T) {
	dir, clubDir := t.TempDir(), t.TempDir()
	club, s := startSharer(t, clubDir, ""), startSharer(t, dir, "")
	token, err := club.node.Network().Invite(network.Invitation{})
	if err != nil {
		t.Fatal(err)
	}
	club.close()
	onWaiting := writerFunc(func() {
		writeTool(t, dir, "diary")
		go startSharer(t, clubDir, "").node.Network().Dial(t.Context(), s.node.Addrs()...) // its port may have changed
	})
	_, err = control.Stream(t.Context(), dir, api.Join, api.JoinRequest{Token: token.String(), Wait: "1m"}, nil, onWaiting)
	if !errors.Is(err, protocol.Conflict) || !strings.Contains(err.Error(), "diary") {
		t.Errorf("joining with no consent gave %v", err)
	}
}

func writeBadTool(t *testing.T, dir, name string) {
	t.Helper()
	if err := config.SaveTool(dir, name, &config.Tool{}, func() error { return nil }); err != nil {
		t.Fatal(err)
	} else if _, err := config.Load(dir); err == nil {
		t.Fatal("a tool that is made of nothing passes")
	}
}

func TestUnshareRemovesAToolThatWasWrittenInWrongly(t *testing.T) {
	dir := t.TempDir()
	s := startSharer(t, dir, "")
	writeBadTool(t, dir, "draft")
	if err := s.Unshare("draft"); err != nil {
		t.Error(err)
	}
	if _, err := config.Load(dir); err != nil {
		t.Errorf("the next start fails: %v", err)
	}
}

func TestUnshareEndsAShareThoughTheSettingsCannotBeRead(t *testing.T) {
	dir := t.TempDir()
	s := startSharer(t, dir, "")
	s.share("diary", config.Tool{URL: "http://127.0.0.1:1/"})
	if err := os.WriteFile(filepath.Join(dir, "config.toml"), []byte("[tools.typo]\ncomand = ['cat']\n"), 0o600); err != nil {
		t.Fatal(err)
	}
	if err := s.Unshare("diary"); err == nil || !strings.Contains(err.Error(), "until the node stops") || s.shelved() != "" {
		t.Errorf("unshare gave %v, and left %q", err, s.shelved())
	}
	if err := s.Unshare("typo"); err == nil || !strings.Contains(err.Error(), "line 2") {
		t.Errorf("unsharing the mistake gave %v", err)
	}
}

func TestAMistakeInTheSettingsIsNoConsentToJoin(t *testing.T) {
	dir := t.TempDir()
	club, s := startSharer(t, t.TempDir(), ""), startSharer(t, dir, "")
	token, err := club.node.Network().Invite(network.Invitation{})
	if err != nil {
		t.Fatal(err)
	}
	writeTool(t, dir, "diary")
	writeBadTool(t, dir, "draft")
	for _, consent := range []bool{false, true} {
		_, err = control.Do(t.Context(), dir, api.Join, api.JoinRequest{Token: token.String(), ShareTools: consent, Wait: "0s"})
		if err == nil || !strings.Contains(err.Error(), "draft") || s.node.Network().ID() == club.node.Network().ID() {
			t.Errorf("joining with consent %v gave %v", consent, err)
		}
	}
}
