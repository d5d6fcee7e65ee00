// Bench measures Souk beside baselines that it runs at the same time, and says
// whether each ratio meets its target. docs/performance.md explains the figures.
//
//	go run ./internal/bench [-json] [-keep FOLDER] [-nodes N] [-part NAME] [-program PATH] [-small] [SUITE]...
package main

import (
	"flag"
	"fmt"
	"maps"
	"os"
	"slices"
	"strconv"
	"strings"
	"text/tabwriter"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
)

var suites = map[string]func(*lab) []row{
	"calls":     callsSuite,
	"cli":       cliSuite,
	"discovery": discoverySuite,
	"fronts":    frontsSuite,
	"gateway":   gatewaySuite,
	"idle":      idleSuite,
	"money":     moneySuite,
	"negotiate": negotiateSuite,
	"page":      pageSuite,
	"scale":     scaleSuite,
	"standing":  standingSuite,
	"tasks":     tasksSuite,
}

func main() {
	if role := os.Getenv(roleVariable); role != "" {
		if err := playRole(role); err != nil {
			fmt.Fprintf(os.Stderr, "bench: %s: %v\n", role, err)
			os.Exit(1)
		}
		return
	}
	if name := os.Getenv(simulationVariable); name != "" {
		runSimulation(name)
	}
	asJSON := flag.Bool("json", false, "print JSON")
	profiles := flag.String("profiles", "", "write each process's CPU profile to this `folder`")
	flag.Func("nodes", "run suite discovery on just one network, of this `size`", func(text string) (err error) {
		networkSizes = []int{0}
		networkSizes[0], err = strconv.Atoi(text)
		return err
	})
	flag.Func("part", "run just the part of suite standing that has this `name`", keepStandingPart)
	flag.StringVar(&keptFolder, "keep", "", "keep the nodes that suite scale builds in this `folder`, or start from those that are there")
	flag.StringVar(&givenProgram, "program", "", "time the souk at this `path`, in place of one built from the source")
	small := flag.Bool("small", false, "run suites scale and tasks at a tenth of their sizes, and suite gateway with shorter rounds")
	flag.Parse()
	if *small {
		hubDevices, queuedTasks = hubDevices/10, queuedTasks/10
		largeSize = size{largeSize.rows / 10, largeSize.ratings / 10, largeSize.tools / 10}
		gatewayMillis, largeResult = gatewayMillis/3, largeResult/4
	}
	names, known := flag.Args(), slices.Sorted(maps.Keys(suites))
	if len(names) == 0 {
		names = known
	}
	for _, name := range names {
		if suites[name] == nil {
			fmt.Fprintf(os.Stderr, "bench: there is no suite %q; choose from %s\n", name, strings.Join(known, ", "))
			os.Exit(2)
		}
	}

	var rows []row
	for _, name := range names {
		fmt.Fprintf(os.Stderr, "running %s\n", name)
		measured, err := runSuite(suites[name], *profiles)
		if err != nil {
			fmt.Fprintf(os.Stderr, "bench: %s: %v\n", name, err)
			os.Exit(1)
		}
		for _, r := range measured {
			r.Name = name + ": " + r.Name
			rows = append(rows, r)
		}
	}
	if *asJSON {
		json.MarshalWrite(os.Stdout, rows, jsontext.Multiline(true))
		fmt.Println()
		return
	}
	table := tabwriter.NewWriter(os.Stdout, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, "NAME\tOURS\tBASELINE\tRATIO\tTARGET\t")
	for _, r := range rows {
		fmt.Fprintf(table, "%s\t%.5g %s\t%.5g %s\t%.2fx\t%s\t\n", r.Name, r.Ours, r.Unit, r.Baseline, r.Unit, r.Ratio, r.verdict())
	}
	table.Flush()
}
