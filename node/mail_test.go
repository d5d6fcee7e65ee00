package node_test

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/souk/souk/node"
	"github.com/souk/souk/node/access"
	"github.com/souk/souk/node/mail"
	"github.com/souk/souk/node/network"
	"github.com/souk/souk/protocol"
	"github.com/souk/souk/protocol/msg"
)

// A postNode is a node on disk, whose log can be searched.
type postNode struct {
	*node.Node
	t   *testing.T
	dir string

	mu     sync.Mutex
	logged bytes.Buffer
}

// newPostNode starts a node that trusts its peers, and that they trust.
func newPostNode(t *testing.T, peers ...*postNode) *postNode {
	p := &postNode{t: t, dir: t.TempDir()}
	p.open(peers...)
	for _, peer := range peers {
		trust(t, p.Node, peer.Node)
		trust(t, peer.Node, p.Node)
	}
	return p
}

func (p *postNode) open(peers ...*postNode) {
	config := node.Config{Dir: p.dir, Log: slog.New(slog.NewTextHandler(p, nil))}
	for _, peer := range peers {
		config.Peers = append(config.Peers, peer.Addrs()...)
	}
	p.Node = start(p.t, config)
}

func (p *postNode) Write(text []byte) (int, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.logged.Write(text)
}

func (p *postNode) hasLogged(text string) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	return strings.Contains(p.logged.String(), text)
}

func (p *postNode) did() msg.DID { return msg.DIDOf(p.Key()) }

func (p *postNode) ok(err error) {
	p.t.Helper()
	if err != nil {
		p.t.Fatal(err)
	}
}

func (p *postNode) refused(err error, kind protocol.Kind, words string) {
	p.t.Helper()
	if !errors.Is(err, kind) || !strings.Contains(err.Error(), words) {
		p.t.Fatalf("want %s saying %q, got %+v", kind, words, protocol.ProblemOf(err))
	}
}

// send sends an empty message, which must come this far.
func (p *postNode) send(to msg.Address, id string, want mail.State) *mail.Report {
	p.t.Helper()
	l := mail.Letter{To: to, ID: id, Payload: []byte(`{}`), Wait: 30 * time.Second}
	if want == mail.Queued {
		l.Wait = time.Millisecond
	}
	r, err := p.Mail().Send(p.t.Context(), l)
	if r == nil || r.State != want {
		p.t.Fatalf("send %s: want it %s, got %+v, %v", id, want, r, err)
	}
	return r
}

// holds checks the ids of the whole inbox.
func (p *postNode) holds(want ...string) []mail.Item {
	p.t.Helper()
	page, err := p.Mail().Inbox(p.t.Context(), mail.Reading{})
	p.ok(err)
	var got []string
	for _, item := range page.Items {
		got = append(got, item.Message.ID)
	}
	if !slices.Equal(got, want) {
		p.t.Fatalf("the inbox holds %v, want %v", got, want)
	}
	return page.Items
}

func (p *postNode) drained() []mail.Delivery {
	p.t.Helper()
	var left []mail.Delivery
	awaitThat(p.t, "nothing is queued", func() bool {
		var err error
		left, err = p.Mail().Outbox()
		return err == nil && !slices.ContainsFunc(left, func(d mail.Delivery) bool { return d.State == mail.Queued })
	})
	return left
}

func (p *postNode) sees(group string, others int) {
	p.t.Helper()
	awaitThat(p.t, "the group is known", func() bool {
		return slices.ContainsFunc(p.Mail().Groups(), func(g mail.Group) bool { return g.Name == group && len(g.Nodes) == others })
	})
}

func TestMailOutlivesRestartsInOrderAndOnce(t *testing.T) {
	t.Parallel()
	ann := newPostNode(t)
	bob := newPostNode(t, ann)
	to := bob.did().Address()
	ann.send(to, "0", mail.Delivered)
	bob.Close()
	want := []string{"0"}
	for i := 1; i <= 20; i++ {
		want = append(want, fmt.Sprint(i))
		ann.send(to, want[i], mail.Queued)
	}
	ann.send(to, "0", mail.Queued) // as if its acknowledgement had been lost
	ann.send(to, "regret", mail.Queued)
	_, err := ann.Mail().Cancel("regret")
	ann.ok(err)
	_, err = ann.Mail().Send(t.Context(), mail.Letter{To: to, ID: "brief", Payload: []byte(`{}`), Expires: time.Nanosecond, Wait: time.Millisecond})
	ann.ok(err)
	ann.send(ann.did().Address(), "own", mail.Delivered) // one who is away holds up no other

	ann.Close()
	ann.open()
	bob.open(ann)
	ann.send(to, "last", mail.Delivered)
	if failed := ann.drained(); len(failed) != 2 || !errors.Is(failed[0].Problem, protocol.Cancelled) || !errors.Is(failed[1].Problem, protocol.Expired) {
		t.Errorf("the outbox holds %+v", failed)
	}
	bob.holds(append(want, "last")...)
	ann.holds("own")
}

