package models

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/souk/souk/internal/backend/backendtest"
	"github.com/souk/souk/protocol/ahp"
	"github.com/souk/souk/protocol/tool"
)

func serve(t *testing.T, path string, handler http.HandlerFunc) (*Server, *httptest.Server) {
	service := httptest.NewServer(handler)
	t.Cleanup(service.Close)
	s, err := New(Config{URL: service.URL + path, Headers: []string{"Authorization: Bearer hush-hush"}})
	if err != nil {
		t.Fatal(err)
	}
	return s, service
}

// call calls the model "tiny" of a server with a JSON body.
func call(t *testing.T, s *Server, body string) (string, ahp.Usage, error) {
	var result bytes.Buffer
	w, r := &backendtest.Writer{Writer: &result}, backendtest.Request("{}", strings.NewReader(body))
	r.ContentType = "application/json"
	err := backendtest.Serve(t, s.adopt(map[string]string{"tiny": "/home/private/tiny"})[0].Handler, w, r)
	return result.String(), w.Usage, err
}

func TestURLs(t *testing.T) {
	for path, want := range map[string]string{
		"": "/v1/models", "/": "/v1/models", "/v1": "/v1/models", "/v1/": "/v1/models", "/llm?key=k": "/llm/v1/models?key=k",
	} {
		s, _ := serve(t, path, func(w http.ResponseWriter, r *http.Request) {
			if r.RequestURI == want && r.Header.Get("Authorization") == "Bearer hush-hush" {
				io.WriteString(w, `{"object":"list","data":null}`)
			}
		})
		if ids, err := s.list(t.Context()); len(ids) > 0 || err != nil {
			t.Errorf("%q: %v, %v", path, ids, err)
		}
	}
	for _, url := range []string{"", "localhost:11434", "ftp://user:hush@host", "http://user:hush@"} {
		if _, err := New(Config{URL: url}); err == nil || strings.Contains(err.Error(), "hush") {
			t.Errorf("%q: %v", url, err)
		}
	}
}

func TestRunFollowsTheServer(t *testing.T) {
	steps := []struct{ answer, want string }{
		{"", "401 Unauthorized"},
		{`{"data":[{"id":"b"},{"id":"a"}]}`, "[a b] <nil>"},
		{`{"data":[{"id":"/x/c.gguf"}]}`, "[c.gguf] <nil>"},
		{`{"status":"ok"}`, "not a list"},
	}
	var step atomic.Int32
	s, _ := serve(t, "", func(w http.ResponseWriter, r *http.Request) {
		if answer := steps[step.Load()].answer; answer != "" {
			io.WriteString(w, answer)
		} else {
			http.Error(w, "bad key "+r.Header.Get("Authorization"), http.StatusUnauthorized)
		}
	})
	ctx, stop := context.WithCancel(t.Context())
	defer stop()
	s.Run(ctx, func(tools []tool.Tool, down error) {
		var names []string
		for _, listed := range tools {
			names = append(names, listed.Model)
		}
		if got := fmt.Sprint(names, down); !strings.Contains(got, steps[step.Load()].want) || strings.Contains(got, "hush") {
			t.Errorf("step %d reported %s", step.Load(), got)
		}
		if int(step.Add(1)) == len(steps) {
			stop()
		}
		s.doubt.Ring()
	})
}

func TestNames(t *testing.T) {
	want := map[string]string{
		"llama3.2:latest": "llama3.2:latest", "Qwen/Qwen3-8B": "Qwen/Qwen3-8B", "hf.co/org/X-GGUF:Q4_K_M": "hf.co/org/X-GGUF:Q4_K_M",
		"a.gguf": "a.gguf", "a.gguf-2": "/home/me/a.gguf", "a.gguf-3": "private/a.gguf",
		"b.GGUF": `C:\Users\me\b.GGUF`, "c": "D:/me/c", "d": "../me/d/", "e-q4": "e@q4", "model": "???",
		strings.Repeat("é", 64): strings.Repeat("é", 99),
	}
	ids := []string{"a.gguf"}
	for _, id := range want {
		ids = append(ids, id)
	}
	if got := nameAll(ids); !maps.Equal(got, want) {
		t.Errorf("got %v", got)
	}
}

