package node_test

import (
	"context"
	"errors"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/souk/souk/node"
	"github.com/souk/souk/node/network"
	"github.com/souk/souk/protocol"
	"github.com/souk/souk/protocol/member"
	"github.com/souk/souk/protocol/tool"
)

func invite(t *testing.T, inviter *node.Node, wanted network.Invitation) member.Token {
	t.Helper()
	token, err := inviter.Network().Invite(wanted)
	if err != nil {
		t.Fatal(err)
	}
	return token
}

func join(t *testing.T, n *node.Node, token member.Token) *node.Node {
	t.Helper()
	if err := n.Join(t.Context(), token.String(), node.JoinOptions{}); err != nil {
		t.Fatal(err)
	}
	return n
}

// admit starts a node that joins the inviter's network in a role.
func admit(t *testing.T, inviter *node.Node, role member.Role, config node.Config) *node.Node {
	t.Helper()
	return join(t, startPrivate(t, config), invite(t, inviter, network.Invitation{Role: role}))
}

func shareWithMembers(t *testing.T, n *node.Node, name string) {
	t.Helper()
	if err := n.Share(tool.Tool{Name: name, Handler: tool.HandlerFunc(echo)}); err != nil {
		t.Fatal(err)
	}
}

func awaitConnected(t *testing.T, a, b *node.Node) {
	t.Helper()
	awaitThat(t, "two members are connected", func() bool { return a.Network().IsConnected(b.Key()) && b.Network().IsConnected(a.Key()) })
}

func TestMembersCallEachOtherWithTheFounderAway(t *testing.T) {
	founder := startPrivate(t, node.Config{})
	shareWithMembers(t, founder, "upper")
	admin := admit(t, founder, member.Admin, node.Config{})
	call(t, admin, node.Request{Tool: "upper"})
	plain := admit(t, founder, member.Member, node.Config{})
	awaitConnected(t, admin, plain)
	founder.Close()

	late, guest := admit(t, admin, member.Member, node.Config{}), admit(t, admin, member.Guest, node.Config{})
	shareWithMembers(t, plain, "ours")
	share(t, plain, tool.Tool{Name: "yours", To: []protocol.Key{guest.Key()}}, echo)
	call(t, late, node.Request{Tool: "ours"})
	if found, err := guest.Find(t.Context(), "ours"); len(found) != 1 {
		t.Errorf("a guest found %v, %v", found, err)
	}
	failing(t, guest, node.Request{Tool: "ours"}, protocol.NotFound, "for this caller")
	call(t, guest, node.Request{Tool: "yours"})
	awaitThat(t, "all know all", func() bool { return len(plain.Network().Members()) == 5 })

	for n, role := range map[*node.Node]member.Role{plain: member.Guest, guest: member.Guest, admin: member.Admin} {
		if _, err := n.Network().Invite(network.Invitation{Role: role}); !errors.Is(err, protocol.Forbidden) {
			t.Errorf("a %v inviting a %v gave %v", n.Network().Role(n.Key()), role, err)
		}
	}
}

func TestBadTokenSaysWhichAndChangesNothing(t *testing.T) {
	founder, mover := startPrivate(t, node.Config{}), startPrivate(t, node.Config{})
	used := invite(t, founder, network.Invitation{Uses: 2})
	first := join(t, startPrivate(t, node.Config{}), used)
	join(t, startPrivate(t, node.Config{}), used)
	join(t, first, used) // a retry uses nothing up
	expired := invite(t, founder, network.Invitation{Expires: time.Nanosecond})
	guessed, left := invite(t, founder, network.Invitation{}), invite(t, mover, network.Invitation{})
	guessed.Secret[0]++
	if err := mover.Leave(t.Context()); err != nil {
		t.Fatal(err)
	}

	n := startPrivate(t, node.Config{})
	before := n.Network()
	for words, token := range map[string]string{
		"already been used":     used.String(),
		"has expired":           expired.String(),
		"mistyped":              used.String()[:60],
		"foreign":               guessed.String(),
		"for another network":   left.String(),
		"not a Souk invitation": "https://example.com/invite",
		"this node's own":       invite(t, n, network.Invitation{}).String(),
	} {
		if err := n.Join(t.Context(), token, node.JoinOptions{}); err == nil || !strings.Contains(err.Error(), words) {
			t.Errorf("want %q, got %v", words, err)
		}
	}
	if n.Network() != before || len(n.Network().Peers()) > 0 || len(founder.Network().Members()) != 3 {
		t.Errorf("a refused token changed something: %v", founder.Network().Members())
	}
}

