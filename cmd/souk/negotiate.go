package main

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"strings"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/spf13/cobra"

	"github.com/souk/souk/internal/api"
	"github.com/souk/souk/internal/front/control"
	"github.com/souk/souk/internal/textfile"
	"github.com/souk/souk/protocol"
	"github.com/souk/souk/protocol/anp"
	"github.com/souk/souk/store"
)

func (c *cli) negotiate() *cobra.Command {
	command := &cobra.Command{
		Use:   "negotiate COMMAND",
		Short: "Agree on a price with another node",
		Long: `Negotiate in a signed log, by ANP/0.1. A deal that both nodes sign then sets the price of calls.
A node takes part only once it has a mandate. A SESSION is an id, or the start of one.`,
		Example: `  souk negotiate starter --as buyer > mandate.json     # then edit it
  souk negotiate mandate mandate.json --as buyer
  souk negotiate open laptop --as buyer
  souk negotiate offer SESSION --tool upper --quantity 1000 --price 0.5
  souk negotiate log SESSION
  souk negotiate accept SESSION`,
	}
	command.AddCommand(c.starter(), c.mandate(), c.openNegotiation())
	command.AddCommand(c.acts()...)
	command.AddCommand(c.negotiationLog(), c.listNegotiations(), c.forgetNegotiation(), c.orgHandle(), c.registrations())
	return command
}

// sideFlag adds --as.
func sideFlag(command *cobra.Command, side *anp.Actor, usage string) {
	command.Flags().Func("as", usage, func(text string) (err error) {
		*side, err = anp.ParseActor(text)
		return err
	})
	command.RegisterFlagCompletionFunc("as", cobra.FixedCompletions([]string{"buyer", "vendor"}, cobra.ShellCompDirectiveNoFileComp))
}

// readDocument reads a mandate or an offer, from standard input if the path is "-".
func readDocument(path string) (text []byte, err error) {
	switch path {
	case "":
		return nil, misusef("the file's name is empty")
	case "-":
		path = "standard input"
		text, err = textfile.ReadFrom(os.Stdin, path, anp.MaxPayload)
	default:
		text, err = textfile.Read(path, anp.MaxPayload)
	}
	if err != nil {
		return nil, err
	}
	return text, textfile.CheckJSON(path, text)
}

func (c *cli) openNegotiation() *cobra.Command {
	var request api.OpenRequest
	var side anp.Actor
	var mandate string
	command := &cobra.Command{
		Use:   "open KEY|URL --as vendor|buyer [--mandate FILE] [--org HANDLE|--sandbox]",
		Short: "Start a negotiation with a node, or with an ANP host",
		Long: `Start a negotiation with a node that has a mandate for the other side, or as vendor with
an ANP host at a URL. Without --as you are the buyer, unless your only mandate is as vendor.`,
		Example:           "  souk negotiate open laptop --as buyer\n  souk negotiate open https://buyer.example --as vendor --sandbox",
		Args:              takes(1, 1),
		ValidArgsFunction: first(c.completeKeys),
	}
	flags := command.Flags()
	sideFlag(command, &side, "your `side`: vendor or buyer")
	flags.StringVar(&mandate, "mandate", "", "use this `file` for this negotiation, in place of the node's mandate")
	flags.StringVar(&request.Org, "org", "", "at a URL: the `handle` that the buyer gave you")
	flags.BoolVar(&request.Sandbox, "sandbox", false, "at a URL: practise in the host's sandbox")
	command.RunE = func(_ *cobra.Command, args []string) (err error) {
		if request.With = args[0]; side != "" {
			request.As = side.Word()
		}
		if strings.Contains(request.With, "://") && (request.Org != "") == request.Sandbox {
			return misusef("a host at a URL needs one of --org HANDLE and --sandbox")
		}
		if flags.Changed("mandate") {
			if request.Mandate, err = readDocument(mandate); err != nil {
				return err
			}
		}
		c.progress.say("opening")
		n, err := control.Do(command.Context(), c.dir, api.OpenNegotiation, request)
		if err != nil {
			return err
		}
		return c.show(n, func() {
			fmt.Println(line(n.ID))
			c.note("Opened with %s. You are the %s.", counterpart(*n), n.As.Word())
			c.note("Next: souk negotiate offer %s --tool TOOL --quantity N --price P", shortID(n.ID))
		})
	}
	return command
}

