package openai

import (
	"cmp"
	"errors"
	"net/http"
	"strings"

	"github.com/souk/souk/discovery"
	"github.com/souk/souk/internal/front/serve"
	"github.com/souk/souk/node"
	"github.com/souk/souk/protocol"
	"github.com/souk/souk/protocol/ahp"
	"github.com/souk/souk/protocol/tool"
)

const listHint = "/v1/models lists them, and leaves out a model while its server is down"

type model struct {
	ID      string       `json:"id"`
	Object  string       `json:"object"`
	Created int64        `json:"created"` // which no manifest says, but clients require
	OwnedBy protocol.Key `json:"owned_by"`
}

func modelOf(id string, l discovery.Listing) model {
	return model{ID: id, Object: "model", OwnedBy: l.Provider}
}

// describe answers with one model, or for the id "" with all that a bare name reaches.
func describe(w http.ResponseWriter, r *http.Request, agent *node.Agent, id string) error {
	if id != "" {
		if err := checkID(id); err != nil {
			return err
		}
		l, err := agent.Describe(r.Context(), id)
		if err = cmp.Or(err, checkModel(l.Capability)); errors.Is(err, protocol.NotFound) {
			return errNoModel(err)
		} else if err != nil {
			return err
		}
		name, _, _ := strings.Cut(id, "@")
		serve.JSON(w, http.StatusOK, "application/json", modelOf(l.Name+id[len(name):], l))
		return nil
	}
	listings, err := agent.Tools()
	if err != nil {
		return err
	}
	all := []model{}
	for _, l := range listings {
		if l.Model != "" {
			all = append(all, modelOf(l.Name, l))
		}
	}
	serve.JSON(w, http.StatusOK, "application/json", map[string]any{"object": "list", "data": all})
	return nil
}

// checkID refuses an id that cannot be a model's.
func checkID(id string) error {
	if name, _, _ := strings.Cut(id, "@"); tool.CheckName(name) != nil || ahp.IsAddress(id) {
		return errNoModel(protocol.NotFound.Errorf("%.200q is not the name of a model", id))
	}
	return nil
}

func checkModel(c ahp.Capability) error {
	if c.Model == "" {
		return protocol.NotFound.Errorf("%q is a tool, and not a model", c.Name)
	}
	return nil
}