func TestMovingNeedsConsent(t *testing.T) {
	config := node.Config{Dir: t.TempDir()}
	elsewhere, founder := startPrivate(t, node.Config{}), startPrivate(t, config)
	admit(t, founder, member.Member, node.Config{})
	shareWithMembers(t, founder, "diary")
	token := invite(t, elsewhere, network.Invitation{}).String()
	for words, options := range map[string]node.JoinOptions{"other members": {ShareTools: true}, "diary": {Leave: true}} {
		if err := founder.Join(t.Context(), token, options); !errors.Is(err, protocol.Conflict) || !strings.Contains(err.Error(), words) {
			t.Errorf("want %q, got %v", words, err)
		}
	}
	founder.Close()
	if _, err := node.Open(t.Context(), node.Config{Dir: config.Dir, Network: "open", Listen: []string{loopbackQUIC}}); !errors.Is(err, protocol.Conflict) {
		t.Fatalf("starting in an open network gave %v", err)
	}
	founder = startPrivate(t, config)
	shareWithMembers(t, founder, "diary")
	if err := founder.Join(t.Context(), token, node.JoinOptions{ShareTools: true, Leave: true}); err != nil {
		t.Fatal(err)
	}
	call(t, elsewhere, node.Request{Tool: "diary"})
}

func TestInvitationToAnOpenNetworkTrustsTheInviter(t *testing.T) {
	inviter := start(t, node.Config{})
	share(t, inviter, tool.Tool{Name: "upper"}, echo)
	config := node.Config{Dir: t.TempDir()}
	join(t, startPrivate(t, config), invite(t, inviter, network.Invitation{})).Close()
	n := startPrivate(t, config)
	if call(t, n, node.Request{Tool: "upper"}); n.Network().Name() != "test" {
		t.Errorf("the node is in %q", n.Network().Name())
	}
}

func TestJoiningWhenOnlyTheJoinerIsReachable(t *testing.T) {
	founder, joiner := startPrivate(t, node.Config{}), startPrivate(t, node.Config{})
	token := invite(t, founder, network.Invitation{})
	token.Addrs = nil
	if err := joiner.Join(t.Context(), token.String(), node.JoinOptions{}); !errors.Is(err, protocol.Unreachable) {
		t.Fatalf("with nobody to tell, joining gave %v", err)
	}
	dialled := make(chan error, 1)
	err := joiner.Join(t.Context(), token.String(), node.JoinOptions{Waiting: func(_ error, addrs []string) {
		go func() {
			_, err := founder.Network().Dial(context.Background(), addrs...)
			dialled <- err
		}()
	}})
	if err := errors.Join(err, <-dialled); err != nil || !founder.Network().IsMember(joiner.Key()) {
		t.Fatal(err)
	}
}

func TestKickReachesANodeThatWasAway(t *testing.T) {
	founder := startPrivate(t, node.Config{})
	config := node.Config{Dir: t.TempDir()}
	away, bad := admit(t, founder, member.Member, config), admit(t, founder, member.Member, node.Config{})
	awaitConnected(t, away, bad)
	trust(t, away, bad)
	away.Close()

	started := make(chan bool)
	share(t, founder, tool.Tool{Name: "hang", To: []protocol.Key{bad.Key()}}, func(ctx context.Context, _ tool.Writer, _ *tool.Request) error {
		close(started)
		<-ctx.Done()
		return ctx.Err()
	})
	running := inBackground(t.Context(), bad, node.Request{Tool: "hang"})
	<-started
	if err := founder.Network().Kick(t.Context(), bad.Key()); err != nil || founder.Network().IsConnected(bad.Key()) {
		t.Fatalf("the kick gave %v, and peers %v", err, founder.Network().Peers())
	}
	if err := <-running; err == nil {
		t.Error("a call outlived its caller's kick")
	}
	failing(t, bad, node.Request{Tool: "hang", Provider: founder.Key()}, protocol.Unreachable, "")

	away = startPrivate(t, config)
	awaitThat(t, "the kick overrides trust", func() bool {
		return away.Network().IsBarred(bad.Key()) && !away.Network().IsConnected(bad.Key()) && away.Reputation().Voice(bad.Key()) == 0
	})
	awaitThat(t, "the kicked node knows why", func() bool {
		return slices.ContainsFunc(bad.Network().DialFailures(), func(err error) bool { return strings.Contains(err.Error(), "this node was kicked") })
	})
	if err := bad.Join(t.Context(), invite(t, founder, network.Invitation{}).String(), node.JoinOptions{}); !errors.Is(err, protocol.Forbidden) {
		t.Errorf("joining again gave %v", err)
	}
}

