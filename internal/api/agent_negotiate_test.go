package api

import (
	"testing"

	"github.com/souk/souk/node/negotiate"
	"github.com/souk/souk/protocol/anp"
)

func TestAnAgentReadsNoHiddenTextInAnUnsentCounter(t *testing.T) {
	counter := negotiate.Draft{Kind: anp.KindCounter, Payload: []byte("{\"conditions\":[\"No\U000E0041 resale\"]}")}
	got, err := readFrom(&negotiate.Record{Log: new(anp.Log), Drafts: []negotiate.Draft{counter}}, 0)
	if err != nil || string(got.Unsent[0].Payload) != `{"conditions":["No resale"]}` {
		t.Fatalf("got %+v, %v", got, err)
	}
}
