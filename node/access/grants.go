package access

import (
	"path"
	"slices"
	"strings"

	"github.com/souk/souk/protocol"
	"github.com/souk/souk/protocol/ahp"
	"github.com/souk/souk/protocol/tool"
)

// MaxPatterns is how many patterns, and how many URLs, one agent's grants can list.
const MaxPatterns = 256

// Grants say what an agent may do. With the zero value it may call the tools of the
// node, its members and its trusted keys, and rate those calls for the node alone.
type Grants struct {
	// Tools narrows it to the names that match one of these, where * stands for any text.
	Tools []string `json:"tools"`
	// Strangers lets it call anybody on the network.
	Strangers bool `json:"strangers"`
	// PublishRatings lets its ratings go to the network, as the node's own.
	PublishRatings bool `json:"publish_ratings"`
	// URLs is the only addresses that it may have the node call: each is a tool of an AHP
	// server, or a whole server.
	URLs []string `json:"urls"`
	// Negotiations lets it read and answer the negotiations that others opened with the node.
	Negotiations bool `json:"negotiations"`
	// Messages lets it send messages as the node, and read the node's inbox.
	Messages bool `json:"messages"`
}

// Check reports the first grant that cannot be right.
func (g *Grants) Check() error {
	if len(g.Tools) > MaxPatterns || len(g.URLs) > MaxPatterns {
		return protocol.TooLarge.Errorf("an agent can have up to %d patterns of tools, and as many URLs", MaxPatterns)
	}
	for _, pattern := range g.Tools {
		if tool.CheckName(strings.ReplaceAll(pattern, "*", "x")) != nil {
			return protocol.Malformed.Errorf("%.60q is not a pattern of tools", pattern).
				WithHint("give a tool's name, with * for any text, such as 'files.*'")
		}
	}
	for _, text := range g.URLs {
		if a, err := ahp.ParseAddress(text); err != nil {
			return err
		} else if a.Query != "" {
			return protocol.Malformed.Errorf("%.80q has a query, and a grant cannot fix a tool's parameters", text)
		}
	}
	return nil
}

// AllowsAddress reports whether the agent may call a tool by this URL. Of a whole server,
// that is those under /tool/ whose names it may call.
func (g *Grants) AllowsAddress(a ahp.Address) bool {
	return slices.ContainsFunc(g.URLs, func(text string) bool {
		granted, err := ahp.ParseAddress(text)
		name := ahp.ToolName(a.Path)
		return err == nil && granted.Origin == a.Origin &&
			(granted.Path == a.Path || granted.Path == "" && tool.CheckName(name) == nil && g.AllowsTool(name))
	})
}

// AllowsServer reports whether the agent is granted the whole server at an origin.
func (g *Grants) AllowsServer(origin string) bool {
	return slices.ContainsFunc(g.URLs, func(text string) bool {
		granted, err := ahp.ParseAddress(text)
		return err == nil && granted.Origin == origin && granted.Path == ""
	})
}

// AllowsTool reports whether the agent may call tools of this name.
func (g *Grants) AllowsTool(name string) bool {
	// Package path would stop a * at a slash.
	plain := func(text string) string { return strings.ReplaceAll(tool.Fold(text), "/", "\x00") }
	return len(g.Tools) == 0 || slices.ContainsFunc(g.Tools, func(pattern string) bool {
		matches, _ := path.Match(plain(pattern), plain(name)) // a malformed pattern matches nothing
		return matches
	})
}