func TestKickedAdminsInvitationsAreVoid(t *testing.T) {
	founder := startPrivate(t, node.Config{})
	admin := admit(t, founder, member.Admin, node.Config{})
	early, unused := admit(t, admin, member.Member, node.Config{}), invite(t, admin, network.Invitation{})
	awaitThat(t, "the founder has heard", func() bool { return founder.Network().IsMember(early.Key()) })
	if err := founder.Network().Kick(t.Context(), admin.Key()); err != nil {
		t.Fatal(err)
	}
	awaitThat(t, "the admin has heard", func() bool { return admin.Network().IsBarred(admin.Key()) })
	if err := startPrivate(t, node.Config{}).Join(t.Context(), unused.String(), node.JoinOptions{}); err == nil || !strings.Contains(err.Error(), "void") {
		t.Errorf("joining gave %v", err)
	}
	awaitConnected(t, founder, early)
}

func TestForkIsTheWayOutFromABadFounder(t *testing.T) {
	founder := startPrivate(t, node.Config{})
	forker, quick := admit(t, founder, member.Member, node.Config{}), admit(t, founder, member.Member, node.Config{})
	slow := admit(t, founder, member.Guest, node.Config{})
	shareWithMembers(t, forker, "upper")
	awaitConnected(t, forker, quick)
	awaitConnected(t, forker, slow)
	receipt := call(t, quick, node.Request{Tool: "upper"}).Receipt

	if err := forker.Fork(t.Context(), founder.Key()); err != nil {
		t.Fatal(err)
	}
	if err := quick.Follow(t.Context(), forker.Key()); err != nil {
		t.Fatal(err)
	}
	call(t, quick, node.Request{Tool: "upper"})
	if _, err := quick.Ledger().Get(receipt.ID); err != nil {
		t.Error(err)
	}
	if err := founder.Follow(t.Context(), forker.Key()); !errors.Is(err, protocol.NotFound) || len(founder.Network().Forks()) > 0 {
		t.Errorf("the one left out got %v", err)
	}

	awaitThat(t, "the fork is heard of unasked", func() bool { return len(slow.Network().Forks()) == 1 })
	forker.Close()
	if err := slow.Follow(t.Context(), forker.Key()); err != nil {
		t.Fatal(err)
	}
	if _, err := slow.Network().Dial(t.Context(), quick.Addrs()...); err != nil || quick.Network().Role(slow.Key()) != member.Guest {
		t.Errorf("the guest follows as %v: %v", quick.Network().Role(slow.Key()), err)
	}
}

func TestMembersFindEachOtherAfterAllHaveRestarted(t *testing.T) {
	configs := []node.Config{{Dir: t.TempDir()}, {Dir: t.TempDir()}, {Dir: t.TempDir()}}
	founder := startPrivate(t, configs[0])
	a, b := admit(t, founder, member.Member, configs[1]), admit(t, founder, member.Member, configs[2])
	awaitConnected(t, a, b)
	shareWithMembers(t, b, "upper")
	call(t, a, node.Request{Tool: "upper"})
	for _, n := range []*node.Node{a, b, founder} {
		n.Close()
	}
	a, b = startPrivate(t, configs[1]), startPrivate(t, configs[2])
	awaitConnected(t, a, b)
}

