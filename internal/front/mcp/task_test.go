package mcp

import (
	"context"
	"fmt"
	"io"
	"strings"
	"testing"

	"github.com/go-json-experiment/json"
	sdk "github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/souk/souk/node"
	"github.com/souk/souk/node/access"
	"github.com/souk/souk/node/network/networktest"
	"github.com/souk/souk/node/task"
	"github.com/souk/souk/protocol/tool"
)

func answerOf[T any](t *testing.T, s *sdk.ClientSession, name, arguments string) (answer T) {
	t.Helper()
	result := callTool(t, s, name, arguments)
	if err := json.Unmarshal([]byte(textOf(result)), &answer); err != nil || result.IsError {
		t.Fatalf("%s gave %s", name, textOf(result))
	}
	return answer
}

func submit(t *testing.T, s *sdk.ClientSession, arguments string) (id string) {
	t.Helper()
	return answerOf[task.Task](t, s, "task_submit", arguments).ID
}

func refused(t *testing.T, s *sdk.ClientSession, name, arguments, why string) {
	t.Helper()
	if result := callTool(t, s, name, arguments); !result.IsError || !strings.Contains(show(result), why) {
		t.Errorf("%s %s gave %s, and not %q", name, arguments, show(result), why)
	}
}

type outputPage struct {
	State  string `json:"state"`
	Text   string `json:"text"`
	Base64 []byte `json:"base64"`
	Next   int    `json:"next"`
	End    bool   `json:"end"`
}

func TestATaskIsCollectedAsACall(t *testing.T) {
	w := newWorld(t)
	w.share(mirror("plain", ""), fixed("picture", "image/png", "\x89PNG"))
	s := w.connect(way{olderRevision, true}, nil)
	id := submit(t, s, `{"tool":"plain","arguments":{"n":1},"data":"hi"}`)
	w.restart()
	result := callTool(t, s, "task_wait", `{"task":"`+id+`","wait_seconds":30}`)
	contains(t, textOf(result), `{"n":1}|hi`)
	contains(t, textOf(callTool(t, s, "rate_call", `{"receipt":"last","score":5}`)), result.Meta[metaReceipt].(string))

	second := submit(t, s, `{"tool":"picture"}`)
	contains(t, show(callTool(t, s, "task_wait", `{"task":"`+second+`","wait_seconds":30}`)), `"type":"image"`)
	if page := answerOf[outputPage](t, s, "task_read", `{"task":"`+second+`"}`); string(page.Base64) != "\x89PNG" || !page.End {
		t.Errorf("the page is %+v", page)
	}
	type listing struct {
		Tasks []task.Task `json:"tasks"`
	}
	if all := answerOf[listing](t, s, "task_list", `{}`).Tasks; len(all) != 2 || all[0].ID != second || all[0].Agent != "helper" {
		t.Errorf("the tasks are %+v", all)
	}
	if rest := answerOf[listing](t, s, "task_list", `{"skip":1}`).Tasks; len(rest) != 1 || rest[0].ID != id {
		t.Errorf("the older tasks are %+v", rest)
	}
	answerOf[task.Task](t, s, "task_forget", `{"task":"`+second+`"}`)
	refused(t, s, "task_wait", `{"task":"`+second+`"}`, "not-found")
}

