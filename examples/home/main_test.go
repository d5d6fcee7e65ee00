package main

import (
	"regexp"
	"strings"
	"testing"

	"github.com/souk/souk/internal/interop"
)

func TestHome(t *testing.T) {
	var out strings.Builder
	run(interop.StartBroker(t, interop.BrokerOptions{}).URL, &out)
	want := `^before approval: .*"thermo.read".*
the assistant reads 29.5 degrees
the air conditioner is cooling from 29.5 to 24
$`
	if !regexp.MustCompile(want).MatchString(out.String()) {
		t.Errorf("got\n%s", &out)
	}
}