func TestMailIsTakenFromKnownKeysOnly(t *testing.T) {
	t.Parallel()
	ann, eve := newPostNode(t), &postNode{t: t, dir: t.TempDir()}
	eve.open(ann)
	to := ann.did().Address()
	eve.refused(eve.send(to, "unasked", mail.Failed).Deliveries[0].Problem, protocol.Forbidden, "only from its members")
	if !ann.hasLogged("msg_id=unasked") {
		t.Error("the refusal is not logged")
	}
	ann.ok(ann.Mail().TakeAnyone(true))
	eve.send(to, "let-in", mail.Delivered)

	for _, grants := range []access.Grants{{Strangers: true}, {Messages: true}, {Messages: true, Strangers: true}} {
		_, err := eve.Agents().Add("clerk", &grants)
		eve.ok(err)
		clerk, err := eve.Agent("clerk")
		eve.ok(err)
		_, err = clerk.Send(t.Context(), mail.Letter{To: to, ID: "clerk", Payload: []byte(`{}`), Wait: 30 * time.Second})
		if grants.Messages && grants.Strangers {
			eve.ok(err)
		} else {
			eve.refused(err, protocol.Forbidden, "")
		}
	}
	ann.ok(ann.Reputation().Block(eve.Key()))
	eve.send(to, "blocked", mail.Failed)
	ann.holds("let-in", "clerk")
}

func TestGroupsReachJoinersWhoAreAwayAndNoStranger(t *testing.T) {
	t.Parallel()
	ann := newPostNode(t)
	bob, cat, eve := newPostNode(t, ann), newPostNode(t, ann), &postNode{t: t, dir: t.TempDir()}
	eve.open(ann)
	trust(t, eve.Node, ann.Node)
	for _, p := range []*postNode{eve, ann, bob, cat} {
		p.ok(p.Mail().Join(t.Context(), "Home"))
	}
	ann.sees("home", 2)
	ann.ok(ann.Reputation().Trust(eve.Key(), ""))
	ann.sees("home", 3) // so her record is here, and only trust is lacking
	ann.ok(ann.Reputation().Untrust(eve.Key()))
	ann.send("group:home", "all", mail.Delivered)

	cat.Close()
	ann.Close()
	ann.open(bob, eve)
	if r := ann.send("group:HOME", "later", mail.Queued); len(r.Deliveries) != 2 {
		t.Errorf("it went to %+v", r.Deliveries)
	}
	cat.open(ann)
	ann.drained()
	bob.ok(bob.Mail().Leave(t.Context(), "home"))
	ann.sees("home", 1)
	ann.send("group:home", "less", mail.Delivered)
	bob.holds("all", "later")
	cat.holds("all", "later", "less")
	ann.holds()
	eve.holds()
}