func TestRotationAndRevocationSpread(t *testing.T) {
	hub := start(t, node.Config{})
	n := start(t, node.Config{}, hub)
	share(t, n, tool.Tool{Name: "upper"}, echo)
	old, err := n.Network().Binding()
	if err != nil {
		t.Fatal(err)
	}
	now, err := n.Network().RotateKey(t.Context())
	if err != nil || now.Encrypt == old.Encrypt || now.NotAfter <= old.NotAfter || now.Verify() != nil {
		t.Fatalf("%+v became %+v, %v", old, now, err)
	}
	awaitThat(t, "the new key is in use", func() bool {
		listed := hub.Discovery().Known("upper")
		return hub.Network().CheckBinding(old) != nil && len(listed) == 1 && listed[0].EncryptKey == now.Encrypt
	})

	if _, err := n.Network().RevokeKey(t.Context()); err != nil {
		t.Fatal(err)
	}
	awaitThat(t, "the hub has cut it off", func() bool { return hub.Network().IsBarred(n.Key()) && !hub.Network().IsConnected(n.Key()) })
	late := start(t, node.Config{}, hub)
	trust(t, late, n)
	awaitThat(t, "a late joiner has heard", func() bool {
		return late.Network().CheckBinding(old) != nil && late.Network().IsBarred(n.Key()) && !late.Reputation().Trusts(n.Key())
	})
	awaitThat(t, "it has no peers left", func() bool { return len(n.Network().Peers()) == 0 })
	// A greeting that left the late joiner just before it heard may still reach the revoked key.
	awaitThat(t, "the revoked key is told why it is refused", func() bool {
		_, err := n.Network().Dial(t.Context(), late.Addrs()...)
		return errors.Is(err, protocol.Forbidden) && strings.Contains(err.Error(), "revoked")
	})
	if late.Network().IsConnected(n.Key()) {
		t.Error("the revoked key is connected")
	}
}

func TestMovingDoesNotUndoAKick(t *testing.T) {
	founder := startPrivate(t, node.Config{})
	forker, bad := admit(t, founder, member.Member, node.Config{}), admit(t, founder, member.Member, node.Config{})
	awaitThat(t, "the forker knows everyone", func() bool { return len(forker.Network().Members()) == 3 })
	awaitConnected(t, forker, bad)
	trust(t, founder, bad)
	share(t, founder, tool.Tool{Name: "theirs", To: []protocol.Key{bad.Key()}}, echo)
	shut := func() {
		t.Helper()
		if _, err := bad.Network().Dial(t.Context(), founder.Addrs()...); !errors.Is(err, protocol.Forbidden) || founder.Reputation().Voice(bad.Key()) > 0 {
			t.Errorf("the kicked key dials with %v, and has a voice: %v", err, founder.Reputation().Voice(bad.Key()))
		}
	}
	if err := errors.Join(forker.Fork(t.Context()), founder.Network().Kick(t.Context(), bad.Key()),
		founder.Follow(t.Context(), forker.Key()), bad.Follow(t.Context(), forker.Key())); err != nil {
		t.Fatal(err)
	}
	shut()
	token := invite(t, start(t, node.Config{}), network.Invitation{Uses: 2}).String()
	for _, n := range []*node.Node{founder, bad} {
		if err := n.Join(t.Context(), token, node.JoinOptions{Leave: true}); err != nil {
			t.Fatal(err)
		}
	}
	shut()
}

func TestKickedMemberCanForkAndRatingsComeAlong(t *testing.T) {
	founder := startPrivate(t, node.Config{})
	forker, follower := admit(t, founder, member.Member, node.Config{}), admit(t, founder, member.Member, node.Config{})
	awaitConnected(t, forker, follower)
	shareWithMembers(t, follower, "upper")
	trust(t, follower, forker)
	if _, err := forker.Rate(t.Context(), call(t, forker, node.Request{Tool: "upper"}).Receipt.ID, 5); err != nil {
		t.Fatal(err)
	}
	awaitThat(t, "the rating has come", func() bool { return follower.Reputation().Score(follower.Key()) > 0 })
	if err := founder.Network().Kick(t.Context(), forker.Key()); err != nil {
		t.Fatal(err)
	}
	awaitThat(t, "the kick has come", func() bool { return follower.Network().IsBarred(forker.Key()) })
	if err := forker.Fork(t.Context(), founder.Key()); err != nil {
		t.Fatal(err)
	}
	awaitThat(t, "the fork is heard of", func() bool { return len(follower.Network().Forks()) == 1 })
	if err := follower.Follow(t.Context(), forker.Key()); err != nil || follower.Reputation().Score(follower.Key()) <= 0 {
		t.Fatalf("following gave %v, and a standing of %v", err, follower.Reputation().Score(follower.Key()))
	}
	call(t, forker, node.Request{Tool: "upper"})
}
