package main

import (
	"flag"
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
)

var update = flag.Bool("update", false, "write docs/commands.md anew")

const (
	referenceFile = "../../docs/commands.md"
	regenerate    = "go test ./cmd/souk -run TestCommandReference -update"
)

func TestCommandReference(t *testing.T) {
	want := reference(new(cli).root())
	if *update {
		if err := os.WriteFile(referenceFile, []byte(want), 0o644); err != nil {
			t.Fatal(err)
		}
	}
	if readPage(t, referenceFile) != want {
		t.Errorf("docs/commands.md is stale: run `%s`", regenerate)
	}
}

// readPage returns a page of the docs with Unix line ends, however it was checked out.
func readPage(t *testing.T, path string) string {
	t.Helper()
	text, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	return strings.ReplaceAll(string(text), "\r\n", "\n")
}

// reference returns all that `souk help` says, as one page of Markdown.
func reference(root *cobra.Command) string {
	var index, body strings.Builder
	for _, group := range root.Groups() {
		title := strings.TrimSuffix(group.Title, ":")
		fmt.Fprintf(&body, "\n## %s\n", title)
		var links []string
		for _, command := range root.Commands() {
			if command.GroupID == group.ID && command.IsAvailableCommand() {
				links = append(links, fmt.Sprintf("[%s](#souk-%[1]s)", command.Name()))
				writeCommand(&body, command)
			}
		}
		fmt.Fprintf(&index, "| %s | %s |\n", title, strings.Join(links, ", "))
	}
	var page strings.Builder
	fmt.Fprintf(&page, "# Commands\n\n<!-- Generated from the commands by `%s`. Do not edit. -->\n\n", regenerate)
	page.WriteString("This is what `souk help` says. [The command line](cli.md) has the exit codes, the forms of arguments, and what `--json` prints.\n\n")
	fmt.Fprintf(&page, "| For | Commands |\n|---|---|\n%s\nEvery command takes these flags:\n", &index)
	writeFlags(&page, root.PersistentFlags())
	return page.String() + body.String()
}

func writeCommand(page *strings.Builder, command *cobra.Command) {
	fmt.Fprintf(page, "\n### %s\n\n%s.\n\n", command.CommandPath(), asMarkdown(command.Short))
	// Help is laid out for a terminal, so it is shown as it is.
	fmt.Fprintf(page, "```text\n%s %s\n", command.Parent().CommandPath(), command.Use)
	if command.Long != "" {
		fmt.Fprintf(page, "\n%s\n", strings.TrimSpace(command.Long))
	}
	if command.Example != "" {
		fmt.Fprintf(page, "\nExamples:\n%s\n", command.Example)
	}
	page.WriteString("```\n")
	writeFlags(page, command.NonInheritedFlags())
	for _, sub := range command.Commands() {
		if sub.IsAvailableCommand() {
			writeCommand(page, sub)
		}
	}
}

func writeFlags(page *strings.Builder, flags *pflag.FlagSet) {
	head := "\n| Flag | Meaning |\n|---|---|\n"
	flags.VisitAll(func(f *pflag.Flag) {
		if f.Hidden || f.Name == "help" {
			return
		}
		value, usage := pflag.UnquoteUsage(f)
		name := strings.TrimSpace("--" + f.Name + " " + value)
		if f.Shorthand != "" {
			name = "-" + f.Shorthand + ", " + name
		}
		switch f.DefValue {
		case "", "false", "0", "0s", "[]":
		default:
			usage += " (default " + f.DefValue + ")"
		}
		cells := strings.NewReplacer("|", `\|`, "\n", " ")
		fmt.Fprintf(page, "%s| `%s` | %s |\n", head, cells.Replace(name), cells.Replace(asMarkdown(usage)))
		head = ""
	})
}

// asMarkdown keeps plain text from being read as emphasis or HTML.
var asMarkdown = strings.NewReplacer("*", `\*`, "<", `\<`).Replace
