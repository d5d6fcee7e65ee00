package config

import (
	"strings"
	"testing"
)

func TestBrokerURLs(t *testing.T) {
	for text, want := range map[string]Broker{
		"mqtt://pi":                          {Addr: "pi:1883", Prefix: "souk/hub"},
		"MQTTS://[::1]/":                     {TLS: true, Addr: "[::1]:8883", Prefix: "souk/hub"},
		"mqtt://me:se%2Fc@ret@pi:9/my/home/": {Addr: "pi:9", Prefix: "my/home", User: "me", Password: "se/c@ret"},
	} {
		s := Settings{MQTT: text}
		if got, err := s.Broker(); err != nil || *got != want {
			t.Errorf("%s: got %#v, %v", text, got, err)
		}
		if shown := s.Shown().MQTT; strings.Contains(shown, "ret") || strings.Contains(shown, "me:") {
			t.Errorf("%s is shown as %s", text, shown)
		}
	}
	for _, text := range []string{
		"me:secret@pi", "http://me:secret@pi:80", "mqtt://me:secret@", "mqtt://me:secret@pi:70000", "mqtt://me:secret%zz@pi",
		"mqtt://me:1/secret@pi", "mqtt://me:1#secret@pi", "mqtt://me:secret@pi/a/+", "mqtt://me:secret@pi/a%00", "mqtt://me:secret@pi/%23",
	} {
		if err := (Settings{MQTT: text}).Check(); err == nil || strings.Contains(err.Error(), "secret") {
			t.Errorf("%s: got %v", text, err)
		}
	}
}

func FuzzBroker(f *testing.F) {
	f.Add("mqtts://me:secret@pi:1/a/b")
	f.Fuzz(func(t *testing.T, text string) {
		if b, _ := (Settings{MQTT: text}).Broker(); b != nil && (b.Prefix == "" || strings.ContainsAny(b.Prefix, "+#\x00")) {
			t.Errorf("got the prefix %q", b.Prefix)
		}
	})
}

func TestAHubLeavesLoopbackInTheClearOnlyWhenAsked(t *testing.T) {
	for _, c := range []struct {
		Settings
		listen string // or empty if it is refused
		tls    bool
	}{
		{Settings{}, "127.0.0.1:0", false},
		{Settings{HubClear: true}, ":0", false},
		{Settings{TLSCert: "c", TLSKey: "k"}, ":0", true},
		{Settings{TLSCert: "c", TLSKey: "k", HubClear: true, HubAddr: "192.0.2.1:80"}, "192.0.2.1:80", false},
		{Settings{HubAddr: ":80"}, "", false},
		{Settings{HubAddr: ":80", ProxiedAs: "https://example.org"}, "", false},
		{Settings{HubAddr: "80"}, "", false},
		{Settings{TLSCert: "c"}, "", false},
		{Settings{MQTT: "mqtt://pi", MQTTCA: "ca.pem"}, "", false},
	} {
		c.Hub = true
		if err := c.Check(); (err != nil) != (c.listen == "") || err == nil && (c.HubListen() != c.listen || c.HubTLS() != c.tls) {
			t.Errorf("%+v: on %s, with TLS %v: %v", c, c.HubListen(), c.HubTLS(), err)
		}
	}
}
