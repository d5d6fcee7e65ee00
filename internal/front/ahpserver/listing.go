package ahpserver

import (
	"strings"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/souk/souk/discovery"
	"github.com/souk/souk/protocol"
	"github.com/souk/souk/protocol/ahp"
)

// maxFound is how many tools a search returns.
const maxFound = 50

// manifest is AHP 4.1, with the node's binding and revocations (5.3).
func (v *visit) manifest() (any, error) {
	binding, err := v.Node.Network().Binding()
	if err != nil {
		return nil, err
	}
	revocations, err := v.Node.Network().OwnRevocations()
	m := object{
		"ahp": "1", "principal": v.Node.Key(), "keys": binding, "revocations": revocations,
		"openapi": openAPIPath, "tools": toolsPath, "search": searchPath,
		"auth":  object{"token": authPath, "challenge": authPath},
		"rails": v.rails(), "quote": ahp.QuotePath, "balance": ahp.BalancePath, "unit": unit, "ratings": ratingsPath, "reputation": feedPath,
	}
	if v.Name != "" {
		m["name"] = v.Name
	}
	if g := v.Node.Gateway(); g != nil {
		m["gateway"] = v.gatewayMember(g.Terms())
	}
	return m, err
}

type object = map[string]any

// A listed is a tool as /tools and /@search show it (AHP 4.3).
type listed struct {
	Path string `json:"path"`
	price
	Free         string           `json:"free_quota,omitempty"`
	Name         string           `json:"name"`
	About        string           `json:"description,omitempty"`
	Type         string           `json:"type,omitempty"`
	Model        string           `json:"model,omitempty"`
	Safe         bool             `json:"safe"`
	InputSchema  jsontext.Value   `json:"input_schema,omitzero"`
	OutputSchema jsontext.Value   `json:"output_schema,omitzero"`
	Reliability  *ahp.Reliability `json:"reliability,omitzero"`
}

func list(tools []ahp.Capability) (all []listed) {
	for _, c := range tools {
		all = append(all, listed{
			Path: ahp.ToolPath(c.Name), price: priceOf(c), Name: c.Name, About: plain(c.About), Type: c.Type, Model: c.Model,
			Safe: c.Safe, InputSchema: c.InputSchema, OutputSchema: c.OutputSchema, Reliability: c.Reliability,
		})
		if c.Free.Calls > 0 {
			all[len(all)-1].Free = c.Free.String()
		}
	}
	return all
}

// plain leaves a description its lines, and nothing that could steer a terminal.
func plain(text string) string {
	return strings.Map(func(r rune) rune {
		if r != '\n' && r != '\t' && protocol.IsControl(r) {
			return -1
		}
		return r
	}, text)
}

func (v *visit) tools() (any, error) { return list(v.Node.Shelf().Callable(v.caller)), nil }

func (v *visit) search() (any, error) {
	query := v.r.URL.Query()
	if !query.Has("q") {
		return nil, protocol.InvalidParams.Errorf("the search has no q").WithHint("try %s?q=WORDS", searchPath)
	}
	found := discovery.FindAmong(v.Node.Shelf().Callable(v.caller), strings.ToValidUTF8(query.Get("q"), ""))
	return list(found[:min(len(found), maxFound)]), nil
}