func TestBadEnvelopesAreRefusedAndLogged(t *testing.T) {
	t.Parallel()
	ann := newPostNode(t)
	hub := newPostNode(t, ann)
	hand := func(raw []byte) error {
		t.Helper()
		ann.ok(hub.Discovery().Reach(t.Context(), ann.Key()))
		stream, err := hub.Network().Host().NewStream(t.Context(), ann.Key().PeerID(), "/souk/mail/1")
		ann.ok(err)
		defer stream.Close()
		network.WriteJSON(stream, map[string]any{"for": ann.did(), "msg_id": msg.IDOf(raw)})
		network.WriteMessage(stream, raw)
		var answer struct {
			Problem *protocol.Problem `json:"problem"`
		}
		if ann.ok(network.ReadJSON(stream, 1<<20, &answer)); answer.Problem == nil {
			return nil
		}
		return answer.Problem
	}
	device, otherKey := msg.Ed25519(protocol.GenerateSigner()), protocol.GenerateSigner()
	other := msg.Ed25519(otherKey)
	ann.ok(ann.Reputation().Trust(otherKey.Key(), ""))
	sign := func(s *msg.Signer, b msg.Body) []byte {
		b.Type, b.Recipient = cmp.Or(b.Type, "note"), cmp.Or(b.Recipient, ann.did().Address())
		if b.Payload == nil {
			b.Payload = []byte(`{"n":1}`)
		}
		m, err := s.Sign(b)
		ann.ok(err)
		return m.Bytes()
	}
	swap := func(id, old, new string) []byte {
		return bytes.Replace(sign(device, msg.Body{ID: id}), []byte(old), []byte(new), 1)
	}
	good := swap("good", `{"n":1}`, "{ \"n\" : 1.0 }\n")
	ann.ok(hand(good))
	ann.ok(hand(sign(device, msg.Body{ID: "good"}))) // a retry
	ann.Close()
	ann.open(hub)
	ago := func(d time.Duration) int64 { return time.Now().Add(-d).UnixMilli() }
	for _, bad := range []struct {
		raw   []byte
		kind  protocol.Kind
		words string
	}{
		{good, protocol.Replay, "replay"},
		{sign(device, msg.Body{ID: "good", Payload: []byte(`{}`)}), protocol.Conflict, "another message"},
		{swap("forged", string(device.DID()), string(hub.did())), protocol.BadSignature, "not signed by"},
		{swap("huge", `{"n":1}`, `{"n":"`+strings.Repeat("x", msg.MaxSize)+`"}`), protocol.TooLarge, "262144"},
		{swap("cut", `{"n":1}`, `{"n"`), protocol.Malformed, ""},
		{sign(other, msg.Body{ID: "passed-on"}), protocol.Forbidden, "only from that node"},
		{sign(device, msg.Body{ID: "astray", Recipient: hub.did().Address()}), protocol.Mismatch, "is for"},
		{sign(device, msg.Body{ID: "unjoined", Recipient: "group:home"}), protocol.NotFound, "group:home"},
		{sign(device, msg.Body{ID: "old", CreatedAt: ago(6 * time.Minute)}), protocol.Expired, "clock says"},
		{sign(device, msg.Body{ID: "early", CreatedAt: ago(-6 * time.Minute)}), protocol.Expired, "clock says"},
		{sign(device, msg.Body{ID: "stale", CreatedAt: ago(time.Minute), ExpiresIn: 5}), protocol.Expired, "good for 5 s"},
		{sign(device, msg.Body{ID: "steering", Type: msg.TypeTaskRequest}), protocol.WrongType, "reserved"},
		{sign(device, msg.Body{ID: "deep", Payload: []byte(strings.Repeat(`{"a":`, 70) + "1" + strings.Repeat("}", 70))}), protocol.TooLarge, "nests"},
	} {
		if ann.refused(hand(bad.raw), bad.kind, bad.words); !ann.hasLogged("msg_id=" + msg.IDOf(bad.raw) + " ") {
			t.Errorf("%s is not logged", msg.IDOf(bad.raw))
		}
	}
	if item := ann.holds("good")[0]; !bytes.Equal(item.Message.Bytes(), good) || item.Via != hub.Key() {
		t.Errorf("the inbox has %+v", item)
	}
}

// A postBranch is devices that are all in the group "home".
type postBranch struct {
	mu   sync.Mutex
	away map[msg.DID]bool
	got  []string
	hub  msg.DID // that they registered with

	unlisted bool // it tells the network of no group
}

var postDevices sync.Map // their signers, by DID

func newPostDevice() *msg.Signer {
	device := msg.Ed25519(protocol.GenerateSigner())
	postDevices.Store(device.DID(), device)
	return device
}

func (p *postNode) attach(b *postBranch) {
	b.hub = cmp.Or(b.hub, msg.DIDOf(p.Key()))
	p.Mail().Attach(b)
}

func (b *postBranch) Registration(did msg.DID) ([]byte, error) {
	device, _ := postDevices.Load(did)
	m, err := device.(*msg.Signer).Compose(msg.TypeRegister, b.hub.Address(), struct{}{})
	return m.Bytes(), err
}

func (b *postBranch) Has(did msg.DID) bool { return slices.Contains(b.InGroup("home"), did) }

func (b *postBranch) Groups() []string {
	if b.unlisted {
		return nil
	}
	return []string{"home"}
}

func (b *postBranch) InGroup(name string) []msg.DID {
	b.mu.Lock()
	defer b.mu.Unlock()
	if name != "home" {
		return nil
	}
	return slices.Collect(maps.Keys(b.away))
}

func (b *postBranch) Deliver(_ context.Context, to msg.DID, m *msg.Message) error {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.away[to] {
		return protocol.Unreachable.Errorf("it has no link")
	}
	if kind, refused := strings.CutPrefix(m.ID, "refuse-"); refused {
		return protocol.Kind(kind).Errorf("not for me")
	}
	b.got = append(b.got, string(to)+" "+m.ID)
	return nil
}

