package main

import (
	"cmp"
	"fmt"

	"github.com/go-json-experiment/json/jsontext"
	"github.com/spf13/cobra"

	"github.com/souk/souk/internal/api"
	"github.com/souk/souk/internal/front/control"
	"github.com/souk/souk/protocol/anp"
)

const starterMandate = `{
  "party": "A Souk node",
  "agent": {"name": "Souk %s agent", "declared_ai": true},
  "may_discuss": ["price", "quantity", "term"],
  "may_disclose": [%q],
  "will_not_disclose": ["private limits"],
  "offer_authority": "bind_with_human_approval",
  "private": {
    %q: null,
    "max_quantity": null,
    "max_term_months": null,
    "confidential": []
  }
}
`

func (c *cli) starter() *cobra.Command {
	var side anp.Actor
	command := &cobra.Command{
		Use:     "starter [--as buyer|vendor]",
		Short:   "Print a mandate to start from",
		Long:    "Print a mandate to start from. It works as it is, and has no limits until you put numbers for its nulls.",
		Example: "  souk negotiate starter --as vendor > mandate.json",
		Args:    takes(0, 0),
		RunE: func(*cobra.Command, []string) error {
			discloses, limit := "expected usage", "price_ceiling"
			if side == anp.Vendor {
				discloses, limit = "list prices", "price_floor"
			}
			_, err := fmt.Printf(starterMandate, cmp.Or(side, anp.Buyer).Word(), discloses, limit)
			return err
		},
	}
	sideFlag(command, &side, "your `side`: buyer (the default) or vendor")
	return command
}

func (c *cli) mandate() *cobra.Command {
	var request api.MandateRequest
	command := &cobra.Command{
		Use:   "mandate [FILE|--remove] [--as buyer|vendor]",
		Short: "Say what may be offered and disclosed, or see that",
		Long: `Give the node a mandate, or with no file show those that it has. It then answers
those who open a negotiation from the other side. Without --as it serves both sides.

The file is ANP's envelope, which the other side reads, and a member "private", which
never leaves the node. Its limits bind your agents and your own commands. A negotiation
keeps the mandate that it opened with. ` + "`souk negotiate starter`" + ` prints one to edit.`,
		Example: "  souk negotiate mandate mandate.json --as vendor",
		Args:    takes(0, 1),
	}
	sideFlag(command, &request.As, "only for this `side`: buyer or vendor")
	command.Flags().BoolVar(&request.Remove, "remove", false, "take part in no new negotiations")
	command.RunE = func(_ *cobra.Command, args []string) (err error) {
		if len(args) > 0 && request.Remove {
			return misusef("give a file or --remove, not both")
		} else if len(args) > 0 {
			if request.File, err = readDocument(args[0]); err != nil {
				return err
			}
		}
		files, err := control.Do(command.Context(), c.dir, api.Mandates, request)
		if err != nil {
			return err
		}
		sides := "buyer and as vendor"
		if request.As != "" {
			sides = request.As.Word()
		}
		return c.show(files, func() {
			switch {
			case request.Remove:
				fmt.Printf("The node has no mandate as %s. Negotiations that are open go on.\n", sides)
			case request.File != nil:
				fmt.Printf("That is the node's mandate as %s, for negotiations from now on.\n", sides)
			default:
				printMandates(files, request.As)
			}
		})
	}
	return command
}

func printMandates(files map[string]jsontext.Value, only anp.Actor) {
	for _, side := range []anp.Actor{anp.Buyer, anp.Vendor} {
		if file := files[side.Word()]; only != "" && side != only {
			continue
		} else if file == nil {
			fmt.Printf("As %s: none.\n", side.Word())
		} else {
			text, _ := encodeJSON(file, "") // the node has read it as JSON
			fmt.Printf("As %s: %s\n", side.Word(), text)
		}
	}
}
