package main

import (
	"fmt"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/go-json-experiment/json"

	"github.com/souk/souk/internal/sim"
	"github.com/souk/souk/node"
	"github.com/souk/souk/protocol/tool"
)

const (
	idlePeers   = 10
	idleMemory  = 40 // MiB
	idleTraffic = 1  // MB an hour

	idleSettling = 30 * time.Second
	idleWatch    = 7 * time.Minute // of real time, in which every node catches up with its peers
)

// idleSuite watches a node that has peers and nothing to do. Each node shares one tool.
func idleSuite(l *lab) []row {
	simulated := l.simulate("idle", 1+idlePeers)

	watched := l.startDaemon("watched")
	watched.run("share", "cat", "--public", "--", "cat")
	for i := range idlePeers {
		peer := l.startDaemon(fmt.Sprint("peer", i), "--peer", watched.status.Addrs[0])
		peer.run("share", fmt.Sprint("cat", i), "--public", "--", "cat")
	}
	floor := l.startFloor("floor")
	for i := range idlePeers {
		l.startFloor(fmt.Sprint("floor", i), floor.address)
	}
	l.pause(idleSettling)

	pid := strconv.Itoa(watched.status.PID)
	before, most, bare := l.tcpTraffic(pid), memory{}, memory{}
	for range idleWatch / time.Second {
		l.pause(time.Second)
		most, bare = most.orMore(memoryOf(pid)), bare.orMore(memoryOf(floor.pid))
	}
	after, traffic := l.tcpTraffic(pid), 0.0
	for ends, bytes := range before {
		if after[ends] < bytes {
			l.check(fmt.Errorf("the connection %s ended, so its traffic is unknown", ends))
		}
	}
	for ends, bytes := range after {
		traffic += bytes - before[ends]
	}
	if l.check(json.Unmarshal(watched.run("status", "--json"), &watched.status)); len(watched.status.Peers) != idlePeers || len(after) < idlePeers {
		l.check(fmt.Errorf("the node has %d peers on %d connections, not %d", len(watched.status.Peers), len(after), idlePeers))
	}
	if peers := floor.peers(); peers != idlePeers {
		l.check(fmt.Errorf("the bare peer has %d peers, not %d", peers, idlePeers))
	}
	return append([]row{
		report("most resident memory, against the limit", "MiB", most.Now, idleMemory).atMost(1),
		report("of that, what is not mapped from the program's files", "MiB", most.Now-most.Files, most.Now),
		report("most resident memory, against a bare peer's", "MiB", most.Now, bare.Now),
		report("what is not mapped from files, against a bare peer's", "MiB", most.Now-most.Files, bare.Now-bare.Files),
		report("TCP on loopback, scaled from real minutes, against the limit", "MB/h", traffic/1e6/idleWatch.Hours(), idleTraffic).atMost(1),
	}, simulated...)
}

// A barePeer is a process of internal/bench/floor.
type barePeer struct {
	pid, address string
	peers        func() int
}

func (l *lab) startFloor(name string, peers ...string) (p barePeer) {
	process := exec.CommandContext(l.ctx, l.build("internal/bench/floor"), append([]string{filepath.Join(l.dir, name)}, peers...)...)
	questions, answers := sure(process.StdinPipe()), sure(process.StdoutPipe())
	l.check(process.Start())
	l.cleanUps = append(l.cleanUps, func() {
		questions.Close()
		process.Wait()
	})
	read := func(into any) {
		if _, err := fmt.Fscanln(answers, into); err != nil {
			l.check(fmt.Errorf("%s gave no answer: %w", name, err))
		}
	}
	read(&p.address)
	p.pid, p.peers = strconv.Itoa(process.Process.Pid), func() (count int) {
		fmt.Fprintln(questions)
		read(&count)
		return count
	}
	return p
}

var tcpCounter = regexp.MustCompile(`\b(bytes_sent|bytes_received|segs_out|segs_in):(\d+)`)

// tcpTraffic returns the bytes, both ways and with headers, of each connection of a
// process, as Linux counts them.
func (l *lab) tcpTraffic(pid string) map[string]float64 {
	const headerBytes = 20 + 32 // of IPv4, and of TCP with timestamps
	listed, err := exec.CommandContext(l.ctx, "ss", "--tcp", "--info", "--processes", "--numeric", "--oneline", "--no-header").Output()
	if err != nil {
		l.check(fmt.Errorf("count traffic with iproute2's ss: %w", err))
	}
	traffic := map[string]float64{}
	for line := range strings.Lines(string(listed)) {
		if !strings.Contains(line, "pid="+pid+",") {
			continue
		}
		ends := strings.Join(strings.Fields(line)[3:5], " to ")
		for _, counter := range tcpCounter.FindAllStringSubmatch(line, -1) {
			count, _ := strconv.ParseFloat(counter[2], 64) // it is all digits
			if strings.HasPrefix(counter[1], "segs") {
				count *= headerBytes
			}
			traffic[ends] += count
		}
	}
	return traffic
}

// simulateIdle counts half a day, so as to take in a republication.
func simulateIdle(t *testing.T, net *sim.Net, nodes int) []row {
	const hours = 12
	var peers []string
	for i := range nodes {
		n := net.Add(node.Config{Network: sim.OpenNetwork, Peers: peers})
		must(t, n.Share(tool.Tool{Name: fmt.Sprint("echo", i), Public: true, Handler: tool.HandlerFunc(echo)}))
		peers = net.Nodes[0].Addrs()
	}
	time.Sleep(idleSettling)

	watched, most := net.Nodes[0], 0.0
	for range hours {
		before := watched.Bytes()
		time.Sleep(time.Hour)
		most = max(most, float64(watched.Bytes()-before)/1e6)
		if connected := len(watched.Network().Peers()); connected != nodes-1 {
			t.Fatalf("the node has %d peers, not %d", connected, nodes-1)
		}
	}
	return []row{report("QUIC, the busiest of 12 simulated hours, against the limit", "MB/h", most, idleTraffic).atMost(1)}
}
