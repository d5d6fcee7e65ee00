package openai

import (
	"bufio"
	"fmt"
	"io"
	"net/http"
	"strings"
	"testing"

	"github.com/souk/souk/node/network/networktest"
	"github.com/souk/souk/node/pay"
	"github.com/souk/souk/protocol"
	"github.com/souk/souk/protocol/tool"
)

// allow gives the node and its agent a budget, in sat.
func (w *world) allow(total protocol.Amount) {
	bot, err := w.consumer.Agents().Named("bot")
	w.must(err)
	for _, scope := range []pay.Scope{pay.Node, pay.OfAgent(bot.Name, bot.ID())} {
		w.must(w.consumer.Wallet().SetBudget(scope, pay.Limits{Total: new(total * protocol.Sat)}))
	}
}

func TestPaidModel(t *testing.T) {
	w := newWorld(t)
	w.pricing = tool.Pricing{Price: protocol.Sat, Per: "tokens", Ceiling: 1000 * protocol.Sat}
	asked := make(chan string, 3)
	w.shareMock(func(rw http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		if asked <- string(body); !strings.Contains(string(body), `"stream":true`) {
			io.WriteString(rw, `{"choices":[],"usage":{"prompt_tokens":4,"completion_tokens":6}}`)
			return
		}
		for _, delta := range []string{`"role":"assistant","content":""`, `"content":"a"`, `"content":"b"`, `"content":"last"`} {
			fmt.Fprintf(rw, "data: {\"choices\":[{\"delta\":{%s}}]}\n\n", delta)
		}
		rw.(http.Flusher).Flush()
		<-r.Context().Done()
	})
	refused := func(more, why string) {
		t.Helper()
		resp, text := w.do("POST", "/chat/completions", chat("tiny", more))
		if resp.StatusCode != 429 || resp.Header.Get("X-Should-Retry") != "false" || strings.Count(text, `"insufficient_quota"`) != 2 || !strings.Contains(text, why) {
			t.Errorf("%s gave %d %v %s", more, resp.StatusCode, resp.Header, text)
		}
	}
	served := func(more, sent string) {
		t.Helper()
		if resp, text := w.do("POST", "/chat/completions", chat("tiny", more)); resp.StatusCode != 200 {
			t.Fatalf("%s gave %d %s", more, resp.StatusCode, text)
		}
		if got := <-asked; !strings.Contains(got, sent) {
			t.Errorf("%s reached the server as %s", more, got)
		}
	}

	// Only a request that bounds its answer fits this budget.
	w.allow(500)
	refused(`,"max_tokens":10`, "")
	w.must(w.provider.Wallet().SetCredit(pay.OneKey(w.consumer.Key()), 5000*protocol.Sat))
	refused("", "souk budget")
	refused("", "max_tokens")
	refused(`,"max_tokens":100,"n":4`, "souk budget")
	served(`,"max_completion_tokens":10,"n":3`, `"max_tokens":10,"n":3`)
	w.allow(5000)
	served(`,"n":4`, `"max_tokens":250,"n":4`)

	resp := w.open("POST", "/chat/completions", chat("tiny", `,"stream":true`))
	for lines := bufio.NewScanner(resp.Body); lines.Scan() && !strings.Contains(lines.Text(), "last"); {
	}
	resp.Body.Close()
	var spent pay.Use
	networktest.Eventually(t, "the cost is known", func() bool {
		budget, err := w.consumer.Wallet().Budget(pay.Node)
		spent = budget.Charged
		return err == nil && spent.Pending == 0
	})
	if spent.Total != (10+10+3)*protocol.Sat {
		t.Errorf("two answers of 10 tokens, and one left after 3, cost %v", spent.Total)
	}
}
