package main

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/souk/souk/node"
	"github.com/souk/souk/node/work"
	"github.com/souk/souk/protocol"
)

// A side is a running world, with what the script has learnt of it.
type side struct {
	pageNode
	world          world
	partner, guest *daemon
	stalls         []*node.Node
	session        *mcp.ClientSession
	outsider       *protocol.Signer // a vendor over HTTP, or a device
}

func newSide(w world, model string) *side {
	s := &side{world: w}
	s.facts = w.prepare()
	start := func(name string) *daemon {
		return w.lab.startPrivate(filepath.Join(w.name, name), "--metrics", "127.0.0.1:0")
	}
	s.daemon, s.partner, s.guest, s.stalls = start("node"), start("partner"), start("guest"), w.openStalls()
	s.facts["DIR"], s.facts["MODEL"] = w.path(""), model
	for name, d := range map[string]*daemon{"SELF": s.daemon, "PARTNER": s.partner, "GUEST": s.guest} {
		s.facts[name], s.facts[name+"_ADDR"] = d.status.Key.String(), d.status.Addrs[0]
	}
	w.lab.check(os.WriteFile(w.path("passphrase"), randomText(26), 0o600))
	return s
}

// take takes a step, and returns its figure.
func (s *side) take(st step) float64 {
	if st.text == "memory" {
		return memoryOf(strconv.Itoa(s.status.PID)).Peak
	}
	began := time.Now()
	output := s.do(s.facts.fill(st.text))
	millis := time.Since(began).Seconds() * 1000
	for _, keep := range st.keeps {
		name, member, _ := strings.Cut(keep, "=")
		if member == "" {
			s.facts[name] = s.world.path(name)
			s.lab.check(os.WriteFile(s.facts[name], output, 0o600))
			continue
		}
		found := regexp.MustCompile(`"`+member+`": ?"([^"]+)"`).FindAllSubmatch(output, -1)
		if found == nil {
			s.lab.check(fmt.Errorf("there is no %q in %.500s", member, output))
		}
		s.facts[name] = string(found[len(found)-1][1])
	}
	return millis
}

// do returns what a step printed or was answered.
func (s *side) do(text string) []byte {
	verb, rest, _ := strings.Cut(text, " ")
	first, more, _ := strings.Cut(rest, " ")
	switch verb {
	case "souk":
		return s.run(strings.Fields(rest)...)
	case "partner":
		return s.partner.run(strings.Fields(rest)...)
	case "guest":
		return s.guest.run(strings.Fields(rest)...)
	case "tool":
		return s.callTool(first, more)
	case "GET", "POST":
		return s.request(verb, first, more)
	case "view":
		for _, view := range pageViews {
			if view.name == rest {
				s.operate(view.ops)
				return nil
			}
		}
	case "until":
		for deadline := time.Now().Add(time.Minute); time.Now().Before(deadline) && work.Pause(s.lab.ctx, 10*time.Millisecond); {
			if output := s.do(more); strings.Contains(string(output), first) {
				return output
			}
		}
		s.lab.check(fmt.Errorf("%q did not come", first))
	default:
		if do := specialSteps[text]; do != nil {
			return do(s)
		}
	}
	s.lab.check(fmt.Errorf("there is no step %q", text))
	return nil
}

// meet follows a start: it learns where the node is, and returns when the node knows every tool.
func (s *side) meet() []byte {
	s.lab.check(json.Unmarshal(s.run("status", "--json"), &s.status))
	s.facts["AGENT"], s.facts["HTTP"] = s.status.AgentURL, s.status.HTTPURL
	s.facts["METRICS"] = strings.TrimSuffix(s.status.MetricsURL, "/metrics")
	if hub := s.status.Hub; hub != nil {
		s.facts["HUB"] = hub.URLs[0]
	}
	s.connect(s.facts["PARTNER_ADDR"])
	for _, stall := range s.stalls {
		s.connect(strings.Join(stall.Addrs(), " "))
	}
	for strings.Count(string(s.run("find")), "\ntool") < s.world.tools {
		work.Pause(s.lab.ctx, 100*time.Millisecond) // run fails once the suite's time is up
	}
	return nil
}

func (s *side) openSession() []byte {
	session, err := connectMCP(s.lab.ctx, s.facts["AGENT"]+"/mcp", s.facts["TOKEN"])
	s.lab.check(err)
	s.session = session
	return nil
}

func (s *side) closeSession() []byte {
	s.lab.check(s.session.Close())
	return nil
}

func (s *side) listTools() []byte {
	for _, err := range s.session.Tools(s.lab.ctx, nil) {
		s.lab.check(err)
	}
	return nil
}

// bridge has `souk mcp` serve a client, as far as its first answer.
func (s *side) bridge() []byte {
	client := mcp.NewClient(&mcp.Implementation{Name: "bench", Version: "1"}, nil)
	session, err := client.Connect(s.lab.ctx, &mcp.CommandTransport{Command: s.command("mcp")}, nil)
	s.lab.check(err)
	s.lab.check(session.Close())
	return nil
}

func (s *side) callTool(name, arguments string) (text []byte) {
	result, err := s.session.CallTool(s.lab.ctx, &mcp.CallToolParams{Name: name, Arguments: jsontext.Value(arguments)})
	s.lab.check(err)
	for _, content := range result.Content {
		if part, ok := content.(*mcp.TextContent); ok {
			text = append(text, part.Text...)
		}
	}
	if result.IsError {
		s.lab.check(fmt.Errorf("%s", text))
	}
	return text
}

// specialSteps are those that a line cannot spell out.
var specialSteps = map[string]func(*side) []byte{
	"meet":                 (*side).meet,
	"open an MCP session":  (*side).openSession,
	"list the MCP tools":   (*side).listTools,
	"end the MCP session":  (*side).closeSession,
	"start souk mcp":       (*side).bridge,
	"open the page":        func(s *side) []byte { s.visit(); s.facts["PAGE"] = s.origin; return nil },
	"connect to /ws":       (*side).connectDevice,
	"sign a rating":        (*side).signRating,
	"sign a proof":         (*side).signProof,
	"sign as a new vendor": (*side).signAsVendor,
	"sign as a new device": (*side).signAsDevice,
}
