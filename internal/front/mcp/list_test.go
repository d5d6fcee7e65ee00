package mcp

import (
	"context"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"testing"

	sdk "github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/souk/souk/node/access"
	"github.com/souk/souk/protocol/tool"
)

func names(t testing.TB, s *sdk.ClientSession) (all []string) {
	for listed, err := range s.Tools(t.Context(), nil) {
		all = append(all, must(listed, err).Name)
	}
	return all
}

func TestClientsHearOfChanges(t *testing.T) {
	everyWay(t, func(t *testing.T, w *world, by way) {
		changed := make(chan struct{}, 100)
		s := w.connect(by, &sdk.ClientOptions{ToolListChangedHandler: func(context.Context, *sdk.ToolListChangedRequest) { changed <- struct{}{} }})
		await := func(want ...string) {
			for <-changed; !slices.Equal(names(t, s)[len(ownTools()):], want); {
				<-changed
			}
		}
		if got := names(t, s); len(got) != len(ownTools()) || !slices.Equal(got[:2], []string{"find_tools", "call_tool"}) {
			t.Errorf("at first there are %v", got)
		}
		w.share(mirror("one", ""), mirror("two", ""))
		await("one", "two")
		w.addAgent("helper", &access.Grants{Tools: []string{"t*"}})
		await("two")
		if by.bridged {
			w.restart()
			contains(t, textOf(callTool(t, s, "two", `{"data":"again"}`)), "again")
			await("two")
		}
		w.provider.Unshare("two")
		await()
	})
}

func crowd(w *world, providers int) {
	for p := range providers {
		w.provider = startNode(w.t, w.consumer.Addrs()...)
		w.consumer.Reputation().Trust(w.provider.Key(), "")
		var tools []tool.Tool
		for i := range 1000 {
			tools = append(tools, mirror(fmt.Sprintf("p%d.t%d", p, i), `{"type":"object","properties":{"text":{"type":"string","description":"Some text"}}}`))
		}
		w.share(tools...)
	}
}

func TestListIsPaged(t *testing.T) {
	w := newWorld(t)
	crowd(w, 2)
	s := w.connect(way{modernRevision, false}, nil)
	all := names(t, s)
	first := must(s.ListTools(t.Context(), nil))
	if len(first.Tools) != pageTools || len(slices.Compact(slices.Sorted(slices.Values(all)))) != 2000+len(ownTools()) || len(all) != 2000+len(ownTools()) {
		t.Errorf("%d tools, %d on the first page", len(all), len(first.Tools))
	}
	contains(t, textOf(callTool(t, s, "find_tools", `{}`)), `"more":`)
}

func FuzzListedName(f *testing.F) {
	for _, pair := range [][2]string{
		{"a.b", "a__b"}, {"a.b", "a_b"}, {"a_.b", "a._b"}, {"a..b", "a.b"}, {"a/b", "a:b"}, {"翻译", "总结"}, {"a.", "a"},
		{"find_tools", "find.tools"}, {strings.Repeat("x", 100) + "a", strings.Repeat("x", 100) + "b"}, {"a/b", listedName("a/b")},
	} {
		f.Add(pair[0], pair[1])
	}
	accepted := regexp.MustCompile(`^[a-zA-Z0-9_-]{1,64}$`)
	f.Fuzz(func(t *testing.T, a, b string) {
		if tool.CheckName(a) != nil || tool.CheckName(b) != nil {
			return
		}
		if name := listedName(a); !accepted.MatchString(name) || ownOperation(name) != nil || name == listedName(b) && tool.Fold(a) != tool.Fold(b) {
			t.Errorf("%q is %q, and %q is %q", a, name, b, listedName(b))
		}
	})
}

func TestListedNamesStayTheSame(t *testing.T) {
	for name, want := range map[string]string{"upper": "upper", "files.read_file": "files__read_file", "llama3:8b": "llama3-8b___0c9477640e30e2cb"} {
		if got := listedName(name); got != want {
			t.Errorf("%s is %s", name, got)
		}
	}
}

func BenchmarkList(b *testing.B) {
	w := newWorld(b)
	crowd(w, 5)
	s := w.connect(way{modernRevision, false}, nil)
	for b.Loop() {
		names(b, s)
	}
}
