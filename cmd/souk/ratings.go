package main

import (
	"cmp"
	"fmt"
	"io"
	"os"

	"github.com/spf13/cobra"

	"github.com/souk/souk/internal/api"
	"github.com/souk/souk/internal/api/ratingfile"
	"github.com/souk/souk/internal/front/control"
	"github.com/souk/souk/protocol"
)

func (c *cli) ratings() *cobra.Command {
	command := &cobra.Command{
		Use:   "ratings export|import",
		Short: "Carry ratings to or from a file",
	}
	command.AddCommand(c.exportRatings(), c.importRatings())
	return command
}

func (c *cli) exportRatings() *cobra.Command {
	var request api.ExportRequest
	command := &cobra.Command{
		Use:   "export [FILE|-] [--receipts]",
		Short: "Write the ratings that this node holds",
		Long: `Write the ratings and complaints that this node holds for its network, one signed record
a line, to FILE or else to standard output. Those of private tools are never written.

FILE is written whole or not at all, and replaces only an earlier export or an empty file.`,
		Example: "  souk ratings export ratings.jsonl\n  souk ratings export | jq .rating.score",
		Args:    takes(0, 1),
	}
	command.Flags().BoolVar(&request.Receipts, "receipts", false, "also those anchored to a receipt, which is private")
	command.RunE = func(_ *cobra.Command, args []string) error {
		var result struct {
			File string `json:"file"`
			api.Exported
		}
		export := func(w io.Writer) (err error) {
			result.Exported, err = control.Stream(command.Context(), c.dir, api.ExportRatings, request, nil, w)
			return err
		}
		if len(args) == 0 || args[0] == "-" {
			var out io.Writer = os.Stdout
			if isTerminal(os.Stdout) {
				out = &screenWriter{before: c.progress.stop}
			}
			err := export(out)
			if err == nil && result.Ratings == 0 {
				c.note("This node holds no ratings to export.")
			}
			return err
		}
		if result.File = args[0]; result.File == "" {
			return misusef("the file's name is empty")
		}
		c.progress.say("exporting")
		if err := ratingfile.Save(result.File, request.Receipts, export); err != nil {
			return err
		}
		if request.Receipts {
			c.note("Any receipts in the file are private: give it only to those who may see those calls.")
		}
		return c.show(result, func() { fmt.Printf("Exported %s to %s.\n", plural(result.Ratings, "rating"), line(result.File)) })
	}
	return command
}

func (c *cli) importRatings() *cobra.Command {
	return &cobra.Command{
		Use:   "import FILE|-",
		Short: "Check and take the ratings in a file",
		Long: `Check each rating and complaint in an export of up to 1 GiB, and take the good ones.
The file may be indented, or be one JSON list. The exit code is 1 if any record is invalid.

Imported ratings spread to this network, but for those anchored to a receipt. They count
only as any others do: ` + "`souk help standing`" + ` says how.`,
		Example: "  souk ratings import ratings.jsonl",
		Args:    takes(1, 1),
		RunE: func(command *cobra.Command, args []string) (err error) {
			file := os.Stdin
			if args[0] != "-" {
				if file, err = ratingfile.Open(args[0]); err != nil {
					return err
				}
				defer file.Close()
			}
			c.progress.say("importing")
			imported, failure := control.Stream(command.Context(), c.dir, api.ImportRatings, api.None{}, file, io.Discard)
			if failure != nil && (c.json || imported.Added == 0) {
				return failure
			}
			err = c.show(imported, func() { c.printImported(imported) })
			if err = cmp.Or(failure, err); err == nil && imported.Invalid > 0 {
				return errReported
			}
			return err
		},
	}
}

func (c *cli) printImported(imported api.Imported) {
	for _, refusal := range imported.Refusals {
		place := fmt.Sprintf("line %d", refusal.Line)
		if refusal.Record > refusal.Line { // so several share a line
			place += fmt.Sprintf(", record %d", refusal.Record)
		}
		c.note("%s: %s", place, protocol.Printable(refusal.Problem.Error(), 300))
	}
	if more := imported.Refused - len(imported.Refusals); more > 0 {
		c.note("and %d more", more)
	}
	fmt.Printf("Added %s; %d already held; %d refused.\n", plural(imported.Added, "rating"), imported.Held, imported.Refused)
	if imported.Added > 0 {
		fmt.Println("Imported ratings spread to this network, but for any anchored to a receipt.")
	}
	if noRoom := imported.Refused - imported.Invalid; noRoom > 0 {
		c.note("hint: there was no room for %s; raters that have a voice with you get more, so trust yours and import again", plural(noRoom, "valid rating"))
	}
}
