package access

import (
	"context"
	"errors"
	"strconv"
	"testing"

	"github.com/souk/souk/protocol"
	"github.com/souk/souk/store"
)

func TestAnAnswerIsToWhatTheOperatorRead(t *testing.T) {
	st, err := store.OpenMemory(nil, store.Options{})
	if err != nil {
		t.Fatal(err)
	}
	defer st.Close()
	q := OpenApprovals(st)
	ask := func(subject, detail string) (a Approval, err error) {
		err = st.Update(func(tx *store.Tx) (err error) {
			a, err = q.Ask(tx, Approval{Kind: "offer", Subject: subject, Summary: "a\x1b[2J\nb", Detail: []byte(detail)})
			return err
		})
		return a, err
	}
	first, _ := ask("s", `{"price": 1}`)
	same, _ := ask("s", `{"price": 1}`)
	second, _ := ask("s", `{"price": 2}`)
	if same.ID != first.ID || second.ID == first.ID || second.Summary != "a[2J b" {
		t.Fatalf("asked %+v, %+v and %+v", first, same, second)
	}

	var carried string
	failure := errors.New("not now")
	q.Handle("offer", func(_ context.Context, a Approval, approved bool) error {
		carried += string(a.Detail) + strconv.FormatBool(approved)
		return failure
	})
	if _, err := q.Approve(t.Context(), first.ID); !errors.Is(err, protocol.NotFound) {
		t.Fatalf("an overtaken question: %v", err)
	}
	if _, err := q.Approve(t.Context(), second.ID); err != failure {
		t.Fatal(err)
	}
	failure = nil
	_, err = q.Deny(t.Context(), second.ID)
	if waiting, _ := q.List(); err != nil || len(waiting) != 0 || carried != `{"price":2}true{"price":2}false` {
		t.Fatalf("%v, with %v waiting and %s carried out", err, waiting, carried)
	}

	for i := range MaxApprovals + 1 {
		if _, err := ask(strconv.Itoa(i), "0"); errors.Is(err, protocol.Limit) != (i == MaxApprovals) {
			t.Fatalf("question %d: %v", i, err)
		}
	}
}
