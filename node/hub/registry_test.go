package hub_test

import (
	"bytes"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/souk/souk/node"
	"github.com/souk/souk/node/access"
	"github.com/souk/souk/node/hub"
	"github.com/souk/souk/node/mail"
	"github.com/souk/souk/protocol"
	"github.com/souk/souk/protocol/msg"
)

func TestBadInputIsRefusedAndLogged(t *testing.T) {
	inHome(t, node.Config{}, func(t *testing.T, h *home) {
		d, other := h.approved("lamp"), h.newDevice("other", "mqtt")
		forged := other.toHub(msg.TypeHeartbeat, struct{}{})
		h.refused(bytes.ReplaceAll(forged.Bytes(), []byte(other.DID()), []byte(d.DID())), forged.ID, d.wire, protocol.BadSignature)
		d.refused(must(d.Compose(msg.TypeHeartbeat, other.DID().Address(), struct{}{})), protocol.Mismatch)
		other.refused(other.toHub(msg.TypeRegister, d.declared), protocol.Mismatch)
		h.refused([]byte(`{"msg_id":"big","payload":{"a":"`+strings.Repeat("x", msg.MaxSize)+`"}}`), "big", d.wire, protocol.TooLarge)
		for _, m := range []*msg.Message{
			d.toHub(msg.TypeRegister, d.declared), d.toHub(msg.TypeHeartbeat, struct{}{}), d.toHub(msg.TypeDiscover, struct{}{}),
			d.toHub("note", struct{}{}), d.toHub(msg.TypeTaskRequest, msg.TaskRequest{Capability: "none"}),
			d.toHub(msg.TypeTaskResult, msg.Reply{ReplyTo: "x"}),
		} {
			d.send(m)
			d.refused(m, protocol.Replay)
		}
		body := msg.Body{Type: "note", Recipient: h.Hub().DID().Address(), Payload: []byte(`{}`)}
		for age, life := range map[time.Duration]int64{6 * time.Minute: 0, -6 * time.Minute: 0, time.Minute: 30} {
			body.CreatedAt, body.ExpiresIn = time.Now().Add(-age).UnixMilli(), life
			d.refused(must(d.Sign(body)), protocol.Expired)
		}
		if page := must(h.Mail().Inbox(t.Context(), mail.Reading{})); len(page.Items) != 1 {
			t.Errorf("the inbox holds %d messages", len(page.Items))
		}
	})
}

func TestNothingIsListedOrRoutedBeforeApproval(t *testing.T) {
	inHome(t, node.Config{}, func(t *testing.T, h *home) {
		old, d := h.approved("old"), h.newDevice("lamp", "mqtt", "on")
		d.declared.Groups = []string{"home"}
		d.say(msg.TypeRegister, d.declared)
		for _, typ := range []string{msg.TypeTaskRequest, msg.TypeTaskCancel, msg.TypeTaskResult, msg.TypeDiscover, "note"} {
			d.refused(d.toHub(typ, struct{}{}), protocol.Forbidden)
		}
		_, err := h.Hub().Asker(d.bearer("/agents"), "GET", "/agents")
		h.is(err, protocol.Forbidden)
		_, err = h.Hub().Poll(t.Context(), d.toHub(msg.TypePoll, struct{}{}).Bytes())
		h.is(err, protocol.Forbidden)
		h.equal(append(h.working(), old.finds("")...))
		h.is(payloadOf[msg.Refusal](old.send(old.asks(d.DID(), "on"))).Err(), protocol.NotFound)
		for _, to := range []msg.Address{d.DID().Address(), "group:home"} {
			old.send(must(old.Compose("note", to, struct{}{})))
			old.gets(msg.TypeError)
		}
		d.getsNothing(time.Second)

		must(h.Approvals().Deny(t.Context(), h.question(d)))
		d.refused(d.toHub(msg.TypeRegister, d.declared), protocol.Forbidden)
		pass(time.Hour)
		d.enrol()

		// What it adds later waits too.
		d.declared.Capabilities = append(d.declared.Capabilities, hub.Capability{ID: "off"})
		d.declared.Groups = append(d.declared.Groups, "safe")
		h.equal(payloadOf[hub.Standing](d.say(msg.TypeRegister, d.declared)).Waiting, "off", "group:safe")
		h.equal(h.working(), "lamp.on")
		read := h.question(d)
		d.declared.Capabilities[1].ID = "unlock"
		d.say(msg.TypeRegister, d.declared)
		_, err = h.Approvals().Approve(t.Context(), read)
		h.is(err, protocol.NotFound)
		h.is(h.approve(d), nil)
		h.equal(h.working(), "lamp.on", "lamp.unlock")
	})
}

