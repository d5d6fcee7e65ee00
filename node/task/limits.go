package task

import (
	"sync"
	"time"

	"github.com/souk/souk/protocol"
)

// MaxBytes is the size of a task's largest body, and of its largest output.
const MaxBytes = 256 << 20

// Kept is how long, in uptime, either side keeps a task after it has ended.
const Kept = 7 * 24 * time.Hour

const (
	// atOnce is how many of one sender's tasks for one tool run, and are followed, at a time.
	atOnce = 32
	// grace is how long tasks wait for a tool that is not offered: its node may be starting.
	grace      = time.Minute
	sweepEvery = 10 * time.Minute
)

// A load is what some tasks take up.
type load struct{ tasks, bytes int64 }

// An account is a total that tasks count against.
type account struct {
	name  string
	whose string
	limit load
}

func ownerAccounts(owner string) []account {
	return []account{
		{"agent " + owner, "the operator, and for each agent", load{50_000, 4 << 30}},
		{"", "all its agents and the operator together", load{100_000, 8 << 30}},
	}
}

var strangersLimit = load{100, 64 << 20}

// The bytes of all strangers together. Only the output of a paid task, whose room has been set
// aside, may take them past the first figure.
const (
	allStrangers       = "strangers"
	strangersBytes     = 512 << 20
	paidStrangersBytes = 2 << 30
)

// senderAccounts returns the sender's own account, and then those that it shares.
func senderAccounts(sender protocol.Key, known bool) []account {
	all := account{"", "all senders together", load{100_000, 8 << 30}}
	if known {
		return []account{{sender.String(), "one sender", load{20_000, 2 << 30}}, all}
	}
	return []account{
		{sender.String(), "one stranger", strangersLimit},
		{allStrangers, "all strangers together", load{2_000, strangersBytes}}, all,
	}
}

// A room counts what one half's tasks take up. The zero value is ready.
type room struct {
	mu     sync.Mutex
	used   map[string]load
	paying map[protocol.Key]int // the running tasks of each stranger that has room set aside
}

// A full is the refusal of one account.
type full struct {
	*protocol.Problem
	shared bool // others fill it too
}

func (f full) Unwrap() error { return f.Problem }

// take adds to every account, or to none if that would pass a limit.
func (r *room) take(accounts []account, more load) error { return r.claim(accounts, more, false) }

// admit is take for a new task. It leaves half of the bytes for the output of those that were
// admitted, without which none could end; only an input that is alone may have more.
func (r *room) admit(accounts []account, more load) error { return r.claim(accounts, more, true) }

func (r *room) claim(accounts []account, more load, isInput bool) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	for i, a := range accounts {
		switch used := r.used[a.name]; {
		case isInput && more.bytes > 0 && used.bytes > 0 && used.bytes+more.bytes > a.limit.bytes/2:
			return protocol.LimitReached("task_bytes", time.Second,
				"a node keeps at most %d MiB of tasks for %s, and takes new ones only while half of that is free for output", a.limit.bytes>>20, a.whose)
		case more.tasks > 0 && used.tasks+more.tasks > a.limit.tasks:
			return protocol.LimitReached("tasks", time.Second, "a node keeps at most %d tasks for %s", a.limit.tasks, a.whose)
		case more.bytes > 0 && used.bytes+more.bytes > a.limit.bytes:
			return full{protocol.LimitReached("task_bytes", time.Second, "a node keeps at most %d MiB of tasks for %s", a.limit.bytes>>20, a.whose), i > 0}
		}
	}
	r.addLocked(accounts, more)
	return nil
}

// setAside sees to it that a stranger can fill its own account, whatever other strangers do, until
// release is called. It returns the accounts for that output to be taken from.
func (r *room) setAside(stranger protocol.Key) (_ []account, release func(), _ error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	most := max(r.used[allStrangers].bytes, strangersBytes) + int64(len(r.paying)+1)*strangersLimit.bytes
	if r.paying[stranger] == 0 && most > paidStrangersBytes {
		return nil, nil, protocol.LimitReached("task_bytes", time.Second,
			"a stranger's paid task starts once room for its output can be set aside, of %d MiB for all strangers together", paidStrangersBytes>>20)
	}
	if r.paying == nil {
		r.paying = map[protocol.Key]int{}
	}
	r.paying[stranger]++
	accounts := senderAccounts(stranger, false)
	accounts[1].limit.bytes = paidStrangersBytes
	return accounts, func() {
		r.mu.Lock()
		defer r.mu.Unlock()
		if r.paying[stranger]--; r.paying[stranger] == 0 {
			delete(r.paying, stranger)
		}
	}, nil
}

// add is take with no limit, for what is there already or is given back.
func (r *room) add(accounts []account, more load) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.addLocked(accounts, more)
}

func (r *room) addLocked(accounts []account, more load) {
	if r.used == nil {
		r.used = map[string]load{}
	}
	for _, a := range accounts {
		used := r.used[a.name]
		if r.used[a.name] = (load{used.tasks + more.tasks, used.bytes + more.bytes}); r.used[a.name] == (load{}) {
			delete(r.used, a.name)
		}
	}
}

func errTooLarge(what string) error {
	return protocol.TooLarge.Errorf("a task's %s is at most %d MiB", what, MaxBytes>>20).WithHint("a call streams more")
}

// maxRestarts is how often a safe tool is run again, in case it is what brings its provider down.
const maxRestarts = 10