func (b *postBranch) gave(to msg.DID) (ids []string) {
	b.mu.Lock()
	defer b.mu.Unlock()
	for _, got := range b.got {
		if id, ok := strings.CutPrefix(got, string(to)+" "); ok {
			ids = append(ids, id)
		}
	}
	return ids
}

func TestMailGoesToAndFromDevices(t *testing.T) {
	t.Parallel()
	hub := newPostNode(t)
	ann := newPostNode(t, hub)
	lamp, lock, far := newPostDevice(), newPostDevice().DID(), newPostDevice().DID()
	branch, anns := &postBranch{away: map[msg.DID]bool{lamp.DID(): false, lock: true}}, &postBranch{away: map[msg.DID]bool{far: false}}
	for p, b := range map[*postNode]*postBranch{hub: branch, ann: anns} {
		p.attach(b)
		p.ok(p.Mail().Join(t.Context(), "home"))
	}
	ann.sees("home", 1)
	hub.sees("home", 1)

	ann.send(lamp.DID().Address(), "direct", mail.Delivered)
	ann.send(lamp.DID().Address(), "direct", mail.Delivered)
	ann.send("group:home", "all", mail.Queued)
	awaitThat(t, "the lamp has it, though the lock is away", func() bool { return len(branch.gave(lamp.DID())) == 2 })
	relay := func(id string, to msg.Address) error {
		m, err := lamp.Sign(msg.Body{ID: id, Type: "note", Recipient: to, Payload: []byte(`{}`)})
		hub.ok(err)
		return hub.Mail().Relay(t.Context(), m)
	}
	hub.refused(relay("early", lock.Address()), protocol.Unreachable, "no link")
	hub.refused(relay("lost", newPostDevice().DID().Address()), protocol.NotFound, "no hub")
	hub.refused(relay("lost", "group:empty"), protocol.NotFound, "group:empty")
	hub.ok(relay("news", "group:home"))
	hub.ok(relay("news", "group:home"))

	branch.mu.Lock()
	branch.away[lock] = false
	branch.mu.Unlock()
	hub.Mail().Retry()
	if failed := ann.drained(); len(failed) > 0 {
		t.Errorf("these failed: %+v", failed)
	}
	for _, to := range []msg.DID{hub.did(), ann.did(), lock, far} {
		hub.ok(relay("to-"+string(to), to.Address()))
	}
	hub.holds("all", "news", "to-"+string(hub.did()))
	ann.holds("news", "to-"+string(ann.did()))
	got := fmt.Sprint(branch.gave(lamp.DID()), branch.gave(lock), anns.gave(far))
	if want := fmt.Sprintf("[direct all] [all to-%s] [all news to-%s]", lock, far); got != want {
		t.Errorf("the devices got %s, want %s", got, want)
	}
}

// newPostHub starts a hub with one device.
func newPostHub(t *testing.T, device msg.DID, away bool, peers ...*postNode) (*postNode, *postBranch) {
	hub, branch := newPostNode(t, peers...), &postBranch{away: map[msg.DID]bool{device: away}}
	hub.attach(branch)
	hub.ok(hub.Mail().Join(t.Context(), "hubs"))
	return hub, branch
}

func TestMailForADeviceOutlivesItsHubsRestart(t *testing.T) {
	t.Parallel()
	lamp := newPostDevice().DID()
	hub, _ := newPostHub(t, lamp, true)
	hub.send("group:home", "all", mail.Queued)
	hub.Close()
	hub.open()
	awaitThat(t, "it is tried before the hub is attached", func() bool {
		left, _ := hub.Mail().Outbox()
		return len(left) == 1 && left[0].Problem != nil
	})
	branch := &postBranch{away: map[msg.DID]bool{lamp: false}}
	hub.attach(branch)
	if failed := hub.drained(); len(failed) > 0 || len(branch.gave(lamp)) != 1 {
		t.Errorf("the lamp got %v, and these failed: %+v", branch.gave(lamp), failed)
	}
}

func TestMailThatADeviceRefusesHoldsUpNoOther(t *testing.T) {
	t.Parallel()
	ann, lamp := newPostNode(t), newPostDevice().DID()
	newPostHub(t, lamp, false, ann)
	ann.sees("hubs", 1)
	for _, kind := range []string{"not-found", "internal", "cancelled", "its-own-word"} {
		ann.refused(ann.send(lamp.Address(), "refuse-"+kind, mail.Failed).Deliveries[0].Problem, protocol.Forbidden, kind)
	}
	ann.send(lamp.Address(), "next", mail.Delivered)
}

