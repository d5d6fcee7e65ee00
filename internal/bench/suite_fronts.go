package main

import (
	"github.com/go-json-experiment/json"

	"github.com/souk/souk/internal/api"
)

// frontsSuite times calls that come in by the agent interface of the built program,
// beside plain MCP. Clients, nodes and servers are each a process.
func frontsSuite(l *lab) (rows []row) {
	server := l.start("mcp-server", "")
	library := l.start("souk-provider", "")
	provider := l.startDaemon("provider")
	provider.run("share", "plain", "--public", "--mcp-url", server.address)
	consumer := l.startDaemon("consumer", "--peer", provider.status.Addrs[0])
	consumer.run("trust", provider.status.Key.String())
	consumer.run("trust", consumer.connect(library.address))
	agent := consumer.addAgent()

	plain := l.start("mcp-client", server.address)
	through := l.start("mcp-client", agent.URL+"/mcp", tokenVariable+"="+agent.Token, toolVariable+"=plain__echo")
	hyper := l.start("hypercall-client", agent.URL+"/tool/echo", tokenVariable+"="+agent.Token)
	direct := l.start("souk-consumer", library.address)
	hop := l.start("hypercall-client", l.start("http-echo", "").address)
	behind := serverVariable + "=" + server.address
	blind := l.start("mcp-client", l.start("blind-front", l.start("blind-backend", "", behind).address, behind).address)
	for _, w := range []*worker{plain, through, hyper, direct, hop, blind} {
		w.do(job{Callers: 32, Bytes: 200, Millis: 500}) // warm up
	}

	rate := func(w *worker) func() float64 {
		return func() float64 { return w.do(job{Callers: 32, Bytes: 200, Millis: 1500}).PerSecond }
	}
	got := inTurn(rate(plain), rate(through), rate(hyper), rate(direct), rate(hop), rate(blind))
	rows = append(rows,
		report("MCP to MCP, 200 B, 32 callers", "calls/s", got[1], got[0]).atLeast(0.5),
		report("hypercall, 200 B, 32 callers", "calls/s", got[2], got[0]).atLeast(1.5),
		report("floor of MCP to MCP: two nodes that pass its bytes on unread", "calls/s", got[5], got[0]),
		report("floor of a hypercall: a library call and a bare HTTP hop", "calls/s", oneAfterAnother(got[3], got[4]), got[0]),
	)
	for _, size := range []struct {
		name  string
		bytes int
	}{{"200 B", 200}, {"100 KB", 100_000}} {
		took := func(w *worker) func() float64 {
			return func() float64 { return w.do(job{Callers: 1, Bytes: size.bytes, Millis: 400}).MedianMillis }
		}
		got := inTurn(took(plain), took(through), took(hyper))
		rows = append(rows,
			report("MCP to MCP, "+size.name+", one caller, median", "ms", got[1], got[0]),
			report("hypercall, "+size.name+", one caller, median", "ms", got[2], got[0]),
		)
	}
	return append(rows, listingRows(l)...)
}

// oneAfterAnother returns the rate of a job that is made of steps, each of which keeps
// every core busy at its own rate.
func oneAfterAnother(rates ...float64) float64 {
	var seconds float64
	for _, rate := range rates {
		seconds += 1 / rate
	}
	return 1 / seconds
}

func (d *daemon) addAgent() (agent api.Admitted) {
	d.lab.check(json.Unmarshal(d.run("agent", "add", "bench", "--json"), &agent))
	return agent
}
