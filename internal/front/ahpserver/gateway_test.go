package ahpserver

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/souk/souk/node"
	"github.com/souk/souk/node/gateway"
	"github.com/souk/souk/node/network/networktest"
	"github.com/souk/souk/protocol"
	"github.com/souk/souk/protocol/ahp"
	"github.com/souk/souk/protocol/tool"
)

func startGateway(t *testing.T) *site {
	return siteOf(t, openNode(t, node.Config{Network: "open", Gateway: &gateway.Settings{}}))
}

// register starts a provider of echoes that reaches the gateway only by its URL.
func (s *site) register(tools ...tool.Tool) *node.Node {
	n := openNode(s.t, node.Config{RegisterWith: []string{s.url}, Prepare: func(n *node.Node) error {
		for _, t := range tools {
			t.Handler = tool.Func(func(_ context.Context, text []byte) ([]byte, error) { return text, nil })
			check(s.t, n.Share(t))
		}
		return nil
	}})
	networktest.Eventually(s.t, "the tools are registered", func() bool { return len(n.Stalls()[0].Tools) == len(tools) })
	return n
}

// directory reads every page, and verifies each registration.
func (s *site) directory(headers ...string) (tools []string, pages int) {
	for path := ahp.DirectoryPath; path != ""; pages++ {
		page := decode[struct {
			Registrations []jsontext.Value `json:"registrations"`
			Next          string           `json:"next"`
		}](s.want(200, `"registrations":[`, "GET "+path, "", headers...))
		for _, raw := range page.Registrations {
			for _, t := range must(ahp.OpenRegistration(raw)).Tools {
				tools = append(tools, t.Name)
			}
		}
		path = page.Next
	}
	slices.Sort(tools)
	return tools, pages
}

func TestOnlyAGatewayHasItsPaths(t *testing.T) {
	s := startSite(t, "open")
	for _, path := range []string{ahp.RegisterPath, ahp.SessionPath, ahp.DirectoryPath, ahp.SettlementsPath + "/stl_1"} {
		s.want(404, "not a gateway", "GET "+path, "")
	}
	if manifest := s.send("GET "+ahp.ManifestPath, "").body; strings.Contains(manifest, "gateway") {
		t.Errorf("the manifest is %s", manifest)
	}

	s = startGateway(t)
	for _, member := range []string{
		`"register":"ws` + s.url[4:] + `/gateway/register"`, `"session":"ws` + s.url[4:] + `/gateway/session"`,
		`"settlements":"/gateway/settlements"`, `"fee":"2%"`, `"keeps":2592000`,
	} {
		s.want(200, member, "GET "+ahp.ManifestPath, "")
	}
	s.want(400, "only a WebSocket", "GET "+ahp.SessionPath, "")
	s.want(405, "", "POST "+ahp.RegisterPath, "")
	s.want(403, "pages of", "GET "+ahp.SessionPath, "", "Upgrade: websocket", "Origin: https://example.org")
	s.want(400, "after", "GET "+ahp.DirectoryPath+"?after=x", "")
}

func TestTheDirectoryShowsEachItsOwn(t *testing.T) {
	s, friend := startGateway(t), startNode(t, "")
	s.register(tool.Tool{Name: "open", Public: true}, tool.Tool{Name: "private", To: []protocol.Key{s.Key(), friend.Key()}})
	for token, want := range map[string][]string{"Accept: */*": {"open"}, s.bearer(startNode(t, "")): {"open"}, s.bearer(friend): {"open", "private"}} {
		if got, _ := s.directory(token); !slices.Equal(got, want) {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}

func TestALargeDirectoryComesInPages(t *testing.T) {
	s := startGateway(t)
	schema := fmt.Sprintf(`{"type":"object","description":%q}`, strings.Repeat("x", 8<<10))
	var want []string
	for provider := range 3 {
		var tools []tool.Tool
		for i := range 20 {
			want = append(want, fmt.Sprintf("t%d-%02d", provider, i))
			tools = append(tools, tool.Tool{Name: want[len(want)-1], Public: true, Params: schema})
		}
		s.register(tools...)
	}
	if got, pages := s.directory(); !slices.Equal(got, want) || pages != 2 {
		t.Errorf("%d pages hold %q", pages, got)
	}
}

func TestAGatewayGivesASettlementAndTakesItsRatingAlone(t *testing.T) {
	s, rater := startGateway(t), startNode(t, "")
	provider := s.register(tool.Tool{Name: "echo", Public: true})
	result := must(rater.Call(t.Context(), node.Request{Tool: "echo", Provider: provider.Key(), Via: s.url, Data: []byte("hello")}))
	id := result.Settlement.ID
	fetched := s.want(200, "", "GET "+ahp.SettlementsPath+"/"+string(id), "")
	if got := must(ahp.OpenSettlement([]byte(fetched.body))); got.ID != id || got.Gateway != s.Key() {
		t.Errorf("the settlement is %s", fetched.body)
	}
	s.want(404, "", "GET "+ahp.SettlementsPath+"/stl_unknown", "")

	alone := func(by *protocol.Signer, id ahp.SettlementID) string {
		return string(must(ahp.SignRating(by, ahp.RatingBody{Settlement: id, Subject: provider.Key(), Rater: by.Key(), Score: 4, Time: time.Now().Unix()})).Bytes())
	}
	for _, refused := range []string{alone(protocol.GenerateSigner(), id), alone(protocol.GenerateSigner(), "stl_unknown")} {
		if a := s.send("POST /ratings", refused); a.StatusCode/100 != 4 {
			t.Errorf("got %d %s", a.StatusCode, a.body)
		}
	}
	s.want(200, `"published":true`, "POST /ratings", string(must(rater.Rate(t.Context(), result.Receipt.ID, 4)).Rating.Bytes()))
	s.awaitFeed(1)
}
