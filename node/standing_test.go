package node_test

import (
	"errors"
	"math"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/souk/souk/node"
	"github.com/souk/souk/node/network"
	"github.com/souk/souk/protocol"
	"github.com/souk/souk/protocol/ahp"
	"github.com/souk/souk/protocol/member"
	"github.com/souk/souk/protocol/tool"
	"github.com/souk/souk/reputation"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func vouch(t *testing.T, n *node.Node, key protocol.Key) {
	t.Helper()
	if err := errors.Join(n.Reputation().Trust(key, ""), n.Reputation().Vouch(t.Context(), key)); err != nil {
		t.Fatal(err)
	}
}

func awaitStanding(t *testing.T, viewer *node.Node, provider protocol.Key, want float64) {
	t.Helper()
	awaitThat(t, "the standing is as it should be", func() bool { return math.Abs(viewer.Reputation().Score(provider)-want) < 1e-5 })
}

func exported(n *node.Node, receipts bool) (all [][]byte) {
	for raw, err := range n.ExportRatings(receipts) {
		all = append(all, must(raw, err))
	}
	return all
}

// ratingBy returns a rating of a call that never took place on any node.
func ratingBy(rater, provider *protocol.Signer, call string, score int, at time.Time) []byte {
	settlement := must(ahp.SignSettlement(provider, ahp.SettlementBody{
		ID: ahp.SettlementID("stl_" + call), Gateway: provider.Key(), Consumer: rater.Key(), Provider: provider.Key(),
		Tool: "/tool/t", Rail: ahp.RailFree, Amount: "0",
	}))
	rating := must(ahp.SignRating(rater, ahp.RatingBody{Settlement: settlement.ID, Subject: provider.Key(), Rater: rater.Key(), Score: score, Time: at.Unix()}))
	return must(ahp.Anchor(rating, settlement)).Bytes()
}

func TestVouchesRatingsAndComplaintsReachALateJoiner(t *testing.T) {
	provider, raterDir, farDir := start(t, node.Config{}), t.TempDir(), t.TempDir()
	rater := start(t, node.Config{Dir: raterDir}, provider)
	share(t, provider, tool.Tool{Name: "t"}, echo)
	id := call(t, rater, node.Request{Tool: "t", Provider: provider.Key()}).Receipt.ID
	provider.Close()
	must(rater.Rate(t.Context(), id, 5)) // with no peer to tell
	rater.Close()

	middle := start(t, node.Config{})
	rater = start(t, node.Config{Dir: raterDir}, middle)
	vouch(t, middle, rater.Key())
	far := start(t, node.Config{Dir: farDir}, middle)
	trust(t, far, middle)
	awaitStanding(t, far, provider.Key(), 1./8/3)

	must(rater.Rate(t.Context(), id, 2))
	awaitStanding(t, far, provider.Key(), -1./8/6)
	must(rater.Reputation().Complain(t.Context(), provider.Key(), nil))
	awaitStanding(t, far, provider.Key(), -1./8*(1./3+1./9))
	far.Close()
	far = start(t, node.Config{Dir: farDir}, middle)
	if got := far.Reputation().Standing(provider.Key()); got.Ratings != 2 || far.Reputation().Score(provider.Key()) > -0.05 {
		t.Errorf("after a restart the standing is %+v", got)
	}

	must(rater.Reputation().Withdraw(t.Context(), provider.Key()))
	awaitStanding(t, far, provider.Key(), -1./8/6)
	if err := middle.Reputation().Untrust(rater.Key()); err != nil {
		t.Fatal(err)
	}
	awaitStanding(t, far, provider.Key(), 0)
}

func TestVouchesGoIntoAForkAndNowhereElse(t *testing.T) {
	founder, outsider := startPrivate(t, node.Config{}), protocol.GenerateSigner().Key()
	other := admit(t, founder, member.Member, node.Config{})
	vouch(t, other, outsider)
	awaitThat(t, "the member's vouch counts", func() bool { return founder.Reputation().Voice(outsider) == 1./8 })
	other.Close()
	if err := founder.Fork(t.Context()); err != nil || founder.Reputation().Voice(outsider) != 1./8 {
		t.Fatalf("the fork gave %v, and a voice of %v", err, founder.Reputation().Voice(outsider))
	}
	vouch(t, founder, outsider)
	if err := founder.Leave(t.Context()); err != nil || len(founder.Reputation().Vouched()) > 0 || !founder.Reputation().Trusts(outsider) {
		t.Errorf("leaving gave %v, and vouches for %v", err, founder.Reputation().Vouched())
	}
}

func TestBlockedKeyIsNeitherCalledNorServed(t *testing.T) {
	other, n := pair(t)
	share(t, other, tool.Tool{Name: "theirs"}, echo)
	share(t, n, tool.Tool{Name: "ours"}, echo)
	vouch(t, n, other.Key())
	call(t, n, node.Request{Tool: "theirs"})
	if err := n.Reputation().Block(other.Key()); err != nil || len(n.Reputation().Vouched()) > 0 {
		t.Fatalf("blocking gave %v, and left vouches for %v", err, n.Reputation().Vouched())
	}
	failing(t, n, node.Request{Tool: "theirs", Anyone: true}, protocol.NotFound, "only blocked keys")
	failing(t, n, node.Request{Tool: "theirs", Provider: other.Key()}, protocol.Forbidden, "is blocked")
	failing(t, other, node.Request{Tool: "ours", Provider: n.Key()}, protocol.Unavailable, "does not serve")
	if found := must(n.Find(t.Context(), "theirs")); len(found) > 0 {
		t.Errorf("it finds %+v", found)
	}
	if err := n.Reputation().Unblock(other.Key()); err != nil {
		t.Fatal(err)
	}
	call(t, n, node.Request{Tool: "theirs"})
	call(t, other, node.Request{Tool: "ours", Provider: n.Key()})
}

func TestAnyoneGoesByStandingAndGivesANewcomerItsTurn(t *testing.T) {
	consumer := start(t, node.Config{})
	liked, disliked, fresh := start(t, node.Config{}, consumer), start(t, node.Config{}, consumer), start(t, node.Config{}, consumer)
	friend := start(t, node.Config{}, consumer)
	trust(t, consumer, friend)
	for provider, score := range map[*node.Node]int{liked: 5, disliked: 1, fresh: 0} {
		share(t, provider, tool.Tool{Name: "t"}, echo)
		if score > 0 {
			must(friend.Network().Dial(t.Context(), provider.Addrs()...))
			must(friend.Rate(t.Context(), call(t, friend, node.Request{Tool: "t", Provider: provider.Key()}).Receipt.ID, score))
			awaitStanding(t, consumer, provider.Key(), float64(score-3)/24)
		}
	}
	for turn := 1; turn <= 2*reputation.TrialEvery+1; turn++ {
		want := liked
		if turn == reputation.TrialEvery { // by the second it has a history
			want = fresh
		}
		servedBy(t, consumer, node.Request{Tool: "t", Anyone: true}, want)
	}
}

func TestImportedRatingsAreCheckedAndOnlyThoseWithNoReceiptSpread(t *testing.T) {
	n, peer := pair(t)
	rater, provider, now := protocol.GenerateSigner(), protocol.GenerateSigner(), time.Now()
	if err := n.Reputation().Trust(rater.Key(), ""); err != nil {
		t.Fatal(err)
	}
	receipt := must(ahp.SignReceipt(provider, ahp.ReceiptBody{
		Tool: "/tool/t", RequestHash: protocol.Hash{1}, ResponseHash: protocol.Hash{2}, Amount: "0", Provider: provider.Key(), Consumer: rater.Key(),
	}))
	byReceipt := must(ahp.AnchorToReceipt(must(ahp.SignRating(rater, ahp.RatingBody{
		Receipt: receipt.ID, Subject: provider.Key(), Rater: rater.Key(), Score: 5, Time: now.Unix() - 1,
	})), receipt)).Bytes()
	older, revision := ratingBy(rater, provider, "a", 1, now.Add(-time.Minute)), ratingBy(rater, provider, "a", 5, now)
	must(n.ImportRatings(t.Context(), byReceipt, revision))

	forged := []byte(strings.Replace(string(revision), `"score":5`, `"score":1`, 1))
	got := must(n.ImportRatings(t.Context(), older, forged, revision, ratingBy(rater, provider, "a", 1, now.Add(time.Hour))))
	if !errors.Is(got[0].Refusal, protocol.Conflict) || !errors.Is(got[1].Refusal, protocol.BadSignature) || got[2] != (node.Imported{}) || !got[3].Added {
		t.Errorf("the outcomes are %+v", got)
	}
	if score := n.Reputation().Score(provider.Key()); math.Abs(score-(1./3+2./9)/4) > 1e-5 {
		t.Errorf("the standing is %v", score)
	}
	awaitThat(t, "the ratings have spread", func() bool { return len(exported(peer, true)) >= 2 })
	hasReceipt := func(all [][]byte) bool {
		return slices.ContainsFunc(all, func(raw []byte) bool { return strings.Contains(string(raw), string(receipt.ID)) })
	}
	if hasReceipt(exported(peer, true)) || hasReceipt(exported(n, false)) || !hasReceipt(exported(n, true)) {
		t.Error("the receipt should leave only in an export that asks for it")
	}
}

func TestFreshKeysMoveNothingAndPushNobodyOut(t *testing.T) {
	n, now := start(t, node.Config{}), time.Now()
	honest, cheat, friend, stranger := protocol.GenerateSigner(), protocol.GenerateSigner(), protocol.GenerateSigner(), protocol.GenerateSigner()
	vouch(t, n, friend.Key())
	all := [][]byte{ratingBy(friend, honest, "a", 5, now), ratingBy(stranger, honest, "b", 4, now)}
	for i := range 10_000 {
		fake := protocol.GenerateSigner()
		if all = append(all, ratingBy(fake, cheat, "c", 5, now)); i%100 == 0 {
			all = append(all, ratingBy(fake, honest, "d", 1, now))
		}
	}
	must(n.ImportRatings(t.Context(), all...))
	awaitStanding(t, n, honest.Key(), 1./12)
	if held := len(exported(n, true)); held != 1+4096 || n.Reputation().Score(cheat.Key()) != 0 {
		t.Errorf("it holds %d ratings, and the cheat stands at %v", held, n.Reputation().Score(cheat.Key()))
	}
	vouch(t, n, stranger.Key())
	awaitStanding(t, n, honest.Key(), 1./24+1./48)
}

func TestRevisionsAndWithdrawalsFollowWhatTheyReplace(t *testing.T) {
	founder, provider := startPrivate(t, node.Config{}), protocol.GenerateSigner().Key()
	rater := admit(t, founder, member.Member, node.Config{})
	shareWithMembers(t, founder, "t")
	id := call(t, rater, node.Request{Tool: "t", Provider: founder.Key()}).Receipt.ID
	must(rater.Rate(t.Context(), id, 5))
	must(rater.Reputation().Complain(t.Context(), provider, nil))
	if err := rater.Fork(t.Context()); err != nil {
		t.Fatal(err)
	}
	holds := func(text string) bool { return strings.Contains(string(slices.Concat(exported(rater, true)...)), text) }
	if rated := must(rater.Rate(t.Context(), id, 2)); rated.Elsewhere || !holds(`"score":2`) || holds(`"score":5`) {
		t.Errorf("the fork holds %s", exported(rater, true))
	}

	if err := rater.Leave(t.Context()); err != nil {
		t.Fatal(err)
	}
	must(rater.Reputation().Withdraw(t.Context(), provider))
	if rated := must(rater.Rate(t.Context(), id, 1)); !rated.Elsewhere || len(exported(rater, true)) > 0 {
		t.Errorf("a third network holds %s", exported(rater, true))
	}

	join(t, rater, invite(t, founder, network.Invitation{Role: member.Member}))
	if !holds(`"withdrawn":true`) || !holds(`"score":1`) || len(exported(rater, true)) != 2 {
		t.Errorf("the first network holds %s", exported(rater, true))
	}
}
