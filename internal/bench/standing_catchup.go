package main

import (
	"bytes"
	"crypto/ed25519"
	"errors"
	"fmt"
	"math/rand/v2"
	"path/filepath"
	"runtime"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/souk/souk/node"
	"github.com/souk/souk/node/work"
	"github.com/souk/souk/protocol"
	"github.com/souk/souk/protocol/ahp"
)

const catchUpRatings, catchUpRaters, catchUpProviders = 50_000, 1000, 200

// benchCatchUp times a new node that fetches a peer's ratings, from dialling until
// they all count, beside checking their signatures alone on as many cores. The peer
// serves on those cores too. The node trusts only the peer, who vouches for the raters.
func benchCatchUp(l *lab) []row {
	b := newBacklog(l, catchUpRatings)
	source, err := openNode(l.ctx, setup{Dir: filepath.Join(l.dir, "catch-up")})
	l.check(err)
	defer source.Close()
	b.giveTo(l, source)
	rates := inTurn(
		func() float64 { return catchUpRatings / b.fetch(l, source).Seconds() },
		func() float64 { return catchUpRatings / b.checkSignatures(l, protocol.Key.Verify).Seconds() },
		func() float64 { return catchUpRatings / b.checkSignatures(l, standardVerify).Seconds() },
	)
	const name = "catching up on 50,000 ratings, against checking their signatures "
	return []row{
		report(name+"as a node does", "ratings/s", rates[0], rates[1]).atLeast(0.5),
		report(name+"with crypto/ed25519", "ratings/s", rates[0], rates[2]).atLeast(0.5),
	}
}

// A backlog is ratings for a node to catch up on.
type backlog struct {
	raters     []*protocol.Signer
	records    [][]byte
	signatures []bareSignature
	counts     map[protocol.Key]int // by provider
}

type bareSignature struct {
	key          protocol.Key
	message, sig []byte
}

func newBacklog(l *lab, ratings int) *backlog {
	signers := func(count int) (all []*protocol.Signer) {
		for range count {
			all = append(all, protocol.GenerateSigner())
		}
		return all
	}
	b := &backlog{raters: signers(catchUpRaters), counts: map[protocol.Key]int{}}
	providers := signers(catchUpProviders)
	for i := range ratings {
		rater, provider := b.raters[rand.N(len(b.raters))], providers[rand.N(len(providers))]
		when := time.Now().Add(-rand.N(30 * 24 * time.Hour)).Unix()
		settlement, err := ahp.SignSettlement(provider, ahp.SettlementBody{
			ID: ahp.SettlementID(fmt.Sprintf("stl_%032d", i)), Gateway: provider.Key(), Consumer: rater.Key(), Provider: provider.Key(),
			Tool: "/tool/translate", Rail: "balance", Amount: "21", Unit: "sat", Usage: ahp.Usage{In: 200, Out: 200}, Time: when,
		})
		l.check(err)
		rating, err := ahp.SignRating(rater, ahp.RatingBody{
			Settlement: settlement.ID, Subject: provider.Key(), Rater: rater.Key(), Score: 1 + rand.N(5), Tags: []string{"fast"}, Time: when,
		})
		l.check(err)
		anchored, err := ahp.Anchor(rating, settlement)
		l.check(err)
		b.records = append(b.records, anchored.Bytes())
		b.addSignature(l, rater.Key(), rating.Bytes())
		b.addSignature(l, provider.Key(), settlement.Bytes())
		b.counts[provider.Key()]++
	}
	return b
}

// giveTo has a node vouch for the raters, and take in their ratings.
func (b *backlog) giveTo(l *lab, source *node.Node) {
	for _, rater := range b.raters {
		l.check(source.Reputation().Trust(rater.Key(), ""))
		l.check(source.Reputation().Vouch(l.ctx, rater.Key()))
	}
	source.Reputation().Refresh()
	outcomes, err := source.ImportRatings(l.ctx, b.records...)
	l.check(err)
	if i := slices.IndexFunc(outcomes, func(o node.Imported) bool { return !o.Added }); i >= 0 {
		l.check(fmt.Errorf("rating %d was not added: %v", i, outcomes[i].Refusal))
	}
}

// addSignature takes apart an object that protocol.Sign made.
func (b *backlog) addSignature(l *lab, key protocol.Key, signed []byte) {
	members, text, _ := bytes.Cut(signed, []byte(`,"sig":"`))
	sig, err := protocol.Base64.AppendDecode(nil, bytes.TrimSuffix(text, []byte(`"}`)))
	l.check(err)
	b.signatures = append(b.signatures, bareSignature{key, slices.Concat(members, []byte("}")), sig})
}

func standardVerify(key protocol.Key, message, sig []byte) bool {
	return ed25519.Verify(key[:], message, sig)
}

func (b *backlog) checkSignatures(l *lab, verify func(key protocol.Key, message, sig []byte) bool) time.Duration {
	began := time.Now()
	var cores errgroup.Group
	cores.SetLimit(runtime.GOMAXPROCS(0))
	for share := range slices.Chunk(b.signatures, 500) {
		cores.Go(func() error {
			for _, s := range share {
				if !verify(s.key, s.message, s.sig) {
					return errors.New("the baseline refuses a signature")
				}
			}
			return nil
		})
	}
	l.check(cores.Wait())
	return time.Since(began)
}

func (b *backlog) fetch(l *lab, source *node.Node) time.Duration {
	l.started++
	joiner, err := openNode(l.ctx, setup{Dir: filepath.Join(l.dir, fmt.Sprint(l.started, "-joiner"))})
	l.check(err)
	defer joiner.Close()
	l.check(joiner.Reputation().Trust(source.Key(), ""))

	began := time.Now()
	_, err = joiner.Network().Dial(l.ctx, source.Addrs()...)
	l.check(err)
	b.awaitAt(l, joiner)
	return time.Since(began)
}

// awaitAt returns when a node holds all the ratings.
func (b *backlog) awaitAt(l *lab, n *node.Node) {
	for provider, count := range b.counts {
		for n.Reputation().Standing(provider).Ratings < count {
			if !work.Pause(l.ctx, 10*time.Millisecond) {
				l.check(fmt.Errorf("the ratings of %s did not all arrive", provider))
			}
		}
	}
}