func TestADeviceCannotTakeAName(t *testing.T) {
	inHome(t, node.Config{}, func(t *testing.T, h *home) {
		twin := h.newDevice("Hall_Lamp", "mqtt", "on")
		twin.say(msg.TypeRegister, twin.declared)
		d := h.approved("hall-lamp", "on")
		h.is(h.approve(twin), protocol.Conflict)
		twin.refused(twin.toHub(msg.TypeRegister, twin.declared), protocol.Conflict)

		must(h.Agents().Add("helper", nil))
		twin.declared.Agent.Name, d.declared.Agent.Name = "Helper", "other"
		twin.refused(twin.toHub(msg.TypeRegister, twin.declared), protocol.Conflict)
		d.refused(d.toHub(msg.TypeRegister, d.declared), protocol.Conflict)

		h.is(h.Share(says("files.read")), nil)
		twin.declared.Agent.Name = "files"
		twin.say(msg.TypeRegister, twin.declared)
		h.is(h.approve(twin), protocol.Conflict)
	})
}

func TestOnlyTheChallengeWinsAWebSocket(t *testing.T) {
	inHome(t, node.Config{}, func(t *testing.T, h *home) {
		d := h.newDevice("lamp", "ws", "on")
		connect := func() *msg.Message {
			d.wire = &wire{protocol: "ws"}
			return d.toHub(msg.TypeResponse, payloadOf[msg.Challenge](must(msg.Open(h.Hub().Challenge(d.wire)))))
		}
		response := connect()
		d.refused(d.toHub(msg.TypeRegister, d.declared), protocol.Unauthorized)
		d.send(response)
		d.enrol()

		// Somebody overhears its envelopes, and gets them to the hub first.
		thief := h.newDevice("thief", "ws")
		challenge := payloadOf[msg.Challenge](must(msg.Open(h.Hub().Challenge(thief.wire))))
		thief.refused(response, protocol.Unauthorized)
		thief.say(msg.TypeResponse, challenge)
		for _, m := range []*msg.Message{d.toHub(msg.TypeRegister, d.declared), d.toHub(msg.TypeHeartbeat, struct{}{})} {
			thief.refused(m, protocol.Mismatch)
			h.refused(m.Bytes(), m.ID, &wire{protocol: "mqtt"}, protocol.Mismatch)
			must(h.Hub().Receive(t.Context(), m.Bytes(), nil))
		}
		_, err := h.Hub().Poll(t.Context(), d.toHub(msg.TypePoll, struct{}{}).Bytes())
		h.is(err, protocol.Mismatch)
		go h.Call(t.Context(), node.Request{Tool: "lamp.on"})
		request, older := d.gets(msg.TypeTaskRequest), d.wire

		d.send(connect())
		h.Hub().Gone(older)
		h.equal([]string{d.gets(msg.TypeTaskRequest).ID}, request.ID)
		pass(10 * time.Second)
		h.equal(h.working(), "lamp.on")
		h.Hub().Gone(d.wire)
		pass(6 * time.Second)
		h.equal(h.working())
		h.equal(texts(append(older.take(), thief.take()...)))
	})
}

func TestDiscoveryFiltersWithinGrants(t *testing.T) {
	inHome(t, node.Config{}, func(t *testing.T, h *home) {
		member, public := h.member(), says("clock")
		public.Public = true
		h.is(h.Share(public), nil)
		h.is(member.Share(says("diary")), nil)
		scanner := h.newDevice("scanner", "mqtt", "feed")
		scanner.declared.Agent.Owner = "org:acme"
		scanner.declared.Capabilities = append(scanner.declared.Capabilities,
			hub.Capability{ID: "ocr", Type: "doc_processing", Tags: []byte(`{"Page-Size":["A4","US letter"],"dpi":300}`)})
		scanner.enrol()
		d := h.approved("lamp")
		pass(5 * time.Second)

		h.equal(d.finds(""), "clock", "diary", "scanner.feed", "scanner.ocr")
		for _, query := range []string{"type=doc-processing", "capability=Doc+Processing", "page_size=us-letter&dpi=300", "owner=ORG:acme&id=ocr"} {
			h.equal(d.finds(query), "scanner.ocr")
		}
		h.equal(d.finds("type=doc-processing&dpi=600"))
		h.equal(toolsOf(must(h.Hub().Agents(hub.Asker{}, nil))), "clock")
		must(h.Hub().Grant("lamp", access.Grants{Tools: []string{"diary", "*.feed"}}))
		h.equal(d.finds(""), "diary", "scanner.feed")
		h.equal(toolsOf(payloadOf[hub.Found](d.say(msg.TypeDiscover, map[string]string{"name": "scanner"})).Agents), "scanner.feed")

		bearer := d.bearer("/agents")
		for i, want := range []error{protocol.Mismatch, nil, protocol.Replay} {
			_, err := h.Hub().Asker(bearer, "GET", []string{"/discover", "/agents", "/agents"}[i])
			h.is(err, want)
		}
	})
}

