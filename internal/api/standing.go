package api

import (
	"cmp"
	"context"
	"fmt"
	"math"
	"strconv"
	"strings"

	"github.com/souk/souk/internal/config"
	"github.com/souk/souk/protocol"
	"github.com/souk/souk/reputation"
)

// A StandingRequest asks where a key stands.
type StandingRequest struct {
	KeyRequest
	Policy string `json:"policy,omitempty"` // the node's own, if empty
}

// A StandingOf is where a key stands with this node, and why.
type StandingOf struct {
	Who
	Policy string `json:"policy"`
	reputation.Standing

	// The same in words, for the command line and the page.
	Scale      string         `json:"scale"`
	Parts      []StandingPart `json:"parts"` // the node's own experience first; their weights add up to the standing
	NotCounted []string       `json:"not_counted"`
}

// A StandingPart is one line of an explanation: who said what, and why that counts.
type StandingPart struct {
	Weight float64  `json:"weight"`
	Rater  Who      `json:"rater,omitzero"` // unless it is this node
	Said   string   `json:"said"`
	Tags   []string `json:"tags,omitempty"` // the rater's own words
	Why    string   `json:"why,omitempty"`
}

// Standing explains a key's standing.
var Standing = keyOp("standing", func(_ context.Context, s *Session, key protocol.Key, r StandingRequest) (*StandingOf, error) {
	c, _ := s.Daemon.Config()
	name := cmp.Or(strings.ToLower(r.Policy), c.WithDefaults().Policy)
	policy, err := c.PolicyNamed(name)
	if err != nil {
		return nil, err
	}
	standing := &StandingOf{Who: s.who(key), Policy: name, Standing: s.Node.Reputation().StandingBy(policy, key)}
	standing.explain()
	return standing, nil
})

// maxRaters is how many other raters are put into words.
const maxRaters = 10

// policyWords is what each policy's scale is, and why ratings count for nothing under it.
var policyWords = map[string]struct{ scale, voiceless, unfit string }{
	config.Voice: {
		"from -1 to 1", "by keys that have no voice with you",
		"outdone by the same rater's newer ones, dated in the future, or settled by a gateway that you do not know",
	},
	config.AHP: {
		"from 0 to 1", fmt.Sprintf("by keys that have settled nothing in %d days, or are blocked or barred", reputation.Window),
		"with no money behind them, discounted to nothing, or dated in the future",
	},
}

func (s *StandingOf) explain() {
	words := policyWords[s.Policy]
	if s.Scale = words.scale; s.Voiceless > 0 {
		s.NotCounted = append(s.NotCounted, Plural(s.Voiceless, "rating")+" "+words.voiceless)
	}
	if unfit := s.Uncounted - s.Voiceless; unfit > 0 {
		s.NotCounted = append(s.NotCounted, Plural(unfit, "rating")+" "+words.unfit)
	}

	s.Parts = []StandingPart{{Said: s.ownCalls()}}
	var rest struct {
		weight          float64
		raters, ratings int
	}
	base := s.Standing.Standing
	for _, r := range s.Because {
		switch base -= r.Weight; {
		case r.Own && r.Count == 0:
			s.Parts[0].Weight = r.Weight
		case r.Own:
			s.Parts[0] = StandingPart{Weight: r.Weight, Said: "you " + said(r), Tags: r.Tags, Why: s.ownCalls()}
		case len(s.Parts) <= maxRaters:
			s.Parts = append(s.Parts, StandingPart{r.Weight, Who{r.Rater, r.Name}, said(r), r.Tags, s.whyHeeded(r)})
		default:
			rest.weight, rest.raters, rest.ratings = rest.weight+r.Weight, rest.raters+1, rest.ratings+r.Count
		}
	}
	if rest.raters > 0 {
		more := Plural(rest.raters, "more rater") + ", with " + Plural(rest.ratings, "rating")
		s.Parts = append(s.Parts, StandingPart{Weight: rest.weight, Said: more, Why: "`souk standing KEY --json` lists them"})
	}
	if s.Policy == config.AHP && base > 1e-9 { // less is rounding
		s.Parts = append(s.Parts, StandingPart{Weight: base, Said: "to begin with", Why: "the scale starts at the worst provider"})
	}
}

func (s *StandingOf) ownCalls() string {
	total := int(s.Calls.OK + s.Calls.Failed)
	if total == 0 {
		return "you have not called it"
	}
	words := "you made " + Plural(total, "call")
	if s.Calls.Failed > 0 {
		words += fmt.Sprintf(", of which %d failed", s.Calls.Failed)
	}
	if s.Policy == config.AHP {
		words += " (calls alone do not count)"
	}
	return words
}

func said(r reputation.Reason) string {
	switch {
	case r.Count == 1 && r.Complaint:
		return "complained of it"
	case r.Count == 1:
		return fmt.Sprintf("rated it %d/5", r.Score)
	case r.Complaint:
		return fmt.Sprintf("rated it %d times, last with a complaint", r.Count)
	}
	return fmt.Sprintf("rated it %d times, last %d/5", r.Count, r.Score)
}

func (s *StandingOf) whyHeeded(r reputation.Reason) string {
	if s.Policy == config.AHP { // where a rater's voice is ln(1 + sat)
		settled := strconv.FormatFloat(math.Round(1000*math.Expm1(r.Voice))/1000, 'f', -1, 64)
		return fmt.Sprintf("it has settled %s sat in %d days", settled, reputation.Window)
	}
	var chain []string
	for _, via := range r.Via {
		chain = append(chain, Who{via.Key, via.Name}.Called())
	}
	chain = append(chain, Who{r.Rater, r.Name}.Called())
	const vouches = ", who vouches for "
	switch {
	case !r.Member:
		return "you trust " + strings.Join(chain, vouches)
	case len(chain) == 1:
		return "a member"
	}
	return fmt.Sprintf("the member %s vouches for %s", chain[0], strings.Join(chain[1:], vouches))
}

// Plural counts things in words, such as "2 ratings".
func Plural(n int, noun string) string {
	if n == 1 {
		return "1 " + noun
	}
	return fmt.Sprintf("%d %ss", n, noun)
}