func TestMailToAGroupIsNotKeptBackByAHubThatNamesAnothersDevice(t *testing.T) {
	t.Parallel()
	ann, lamp := newPostNode(t), newPostDevice().DID()
	newPostHub(t, lamp, true, ann)
	ann.sees("hubs", 1)
	ann.send("group:home", "first", mail.Queued)
	awaitThat(t, "the first hub has named the lamp", func() bool {
		left, _ := ann.Mail().Outbox()
		return len(left) == 1 && left[0].Recipient == lamp
	})
	_, honest := newPostHub(t, lamp, false, ann)
	ann.sees("hubs", 2)
	ann.send("group:home", "second", mail.Queued)
	awaitThat(t, "the lamp has it from its own hub", func() bool { return slices.Contains(honest.gave(lamp), "second") })
}

func TestAFullInboxLosesNothingUnread(t *testing.T) {
	t.Parallel()
	ann, eve := newPostNode(t), &postNode{t: t, dir: t.TempDir()}
	eve.open(ann)
	ann.ok(ann.Mail().TakeAnyone(true))
	large := mail.Letter{To: ann.did().Address(), Payload: fmt.Appendf(nil, `{"x":%q}`, strings.Repeat("x", 255<<10))}
	const fit = 16 // in the strangers' 4 MiB
	for i := range fit + 1 {
		if large.Wait = 30 * time.Second; i == fit {
			large.Wait = 0
		}
		r, err := eve.Mail().Send(t.Context(), large)
		if eve.ok(err); (r.State == mail.Queued) != (i == fit) {
			t.Fatalf("message %d is %s", i, r.State)
		}
	}
	awaitThat(t, "the sender is told why", func() bool {
		left, _ := eve.Mail().Outbox()
		return len(left) == 1 && left[0].Problem != nil && left[0].Problem.Limit == "unread messages"
	})
	ann.send(ann.did().Address(), "own", mail.Delivered) // strangers have not taken all of the room
	for count := 0; count < fit+2; {
		page, err := ann.Mail().Inbox(t.Context(), mail.Reading{Unread: true, Wait: 30 * time.Second})
		if ann.ok(err); len(page.Items) == 0 || page.Items[0].Cursor != int64(count+1) {
			t.Fatalf("after %d messages come %d", count, len(page.Items))
		}
		count += len(page.Items)
	}
	eve.drained()
}

func TestOnlyAHubThatIsListedInAGroupGetsItsMail(t *testing.T) {
	t.Parallel()
	ann, lamp, fake := newPostNode(t), newPostDevice().DID(), newPostDevice().DID()
	lurker, unlisted := newPostNode(t, ann), &postBranch{away: map[msg.DID]bool{fake: false}, unlisted: true}
	lurker.attach(unlisted)
	lurker.ok(lurker.Mail().Join(t.Context(), "hubs"))
	hub, honest := newPostHub(t, lamp, false, ann)
	ann.sees("hubs", 2)
	ann.send("group:home", "secret", mail.Delivered)
	if len(unlisted.gave(fake)) > 0 || len(honest.gave(lamp)) != 1 {
		t.Errorf("the lurker got %v, and the lamp %v", unlisted.gave(fake), honest.gave(lamp))
	}
	if home := ann.Mail().Groups()[0]; !slices.Equal(home.Hubs, []protocol.Key{hub.Key()}) {
		t.Errorf("the group is %+v", home)
	}
}

func TestAHubGetsNoMailForAnothersDevice(t *testing.T) {
	t.Parallel()
	ann, lamp := newPostNode(t), newPostDevice().DID()
	liar := newPostNode(t, ann)
	claimed := &postBranch{away: map[msg.DID]bool{lamp: false}, hub: msg.DIDOf(protocol.GenerateSigner().Key())}
	liar.attach(claimed)
	liar.ok(liar.Mail().Join(t.Context(), "hubs"))
	ann.sees("hubs", 1)
	ann.Mail().Send(t.Context(), mail.Letter{To: lamp.Address(), ID: "secret", Type: "note", Payload: []byte(`{}`)})
	_, honest := newPostHub(t, lamp, false, ann)
	ann.sees("hubs", 2)
	ann.send(lamp.Address(), "later", mail.Delivered)
	if got := claimed.gave(lamp); len(got) > 0 || !slices.Contains(honest.gave(lamp), "later") {
		t.Errorf("the liar got %v, and the lamp %v", got, honest.gave(lamp))
	}
}