func TestOneDeclarationCannotSpoilDiscoveryForAll(t *testing.T) {
	inHome(t, node.Config{}, func(t *testing.T, h *home) {
		d, depth := h.approved("lamp", "on"), protocol.MaxDepth-4 // all that a register has room for
		d.declared.Capabilities[0].Tags = []byte(`{"tag":` + strings.Repeat("[", depth) + strings.Repeat("]", depth) + `}`)
		d.refused(d.toHub(msg.TypeRegister, d.declared), protocol.TooLarge)
		h.equal(toolsOf(payloadOf[hub.Found](h.approved("other").say(msg.TypeDiscover, struct{}{})).Agents), "lamp.on")
	})
}

func TestASilentDeviceIsUnlistedAfter120Seconds(t *testing.T) {
	inHome(t, node.Config{}, func(t *testing.T, h *home) {
		d, asker := h.approved("lamp", "on"), h.approved("asker")
		beat := d.toHub(msg.TypeHeartbeat, struct{}{})
		d.send(beat)
		pass(119 * time.Second)
		h.equal(append(asker.finds(""), h.working()...), "lamp.on", "lamp.on")
		d.refused(beat, protocol.Replay)
		pass(2 * time.Second)
		h.equal(append(asker.finds(""), h.working()...))
		if e := must(h.Hub().Agent(must(h.Hub().Asker(asker.bearer("/"), "GET", "/")), d.DID())); e.Online || e.LastSeen == 0 {
			t.Errorf("its entry is %+v", e)
		}
		if _, err := h.Call(t.Context(), node.Request{Tool: "lamp.on"}); err == nil {
			t.Error("a call was answered")
		}
		d.getsNothing(0)
		d.beat()
		h.equal(append(asker.finds(""), h.working()...), "lamp.on", "lamp.on")
	})
}

func TestAFloodOfNewDevicesIsBounded(t *testing.T) {
	inHome(t, node.Config{}, func(t *testing.T, h *home) {
		old, real := h.approved("old", "on"), h.newDevice("real", "mqtt")
		real.say(msg.TypeRegister, real.declared)
		for i := range hub.MaxWaiting + 10 {
			if i%200 == 0 {
				pass(time.Second)
				real.beat()
				pass(time.Second)
			}
			d := h.newDevice(fmt.Sprint("d", i), "mqtt")
			d.say(msg.TypeRegister, d.declared)
		}
		if waiting, all := len(must(h.Approvals().List())), len(h.Hub().Devices()); waiting != hub.MaxWaiting || all != waiting+1 {
			t.Errorf("%d of %d devices wait", waiting, all)
		}
		h.is(h.approve(real), nil)
		old.beat()
	})
}

func TestReplaysDoNotUseUpADevicesRate(t *testing.T) {
	inHome(t, node.Config{}, func(t *testing.T, h *home) {
		d := h.newDevice("lamp", "mqtt")
		overheard := d.toHub(msg.TypeRegister, d.declared)
		d.send(overheard)
		for range 30 {
			h.Hub().Receive(t.Context(), overheard.Bytes(), nil)
		}
		for range 20 {
			d.say(msg.TypeRegister, d.declared)
		}
		d.refused(d.toHub(msg.TypeRegister, d.declared), protocol.Limit)
	})
}

func TestJoiningAsksOnlyIfDevicesWouldBeShown(t *testing.T) {
	for _, from := range []string{"", "open"} {
		for _, to := range []string{"", "elsewhere"} {
			t.Run(fmt.Sprintf("from %q to %q", from, to), func(t *testing.T) {
				inHome(t, node.Config{Network: from}, func(t *testing.T, h *home) {
					d, inviter := h.approved("lock", "open"), h.net.Add(node.Config{Network: to})
					err := h.Join(t.Context(), invitation(inviter), node.JoinOptions{})
					if to == "" {
						h.is(err, protocol.Conflict)
						err = h.Join(t.Context(), invitation(inviter), node.JoinOptions{ShareTools: true})
					}
					h.is(err, nil)
					pass(5 * time.Second)
					if _, shown := h.Shelf().Lookup("lock.open", inviter.Key()); shown != (to == "") || h.hasLogged("not shared") {
						t.Errorf("it is shown: %v, or the log says that it is not shared", shown)
					}
					go h.Call(t.Context(), node.Request{Tool: "lock.open"})
					d.gets(msg.TypeTaskRequest)
				})
			})
		}
	}
}

func TestSharingAndUnsharingLeaveADeviceItsTools(t *testing.T) {
	inHome(t, node.Config{}, func(t *testing.T, h *home) {
		h.approved("lamp", "on")
		h.is(h.Share(says("Lamp.on")), nil)
		h.equal(h.working(), "Lamp.on")
		h.is(h.Unshare("lamp.on"), nil)
		h.equal(h.working(), "lamp.on")
		h.is(h.Unshare("lamp.on"), protocol.NotFound)
		h.equal(h.working(), "lamp.on")
	})
}
