package main

import (
	"fmt"
	"os"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/souk/souk/internal/api"
	"github.com/souk/souk/internal/front/control"
	"github.com/souk/souk/protocol/ahp"
)

func (c *cli) receipt() *cobra.Command {
	var request api.ReceiptRequest
	command := &cobra.Command{
		Use:   "receipt ID|last [--chain] [--publish]",
		Short: "Fetch and verify a receipt",
		Long: `Fetch a receipt from the ledger, or else from the DHT, and verify it.
Its id is a secret: whoever you tell it to can read the receipt once it is published.`,
		Args:              takes(1, 1),
		ValidArgsFunction: first(cobra.FixedCompletions([]string{"last"}, cobra.ShellCompDirectiveNoFileComp)),
	}
	command.Flags().BoolVar(&request.Chain, "chain", false, "also fetch every receipt that it rests on")
	command.Flags().BoolVar(&request.Publish, "publish", false, "seal it into the DHT, and keep it there for 30 days")

	command.RunE = func(_ *cobra.Command, args []string) error {
		request.ID = args[0]
		c.progress.say("fetching the receipt")
		found, failure := control.Do(command.Context(), c.dir, api.Receipt, request)
		if len(found.Receipts) == 0 || failure != nil && c.json {
			return failure
		}
		chain := map[ahp.ReceiptID]*ahp.Receipt{}
		var top *ahp.Receipt
		for i, raw := range found.Receipts {
			receipt, err := ahp.OpenReceipt(raw)
			if err != nil {
				return err
			}
			if chain[receipt.ID] = receipt; i == 0 {
				top = receipt
			}
		}
		if request.Publish && failure == nil {
			c.note("Published: %s stored it.", plural(found.StoredBy, "peer"))
		}
		var err error
		if request.Chain {
			err = c.show(found.Receipts, func() { printChain(chain, top.ID, "", "", map[ahp.ReceiptID]bool{}) })
		} else {
			err = c.show(top, func() { printReceipt(top) })
		}
		if err != nil {
			return err
		}
		return failure
	}
	return command
}

func printReceipt(r *ahp.Receipt) {
	rows := [][]string{
		{"Receipt", string(r.ID) + " (verified)"},
		{"Tool", ahp.ToolName(r.Tool)},
		{"Provider", r.Provider.String()},
		{"Consumer", r.Consumer.String()},
		{"Time", time.Unix(r.Time, 0).Format(time.DateTime + " MST")},
		{"Request", fmt.Sprintf("%s, %s", size(r.Usage.In), r.RequestHash)},
		{"Result", fmt.Sprintf("%s, %s", size(r.Usage.Out), r.ResponseHash)},
		{"Amount", r.Charge().String() + " sat"},
		{"Settlement", string(r.Settlement)},
	}
	if r.Error != "" {
		rows = append(rows, []string{"Error", string(r.Error)})
	}
	for _, input := range r.Inputs {
		rows = append(rows, []string{"Input", string(input)})
	}
	printTable(os.Stdout, rows)
}

// printChain draws a receipt and its inputs as a tree.
func printChain(chain map[ahp.ReceiptID]*ahp.Receipt, id ahp.ReceiptID, branch, trunk string, drawn map[ahp.ReceiptID]bool) {
	r := chain[id]
	switch {
	case r == nil:
		fmt.Printf("%s%s  not found\n", branch, id)
		return
	case drawn[id]:
		fmt.Printf("%s%s  as above\n", branch, id)
		return
	}
	drawn[id] = true
	fmt.Printf("%s%s  %s\n", branch, id, line(strings.TrimSpace(fmt.Sprintf("%s by %s for %s, %v sat %s",
		ahp.ToolName(r.Tool), r.Provider.Short(), r.Consumer.Short(), r.Charge(), r.Error))))
	for i, input := range r.Inputs {
		if i < len(r.Inputs)-1 {
			printChain(chain, input, trunk+"├─ ", trunk+"│  ", drawn)
		} else {
			printChain(chain, input, trunk+"└─ ", trunk+"   ", drawn)
		}
	}
}
