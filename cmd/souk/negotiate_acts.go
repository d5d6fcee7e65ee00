package main

import (
	"fmt"
	"os"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"github.com/souk/souk/internal/api"
	"github.com/souk/souk/internal/front/control"
	"github.com/souk/souk/internal/textfile"
	"github.com/souk/souk/node/negotiate"
	"github.com/souk/souk/protocol/anp"
)

// acts are the commands that do something in a negotiation.
func (c *cli) acts() []*cobra.Command {
	reason := func(r *api.ActRequest, words []string) error {
		r.Text = strings.Join(words, " ")
		return nil
	}
	return []*cobra.Command{
		c.propose(api.Offer, false, &cobra.Command{
			Use:   "offer SESSION FILE|--tool T --quantity N --price P",
			Short: "Make an offer, in place of any that stands",
			Long:  "Make an offer: one of ANP's offer documents, or a price in sat for one tool. It must keep to your mandate.",
			Example: `  souk negotiate offer 5f1c --tool upper --quantity 1000 --price 0.5 --months 3
  souk negotiate offer 5f1c offer.json`,
		}),
		c.propose(api.Counter, true, &cobra.Command{
			Use:     "counter SESSION FILE|[--tool T] [--quantity N] [--price P]",
			Short:   "Answer the latest offer with another",
			Long:    "Answer the latest offer with a document of your own, or with the same offer but for the flags that you give.",
			Example: "  souk negotiate counter 5f1c --price 0.8",
		}),
		c.say(),
		c.act(api.Decline, reason, &cobra.Command{
			Use: "decline SESSION [REASON]", Short: "Turn down the offer that stands, or take back yours", Args: takes(1, -1),
		}),
		c.accept(),
		c.act(api.CloseNegotiation, reason, &cobra.Command{
			Use: "close SESSION [REASON]", Short: "End a negotiation; a deal stays in force", Args: takes(1, -1),
		}),
	}
}

type actOp = api.Op[api.ActRequest, *api.Acted]

// act completes a command. fill reads the arguments after the session.
func (c *cli) act(op actOp, fill func(*api.ActRequest, []string) error, command *cobra.Command) *cobra.Command {
	if command.ValidArgsFunction == nil {
		command.ValidArgsFunction = first(c.completeSessions)
	}
	command.RunE = func(_ *cobra.Command, args []string) error {
		request := api.ActRequest{Session: args[0]}
		if err := fill(&request, args[1:]); err != nil {
			return err
		}
		c.progress.say("sending")
		acted, err := control.Do(command.Context(), c.dir, op, request)
		if err != nil {
			return err
		}
		return c.show(acted, func() {
			if acted.Fate == negotiate.Queued {
				fmt.Println("The other side does not have this yet. It is kept, and goes when it can.")
				if acted.Delay != "" {
					c.note("Why: %s", line(acted.Delay))
				}
				return
			} else if acted.Seq > 0 {
				fmt.Printf("That is event %d. ", acted.Seq)
			}
			fmt.Println(standingOf(acted.Session))
		})
	}
	return command
}

func (c *cli) propose(op actOp, counter bool, command *cobra.Command) *cobra.Command {
	var terms api.Terms
	flags := command.Flags()
	flags.StringVar(&terms.Tool, "tool", "", "the `name` of the vendor's tool")
	flags.Func("quantity", "up to `N` calls, or N of --per", func(text string) error {
		n, err := strconv.ParseInt(text, 10, 64)
		terms.Quantity = &n
		return wholeNumber(err)
	})
	flags.StringVar(&terms.Price, "price", "", "`P` sat for each")
	flags.StringVar(&terms.Per, "per", "", "the `unit` of a metered price, such as 1000_tokens (default a call)")
	flags.Func("months", "the price holds for `N` months (default 1)", func(text string) error {
		n, err := strconv.Atoi(text)
		terms.Months = &n
		return wholeNumber(err)
	})
	flags.StringVar(&terms.Expires, "expires", "", "the offer stands for this `duration` (default 7d)")
	flags.StringVar(&terms.Note, "note", "", "`text` to go with the offer")
	command.Args = takes(1, 2)
	command.ValidArgsFunction = func(command *cobra.Command, args []string, typed string) ([]string, cobra.ShellCompDirective) {
		if len(args) > 0 {
			return nil, cobra.ShellCompDirectiveDefault
		}
		return c.completeSessions(command, args, typed)
	}
	return c.act(op, func(r *api.ActRequest, file []string) (err error) {
		if r.Terms = terms; len(file) > 0 && terms != (api.Terms{}) {
			return misusef("give a file or flags, not both")
		} else if len(file) > 0 {
			r.File, err = readDocument(file[0])
		} else if err = terms.Check(counter); err != nil {
			return misuse{err}
		}
		return err
	}, command)
}

func wholeNumber(err error) error {
	if err != nil {
		return misusef("it must be a whole number")
	}
	return nil
}

func (c *cli) accept() *cobra.Command {
	command := &cobra.Command{
		Use:   "accept SESSION [--offer SEQ]",
		Short: "Sign a deal for the offer that stands",
		Long: `Sign a deal for the offer that stands. It binds once the other side has signed it too.
If the log or an approval has shown you an offer, and you have not countered or declined it,
a newer one is not accepted in its place.`,
		Args: takes(1, 1),
	}
	offer := command.Flags().Int("offer", 0, "only the offer in the event with this `number`")
	return c.act(api.Accept, func(r *api.ActRequest, _ []string) error {
		if r.Offer = *offer; r.Offer < 1 && command.Flags().Changed("offer") {
			return misusef("events are numbered from 1")
		}
		return nil
	}, command)
}

func (c *cli) say() *cobra.Command {
	command := &cobra.Command{
		Use:     "say SESSION TEXT...|- [--subject S]",
		Short:   "Send a message",
		Example: `  souk negotiate say 5f1c "Could you do better for a year?"`,
		Args:    takes(2, -1),
	}
	subject := command.Flags().String("subject", "", "the message's `subject`")
	return c.act(api.Say, func(r *api.ActRequest, words []string) error {
		if r.Subject, r.Text = *subject, strings.Join(words, " "); r.Text != "-" {
			return nil
		}
		text, err := textfile.ReadFrom(os.Stdin, "standard input", anp.MaxPayload)
		r.Text = strings.TrimSpace(strings.ReplaceAll(string(text), "\r\n", "\n"))
		return err
	}, command)
}
