package nettest

import (
	"fmt"
	"os"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"
)

const year = 365 * 24 * time.Hour

func TestClocksThatAreYearsWrong(t *testing.T) {
	t.Parallel()
	for name, skews := range map[string][3]time.Duration{ // of the relay, which also invites, and of two members
		"members ahead and behind": {0, 5 * year, -5 * year},
		"relay ahead":              {5 * year, 0, 0},
		"relay behind":             {-5 * year, 0, 0},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			internet := newInternet(t)
			public := internet.machine("public", 10).node()
			a := internet.home(20, strict).machine("a", 2).node()
			b := internet.home(30, strict).machine("b", 2).node()
			nodes := []*node{public, a, b}
			for i, n := range nodes {
				n.setClock(skews[i])
			}
			public.up()
			meet(a.join(public), b.join(public))
			a.awaitPath(b, relayed)
			public.share()
			a.awaitTool(public)
			a.calls(public)

			for i, n := range nodes {
				if skews[i] != 0 {
					n.await(strconv.Itoa(time.Now().Add(skews[i]).Year())+"-", "logs") // the clock really is wrong
					n.awaitFault(`(?i)clock`)
				}
			}
		})
	}
}

func TestAClockThatJumpsUnderARunningNode(t *testing.T) {
	t.Parallel()
	for _, who := range []string{"shop", "buyer"} {
		t.Run(who, func(t *testing.T) {
			t.Parallel()
			lan := newSubnet(t, "192.168.1")
			shop := lan.machine("shop", 2).node().up()
			buyer := lan.machine("buyer", 3).node().up().join(shop)
			jumper := map[string]*node{"shop": shop, "buyer": buyer}[who]

			// The tool notes each run. For a word that starts with "slow" it then waits for a file of that name.
			notes := t.TempDir()
			shop.souk("share", "echo", "--price", "10", "--", "sh", "-c",
				`word=$(cat); echo $word >> $0/runs; case $word in slow*) until [ -e $0/$word ]; do sleep 0.1; done; esac; printf $word`, notes)
			shop.souk("credit", "members", "1000")
			buyer.souk("budget", "--per-day", "70")
			tool := "echo@" + shop.key
			runs := func() []string {
				text, _ := os.ReadFile(notes + "/runs")
				return slices.Sorted(strings.FieldsSeq(string(text)))
			}
			release := func(word string) { shop.sh("touch %s/%s", notes, word) }
			call := func(word string) (receipt string) {
				t.Helper()
				got := ask[struct {
					Result  string `json:"result"`
					Receipt struct {
						ID string `json:"id"`
					} `json:"receipt"`
				}](buyer, "call", tool, "--data", word, "--id", word)
				if got.Result != word || got.Receipt.ID == "" {
					t.Fatalf("the call %s gave %+v", word, got)
				}
				return got.Receipt.ID
			}
			submit := func(word string) string {
				return strings.TrimSpace(buyer.souk("task", "submit", tool, "--data", word))
			}
			send := func(word, want string) {
				t.Helper()
				if got := buyer.souk("send", shop.key, "--text", word, "--json"); !regexp.MustCompile(want).MatchString(got) {
					t.Errorf("sending %s gave %s", word, got)
				}
			}

			receipts := map[string]string{"before": call("before")}
			buyer.souk("rate", "last", "5")
			send("before", `"delivered"`)
			tasks := map[string]string{"slow-task": submit("slow-task")}
			ended := make(chan error, 1)
			go func() {
				_, err := buyer.try("call", tool, "--data", "slow-call", "--id", "slow-call")
				ended <- err
			}()
			eventually(t, "a task and a call are under way", func() bool { return len(runs()) == 3 })
			repeat := func() {
				t.Helper()
				for word, receipt := range receipts {
					if again := call(word); again != receipt {
						t.Errorf("the call %s had the receipt %s, and now %s", word, receipt, again)
					}
				}
			}

			jumper.setClock(5 * year)
			release("slow-call")
			if err := <-ended; err != nil {
				t.Fatal(err)
			}
			receipts["slow-call"], receipts["ahead"] = call("slow-call"), call("ahead")
			buyer.souk("rate", receipts["ahead"], "4")
			repeat()
			send("ahead", `(?s)"queued".*clock`)
			tasks["task-ahead"] = submit("task-ahead")
			buyer.await(`clock`, "task", "status", tasks["task-ahead"])
			release("slow-task")
			jumper.await(strconv.Itoa(time.Now().Add(5*year).Year())+"-", "logs") // the clock really is wrong

			jumper.setClock(0)
			send("after", `"delivered"|"queued"`)
			for word, id := range tasks {
				if got := buyer.souk("task", "wait", id); got != word {
					t.Errorf("the task %s gave %q", word, got)
				}
			}
			receipts["after"] = call("after")
			buyer.souk("rate", receipts["after"], "3")
			receipts["last"] = call("last")
			repeat()
			if _, err := buyer.try("call", tool, "--data", "unpaid"); err == nil || !strings.Contains(err.Error(), "per-day budget") {
				t.Errorf("a call past the budget gave %v", err)
			}

			if got, want := runs(), []string{"after", "ahead", "before", "last", "slow-call", "slow-task", "task-ahead"}; !slices.Equal(got, want) {
				t.Errorf("the tool ran for %q, not %q", got, want)
			}
			buyer.await(`(?s)balance +-70 +-70.*The books agree`, "statement", shop.key)
			buyer.await(`"ratings": 3\b`, "standing", shop.key, "--json")
			// To others, a rating that is dated ahead counts only from then.
			shop.await(fmt.Sprintf(`(?s)"ratings": 3,.*"uncounted": %d,`, map[string]int{"shop": 0, "buyer": 1}[who]), "standing", shop.key, "--json")
			buyer.await(regexp.QuoteMeta(shop.key), "find", "echo", "--json")
			shop.await(`after`, "inbox")
			if got := regexp.MustCompile(`\b(before|ahead|after)\b`).FindAllString(shop.souk("inbox"), -1); !slices.Equal(got, []string{"before", "ahead", "after"}) {
				t.Errorf("the inbox has %q", got)
			}
		})
	}
}