func (c *cli) negotiationLog() *cobra.Command {
	var checkpoint string
	command := &cobra.Command{
		Use:   "log SESSION [--checkpoint FILE]",
		Short: "Show a negotiation as a conversation",
		Long: `Show a negotiation, with what changed from offer to offer and any overreach.
With --json it is ANP's log document, which anybody can verify.`,
		Example: `  souk negotiate log 5f1c --json --checkpoint checkpoint.json > log.json
  souk verify log.json --checkpoint checkpoint.json`,
		Args:              takes(1, 1),
		ValidArgsFunction: first(c.completeSessions),
	}
	command.Flags().StringVar(&checkpoint, "checkpoint", "", "also write the signed checkpoints and any deal to this `file`")
	command.RunE = func(_ *cobra.Command, args []string) error {
		saving := command.Flags().Changed("checkpoint")
		if saving && checkpoint == "" {
			return misusef("--checkpoint is empty")
		}
		c.progress.say("asking for news")
		t, err := control.Do(command.Context(), c.dir, api.NegotiationLog, api.IDRequest{ID: args[0]})
		if err == nil && saving {
			err = saveEvidence(checkpoint, anp.Evidence{Checkpoints: t.Checkpoints, Deal: t.Deal})
		}
		if err != nil {
			return err
		}
		if c.progress.stop(); t.Stale != "" {
			c.note("There may be more, since the other side could not be asked: %s", line(t.Stale))
		}
		if c.json {
			return printJSON(t.Log)
		}
		return printConversation(os.Stdout, t)
	}
	return command
}

// saveEvidence replaces only an earlier file of checkpoints, or an empty one.
func saveEvidence(path string, evidence anp.Evidence) error {
	old, err := textfile.Read(path, 2*anp.MaxPayload)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	} else if len(old) > 0 && json.Unmarshal(old, new(anp.Evidence), json.RejectUnknownMembers(true)) != nil {
		return protocol.Conflict.Errorf("%s holds something other than checkpoints", path).WithHint("give another name, or remove the file")
	}
	text, err := encodeJSON(evidence, "")
	if err != nil {
		return err
	}
	return store.WriteFile(path, append(text, '\n'))
}

func (c *cli) listNegotiations() *cobra.Command {
	return &cobra.Command{
		Use:   "list",
		Short: "List the negotiations",
		Args:  takes(0, 0),
		RunE: func(command *cobra.Command, _ []string) error {
			all, err := control.Do(command.Context(), c.dir, api.Negotiations, api.None{})
			if err != nil {
				return err
			}
			return c.show(all, func() {
				if len(all) == 0 {
					c.note("There are no negotiations. `souk help negotiate` says how to start one.")
					return
				}
				rows := [][]string{{"SESSION", "WITH", "YOU ARE", "STATUS", "EVENTS", "UPDATED"}}
				for _, n := range all {
					rows = append(rows, []string{n.ID, counterpart(n), n.As.Word(), briefly(n), fmt.Sprint(n.Events), n.Updated.Local().Format(time.DateTime)})
				}
				printTable(os.Stdout, rows)
			})
		},
	}
}

func (c *cli) forgetNegotiation() *cobra.Command {
	return &cobra.Command{
		Use:               "forget SESSION",
		Short:             "Delete the log of a negotiation that is over",
		Long:              "Delete the log of a negotiation that is closed or broken off. Its deal stays in force.",
		Args:              takes(1, 1),
		ValidArgsFunction: first(c.completeSessions),
		RunE: func(command *cobra.Command, args []string) error {
			gone, err := control.Do(command.Context(), c.dir, api.ForgetNegotiation, api.IDRequest{ID: args[0]})
			if err != nil {
				return err
			}
			return c.show(gone, func() { fmt.Printf("Forgot the negotiation %s.\n", line(gone.ID)) })
		},
	}
}

func (c *cli) completeSessions(command *cobra.Command, _ []string, _ string) ([]string, cobra.ShellCompDirective) {
	return completeFrom(c, command, api.Negotiations, func(all []api.Negotiation) (ids []string) {
		for _, n := range all {
			ids = append(ids, cobra.CompletionWithDesc(n.ID, counterpart(n)+", "+briefly(n)))
		}
		return ids
	})
}