func FuzzNames(f *testing.F) {
	f.Add("/a/b.gguf", "B.gguf", "b.gguf-2")
	f.Fuzz(func(t *testing.T, a, b, c string) {
		named, folded := nameAll([]string{a, b, c}), map[string]bool{}
		for name := range named {
			if folded[tool.Fold(name)] = true; tool.CheckName(name) != nil {
				t.Errorf("%q is no name", name)
			}
		}
		if len(folded) != len(map[string]bool{a: true, b: true, c: true}) {
			t.Errorf("got %q", named)
		}
	})
}

func TestWhatTheServerGets(t *testing.T) {
	const hi, streamed = `"messages":[{"role":"user","content":"hi"}]`, `,"stream":true,"stream_options":{"include_usage":true}`
	const chats, json = `chat/completions {"model":"id",`, "application/json"
	parts := func(part string) string { return `{"messages":[{"role":"user","content":[` + part + `]}]}` }
	for _, c := range []struct{ params, contentType, body, want string }{
		{`{}`, "", "\uFEFFhi", chats + hi + streamed + `}`},
		{`{"prompt":"hi","max_tokens":5}`, "", "", chats + hi + streamed + `,"max_tokens":5}`},
		{`{"prompt":"Sum up:","system":"s"}`, "", "{}", chats + `"messages":[{"role":"system","content":"s"},{"role":"user","content":"Sum up:\n\n{}"}]`},
		{`{"prompt":"what?"}`, "", "\x89PNG\r\n\x1a\n", chats + `"messages":[{"role":"user","content":[{"type":"text","text":"what?"},{"type":"image_url","image_url":{"url":"data:image/png;base64,iVBORw0KGgo="}}]}]`},
		{`{"input":["a"],"model":"other","stream":true}`, "", "", `embeddings {"model":"id","input":["a"]}`},
		{`{}`, json, `{"model":"other","MODEL":"other","lora":[],"n_predict":9,"chat_template_kwargs":{"chat_template":"x"},` + hi + `}`, chats + hi + `}`},
		{`{}`, json, `{` + hi + `,"max_tokens":9,"max_completion_tokens":7,"n":2,"temperature":0,"parallel_tool_calls":false}`, chats + hi + `,"max_tokens":7,"n":2,"parallel_tool_calls":false,"temperature":0}`},
		{`{}`, json, `{` + hi + `,"max_tokens":-1,"stop":null,"input":null,"stream":true}`, chats + hi + streamed + `}`},
		{`{}`, json, `{"messages":[{"role":"assistant","content":null,"tool_calls":[{"id":"1"}]},{"role":"tool","content":"","tool_call_id":"1"}]}`,
			chats + `"messages":[{"role":"assistant","content":null,"tool_calls":[{"id":"1"}]},{"role":"tool","content":"","tool_call_id":"1"}]}`},
		{`{}`, json, parts(`{"type":"text","text":"a","video_url":{"url":"x"}}`), chats + `"messages":[{"role":"user","content":[{"type":"text","text":"a"}]}]}`},

		{`{}`, json, parts(`{"type":"image_url","image_url":{"url":"file:///a.png"}}`), `member "/messages/0/content" is invalid: an image must come`},
		{`{}`, json, parts(`{"type":"input_audio","input_audio":{"data":"file:///a.wav"}}`), `member "/messages/0/content" is invalid: audio must come`},
		{`{}`, json, parts(`{"type":"video_url"}`), `member "/messages/0/content" is invalid: a part is`},
		{`{}`, json, `{` + hi + `,"n":129}`, "n must be"},
		{`{}`, json, `{` + hi + `,"max_tokens":0}`, "the most tokens"},
		{`{"input":"a"}`, "", "hi", "the request takes just one"},
		{`{"prompt":"hi","n":2}`, "", "", "the answer to a prompt"},
		{`{}`, "", "", "the request needs"},
		{`{}`, "", "\xff\x00", "the body is neither"},
	} {
		r := backendtest.Request(c.params, strings.NewReader(c.body))
		r.ContentType = c.contentType
		q, err := readRequest(r)
		got := backendtest.Told(err)
		if err == nil {
			path, body, _ := q.encode("id")
			got = path + " " + string(body)
		}
		if !strings.HasPrefix(got, c.want) {
			t.Errorf("%s %q\ngave %s\nwant %s", c.params, c.body, got, c.want)
		}
	}
}

