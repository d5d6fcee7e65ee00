package main

// callsSuite times calls to a Go echo tool through the library, receipts checked
// and the caller's ledger synced, beside plain MCP. Each end is a process.
func callsSuite(l *lab) (rows []row) {
	pair := func(server, client string, env ...string) *worker {
		caller := l.start(client, l.start(server, "", env...).address, env...)
		caller.do(job{Callers: 32, Bytes: 200, Millis: 500}) // warm up
		return caller
	}
	souk, plain := pair("souk-provider", "souk-consumer"), pair("mcp-server", "mcp-client")
	tuned := pair("mcp-server", "mcp-client", "GOGC=800")

	for _, load := range []struct {
		name   string
		job    job
		target float64
	}{
		{"200 B, 32 callers", job{Callers: 32, Bytes: 200, Millis: 1500}, 2},
		{"200 B, one caller, median", job{Callers: 1, Bytes: 200, Millis: 500}, 2},
		{"100 KB, one caller, median", job{Callers: 1, Bytes: 100_000, Millis: 500}, 0.5},
	} {
		unit, judge, read := "ms", row.atMost, func(o outcome) float64 { return o.MedianMillis }
		if load.job.Callers > 1 {
			unit, judge, read = "calls/s", row.atLeast, func(o outcome) float64 { return o.PerSecond }
		}
		run := func(w *worker, j job) func() float64 { return func() float64 { return read(w.do(j)) } }
		once := load.job
		// Short enough to stay within the ids and the results that a provider keeps for a stranger.
		if once.Once, once.Millis = true, load.job.Millis/2; once.Bytes > 200 {
			once.Millis = 100
		}
		got := inTurn(run(souk, load.job), run(plain, load.job), run(tuned, load.job), run(souk, once))
		rows = append(rows,
			judge(report(load.name, unit, got[0], got[1]), load.target),
			report(load.name+", against MCP with GOGC=800", unit, got[0], got[2]),
			report(load.name+", once-only", unit, got[3], got[1]),
		)
	}
	return append(rows, streamRows(l)...)
}

// streamRows measures what a very large result adds to each side's memory, in
// fresh processes. Its baseline is the allowance.
func streamRows(l *lab) []row {
	const allowance = 64 // MiB
	provider := l.start("souk-provider", "")
	consumer := l.start("souk-consumer", provider.address)
	consumer.do(job{Stream: true, Bytes: 1})
	before := []memory{provider.do(job{}).Memory, consumer.do(job{}).Memory}
	if before[0] == (memory{}) {
		return nil
	}
	consumer.do(job{Stream: true, Bytes: 1 << 30})
	return []row{
		report("1 GiB result, provider's extra memory", "MiB", provider.do(job{}).Memory.Peak-before[0].Now, allowance).atMost(1),
		report("1 GiB result, consumer's extra memory", "MiB", consumer.do(job{}).Memory.Peak-before[1].Now, allowance).atMost(1),
	}
}
