package main

import (
	"errors"
	"fmt"
	"path/filepath"
	"strings"
	"time"

	"github.com/go-json-experiment/json"

	"github.com/souk/souk/node"
	"github.com/souk/souk/node/negotiate"
	"github.com/souk/souk/protocol"
	"github.com/souk/souk/protocol/anp"
)

const logLength = 1000

var benchMandate = anp.Mandate{
	Party: "Bench", Agent: anp.Agent{Name: "Bench agent", DeclaredAI: true},
	MayDiscuss: []string{"price"}, OfferAuthority: anp.BindWithHumanApproval,
}

// negotiateSuite times appends between two nodes, and the verifying of a log.
func negotiateSuite(l *lab) []row { return append(appendRows(l), verifyRows(l)...) }

// appendRows times the eleven appends around the 10th of one session and around the
// 1,000th of another, by turns. Each is on both nodes' disks when it returns.
func appendRows(l *lab) []row {
	mandate, err := json.Marshal(benchMandate)
	l.check(err)
	open := func(name, peer string) *node.Node {
		n, err := openNode(l.ctx, setup{Dir: filepath.Join(l.dir, name), Peer: peer})
		l.check(err)
		l.cleanUps = append(l.cleanUps, func() { n.Close() })
		l.check(n.Negotiations().SetMandate("", mandate))
		return n
	}
	host := open("host", "")
	opener := open("opener", strings.Join(host.Addrs(), " ")).Negotiations().As(nil)

	say := func(id string, seq int) (millis float64) {
		start := time.Now()
		outcome, err := opener.Say(l.ctx, id, "", fmt.Sprintf("Could you do better on item %04d?", seq))
		if l.check(err); outcome.Fate != negotiate.Appended || int(outcome.Seq) != seq {
			l.check(fmt.Errorf("event %d was %s as %d", seq, outcome.Fate, outcome.Seq))
		}
		return time.Since(start).Seconds() * 1000
	}
	const around = 5
	grow := func(near int) (id string) {
		session, err := opener.Open(l.ctx, negotiate.Opening{With: host.Key()})
		l.check(err)
		for seq := 3; seq < near-around; seq++ {
			say(session.ID, seq)
		}
		return session.ID
	}
	var early, late []float64
	for range rounds {
		long, short := grow(logLength), grow(10)
		for i := -around; i <= around; i++ {
			early, late = append(early, say(short, 10+i)), append(late, say(long, logLength+i))
		}
	}
	return []row{report("the 1,000th append, to the 10th", "ms", median(late), median(early)).atMost(1.5)}
}

// verifyRows holds all the checks of a log against its signatures alone, on one core.
func verifyRows(l *lab) []row {
	log := benchLog(l)
	raw, err := json.Marshal(log)
	l.check(err)
	keys, err := log.Start()
	l.check(err)
	var messages, signatures [][]byte
	for _, e := range log.Events {
		signature, err := protocol.Base64.DecodeString(e.Signature)
		l.check(err)
		messages, signatures = append(messages, anp.Authorship(e.Kind, e.PayloadHash)), append(signatures, signature)
	}
	verify := func(log *anp.Log, err error) {
		l.check(err)
		_, err = log.Verify()
		l.check(err)
	}
	contenders := []func(){
		func() {
			for i, e := range log.Events {
				if !keys.Key(e.Actor).Verify(messages[i], signatures[i]) {
					l.check(errors.New("a signature is bad"))
				}
			}
		},
		func() { verify(log, nil) },
		func() { verify(anp.ParseLog(raw)) },
	}
	// A pass is short, so there are more of them than inTurn makes.
	rates := make([][]float64, len(contenders))
	for range 10 * rounds {
		for i, pass := range contenders {
			start := time.Now()
			pass()
			rates[i] = append(rates[i], logLength/time.Since(start).Seconds())
		}
	}
	alone := median(rates[0])
	return []row{
		report("verifying a log, to its signatures alone", "events/s", median(rates[1]), alone).atLeast(0.7),
		report("the same, reading its JSON too", "events/s", median(rates[2]), alone).atLeast(0.7),
	}
}

// benchLog returns a log in which the sides take turns, and half the events are offers.
func benchLog(l *lab) *anp.Log {
	signers := map[anp.Actor]*protocol.Signer{anp.Vendor: protocol.GenerateSigner(), anp.Buyer: protocol.GenerateSigner()}
	chain := anp.Chain{Session: "5b0c1d52-7c3e-4f0a-9d41-6e2f8a1b3c70", Vendor: signers[anp.Vendor].Key(), Buyer: signers[anp.Buyer].Key()}
	var events []anp.Event
	side := anp.Vendor
	add := func(kind anp.Kind, payload any) {
		draft, err := anp.NewDraft(signers[side], kind, payload)
		l.check(err)
		event, err := chain.Append(side, draft, time.Now())
		l.check(err)
		events, side = append(events, event), side.Other()
	}
	identity := anp.Identity{ID: "bench", Name: "Bench agent", Fingerprint: anp.Fingerprint(chain.Vendor)}
	add(anp.KindOpen, anp.Opening{Protocol: anp.Protocol, Agent: identity, Mandate: benchMandate})
	add(anp.KindEnvelope, benchMandate)
	for i := int64(0); len(events) < logLength; i++ {
		if i%4 >= 2 {
			add(anp.KindMessage, anp.Message{Body: fmt.Sprintf("Could you do better than %d, if we agree to a longer term?", i)})
			continue
		}
		add(anp.KindCounter, anp.Offer{
			Currency: anp.Sat, TermMonths: 12, ExpiresAt: "2040-01-01T00:00:00Z", Conditions: []string{"The price holds for the term"},
			Lines: []anp.Line{{SKU: "translate", Description: "Translation", Quantity: anp.Whole(5000), Unit: "call", UnitPrice: anp.Whole(i), Currency: anp.Sat}},
		})
	}
	return chain.Log(false, events)
}