func TestAnswers(t *testing.T) {
	const ask, chunk = `{"messages":[{"role":"user","content":"hi"}]`, `{"model":"tiny","choices":[{"delta":{"content":"a"}}]}`
	const whole, stream, usage = ask + `}`, ask + `,"stream":true}`, `"usage":{"prompt_tokens":3,"completion_tokens":1}`
	const events = ": ping\r\n\r\ndata:{\"choices\":\r\ndata: [{\"delta\":{\"content\":\"a\"}}]}\r\n\r\ndata: {\"choices\":[ ]," + usage + "}\r\n\r\ndata: [DONE]"
	for _, c := range []struct {
		request      string
		status       int
		answer       string
		result, told string
	}{
		{whole, 200, "{\"model\":\"/home/private/tiny\",\"__verbose\":{},\"choices\":[\"\xe2\"]," + usage + `}`, "{\"model\":\"tiny\",\"choices\":[\"\uFFFD\"]," + usage + `}`, ""},
		{stream, 200, events, "data: " + chunk + "\n\n", ""},
		{ask + `,"stream":true,"stream_options":{"include_usage":true}}`, 200, events, "data: " + chunk + "\n\n" + `data: {"model":"tiny","choices":[],` + usage + "}\n\n", ""},
		{`{"prompt":"hi"}`, 200, events, "a", ""},
		{stream, 200, `data: {"error":{"message":"/home/private"}}` + "\n\ndata: [DONE]\n\n", "", failedMidway},
		{stream, 200, "data: " + strings.Repeat("a", maxEvent), "", errLongEvent.Error()},
		{whole, 200, `<html>`, "", notOpenAI},
		{whole, 400, `{"object":"error","message":"/home/private/tiny is full, hush-hush","param":"messages","code":400}`,
			`{"error":{"message":"tiny is full, *********","param":"messages","status":400}}`, "tiny is full, *********"},
		{whole, 400, `{"error":"no tools"}`, `{"error":{"message":"no tools","status":400}}`, "no tools"},
		{whole, 500, `{"error":{"code":500,"message":"image input is not supported - hint: /home/private","type":"server_error"}}`,
			`{"error":{"message":"the model takes no image input","status":400}}`, "the model takes no image input"},
		{whole, 500, `{"error":{"message":"/home/private is gone"}}`, "", "the model server answered 500 Internal Server Error"},
		{whole, 401, `{"error":{"message":"hush-hush is wrong"}}`, "", "the model server answered 401 Unauthorized"},
	} {
		s, _ := serve(t, "", func(w http.ResponseWriter, _ *http.Request) {
			w.WriteHeader(c.status)
			io.WriteString(w, c.answer)
		})
		result, used, err := call(t, s, c.request)
		if result != c.result || backendtest.Told(err) != c.told || strings.Contains(fmt.Sprint(err), "hush") ||
			c.told == "" && (err != nil || used != ahp.Usage{In: 3, Out: 1, Unit: "tokens"}) {
			t.Errorf("%.200q gave %q, %+v, %v", c.answer, result, used, err)
		}
	}
}

func TestDown(t *testing.T) {
	s, service := serve(t, "", func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(503) })
	for range 2 {
		if result, _, err := call(t, s, `{"input":"a"}`); !errors.Is(err, tool.ErrDown) || result != "" || len(s.doubt) == 0 {
			t.Fatalf("got %q, %v", result, err)
		}
		<-s.doubt
		service.Close()
	}
}

// No stream succeeds without its end, and no request names another model.
func FuzzExchange(f *testing.F) {
	f.Add(`{"messages":[{"role":"user","content":[{"type":"text","text":"a"}]}],"Model":"b"}`, "data: {\"choices\":[{}]}\n\ndata: [DONE]\n")
	f.Fuzz(func(t *testing.T, params, answer string) {
		q, err := readRequest(backendtest.Request(params, nil))
		if err != nil {
			return
		}
		if _, body, err := q.encode("id"); err != nil || !bytes.HasPrefix(body, []byte(`{"model":"id",`)) {
			t.Errorf("encoded as %s, %v", body, err)
		}
		x := &exchange{model: &model{&Server{}, "tiny"}, request: q, id: "id", w: &backendtest.Writer{Writer: io.Discard}}
		if x.relayStream(strings.NewReader(answer)) == nil && !strings.Contains(answer, "[DONE]") {
			t.Error("a stream without an end succeeded")
		}
	})
}