func TestOutputIsReadInPagesWhileItGrows(t *testing.T) {
	w := newWorld(t)
	more, rest := make(chan struct{}), strings.Repeat("温度", 200_000) // no page ends between two characters
	w.share(tool.Tool{Name: "long", Handler: tool.HandlerFunc(func(ctx context.Context, out tool.Writer, _ *tool.Request) error {
		io.WriteString(out, "start")
		select {
		case <-more:
		case <-ctx.Done():
		}
		_, err := io.WriteString(out, rest)
		return err
	})})
	s := w.connect(way{modernRevision, false}, nil)
	book := submit(t, s, `{"tool":"long"}`)
	read := func(from, wait int) outputPage {
		return answerOf[outputPage](t, s, "task_read", fmt.Sprintf(`{"task":"`+book+`","from":%d,"wait_seconds":%d}`, from, wait))
	}
	page := read(0, 30)
	if idle := read(page.Next, 0); page.Text != "start" || page.End || idle.Text != "" || idle.Next != page.Next || idle.End {
		t.Fatalf("the first pages are %+v and %+v", page, idle)
	}
	close(more)
	contains(t, textOf(callTool(t, s, "task_wait", `{"task":"`+book+`","wait_seconds":30}`)), `"state":"done"`, "task_read")
	var got strings.Builder
	for pages := 0; !page.End && pages < 100; pages++ {
		if page = read(page.Next, 0); len(page.Text) > 64<<10 {
			t.Fatalf("a page has %d bytes", len(page.Text))
		}
		got.WriteString(page.Text)
	}
	if got.String() != rest || page.State != "done" {
		t.Errorf("%d bytes of %d came, and it is %s", got.Len(), len(rest), page.State)
	}
	refused(t, s, "task_read", `{"task":"`+book+`","from":5,"restarts":1}`, "started over")
	refused(t, s, "task_read", `{"task":"`+book+`","from":9000000}`, "the output has")
	refused(t, s, "task_read", `{"task":"`+book+`","from":-1}`, "negative")
}

func TestAWaitEndsAndItsTaskGoesOn(t *testing.T) {
	w := newWorld(t)
	events, progress := make(chan string, 2), make(chan string, 10)
	w.share(stalling(events))
	s := w.connect(way{olderRevision, false}, &sdk.ClientOptions{ProgressNotificationHandler: func(_ context.Context, r *sdk.ProgressNotificationClientRequest) {
		progress <- r.Params.Message
	}})
	slow := submit(t, s, `{"tool":"stall"}`)
	<-events
	networktest.Eventually(t, "the progress is known", func() bool {
		return strings.Contains(textOf(callTool(t, s, "task_wait", `{"task":"`+slow+`"}`)), `"message":"half"`)
	})
	wait := &sdk.CallToolParams{Name: "task_wait", Arguments: rawJSON(`{"task":"` + slow + `","wait_seconds":1}`), Meta: sdk.Meta{"progressToken": "p"}}
	contains(t, textOf(must(s.CallTool(t.Context(), wait))), `"state":"running"`, "has not ended")
	contains(t, <-progress, "half")
	refused(t, s, "task_wait", `{"task":"`+slow+`","wait_seconds":51}`, "from 0 to 50")
	if len(events) > 0 {
		t.Fatal("the end of the wait cancelled the task")
	}
	answerOf[task.Task](t, s, "task_cancel", `{"task":"`+slow+`"}`)
	contains(t, <-events, "cancelled")
	refused(t, s, "task_wait", `{"task":"`+slow+`","wait_seconds":30}`, "problem:cancelled")
}

func TestAnAgentHasOnlyItsOwnTasksAndGrants(t *testing.T) {
	w := newWorld(t)
	w.share(mirror("plain", ""), mirror("secret", ""))
	w.addAgent("helper", &access.Grants{Tools: []string{"plain"}})
	w.addAgent("other", nil)
	theirs := must(must(w.consumer.Agent("other")).Submit(t.Context(), task.Request{Request: node.Request{Tool: "secret"}}))
	operators := must(w.consumer.Submit(t.Context(), task.Request{Request: node.Request{Tool: "secret"}}))
	s := w.connect(way{modernRevision, false}, nil)
	for _, name := range []string{"task_wait", "task_read", "task_cancel", "task_forget"} {
		for _, id := range []string{theirs.ID, operators.ID} {
			refused(t, s, name, `{"task":"`+id+`"}`, "not-found")
		}
	}
	refused(t, s, "task_submit", `{"tool":"secret"}`, "forbidden")
	refused(t, s, "task_submit", `{"tool":"plain","timeout_seconds":-1}`, "timeout_seconds")
	contains(t, textOf(callTool(t, s, "task_list", `{}`)), `"tasks":[]`)
}
