package main

import (
	"fmt"
	"io"
	"os"

	"github.com/spf13/cobra"

	"github.com/souk/souk/internal/api"
	"github.com/souk/souk/internal/front/control"
	"github.com/souk/souk/internal/textfile"
	"github.com/souk/souk/node/pay/l402"
	"github.com/souk/souk/protocol"
	"github.com/souk/souk/protocol/bolt11"
)

const maxLNDFile = 64 << 10

func (c *cli) lightningCommands() []*cobra.Command {
	return []*cobra.Command{c.addLND(), c.removeLND(), c.payInvoice()}
}

func (c *cli) addLND() *cobra.Command {
	command := &cobra.Command{
		Use:   "add-lnd URL --macaroon FILE [--cert FILE]",
		Short: "Pay and be paid through your Lightning node",
		Long: `Pay and be paid through an lnd, in place of any other. URL is its REST API.
The node keeps a copy of the macaroon, so give it one that allows no more than it needs:

  lncli bakemacaroon --save_to souk.macaroon ` + l402.Permissions + `

To be paid and never pay, the first two are enough.`,
		Example: "  souk wallet add-lnd https://localhost:8080 --macaroon souk.macaroon --cert ~/.lnd/tls.cert",
		Args:    takes(1, 1),
	}
	macaroon := command.Flags().String("macaroon", "", "the `file` that holds lnd's macaroon")
	cert := command.Flags().String("cert", "", "lnd's tls.cert `file`, unless a public authority signed it")
	command.RunE = func(_ *cobra.Command, args []string) (err error) {
		if *macaroon == "" {
			return misusef("add-lnd needs --macaroon FILE")
		}
		lnd := l402.LND{URL: args[0]}
		if lnd.Macaroon, err = readMacaroon(*macaroon); err == nil && *cert != "" {
			lnd.Cert, err = textfile.Read(*cert, maxLNDFile)
		}
		if err == nil {
			err = c.needNode(command.Context())
		}
		if err != nil {
			return err
		}
		info, err := control.Do(command.Context(), c.dir, api.AddLND, lnd)
		if err != nil {
			return err
		}
		return c.show(info, func() {
			fmt.Printf("The node now uses lnd at %s, on %s.\n", line(info.URL), line(info.Network))
			c.note("Its macaroon need allow only: " + l402.Permissions)
		})
	}
	return command
}

// readMacaroon does not go through textfile, since lnd saves a macaroon in binary.
func readMacaroon(path string) ([]byte, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	raw, err := io.ReadAll(io.LimitReader(file, maxLNDFile+1))
	if len(raw) > maxLNDFile {
		return nil, protocol.TooLarge.Errorf("%s is too large to be a macaroon", path)
	}
	return raw, err
}

func (c *cli) removeLND() *cobra.Command {
	return &cobra.Command{
		Use:   "remove-lnd",
		Short: "Stop using your Lightning node, and forget its macaroon",
		Args:  takes(0, 0),
		RunE: func(command *cobra.Command, _ []string) error {
			gone, err := control.Do(command.Context(), c.dir, api.RemoveLND, api.None{})
			if err != nil {
				return err
			}
			return c.show(gone, func() {
				if gone.Removed {
					fmt.Println("The node no longer uses lnd.")
				} else {
					c.note("The node has no lnd.")
				}
			})
		},
	}
}

func (c *cli) payInvoice() *cobra.Command {
	return &cobra.Command{
		Use:   "pay INVOICE",
		Short: "Pay a Lightning invoice",
		Long: `Pay a Lightning invoice through lnd or, if there is none, from ecash. Fees are at most
10 sat and 1%, and no budget applies. It is safe to repeat: an invoice is paid once.`,
		Args: takes(1, 1),
		RunE: func(command *cobra.Command, args []string) error {
			invoice, err := bolt11.Parse(args[0])
			if err != nil {
				return err
			}
			paid, err := control.Do(command.Context(), c.dir, api.PayInvoice, api.InvoiceRequest{Invoice: invoice.Text})
			if err != nil {
				return err
			}
			defer c.warnIfShort(command.Context())
			return c.show(paid, func() {
				if paid.Already {
					c.note("This invoice was paid before, and nothing more has left.")
				}
				fmt.Printf("Paid %v sat, and %v in fees.\n", paid.Amount, paid.Fees)
				if paid.Preimage == "" {
					c.note("The mint gave no preimage to prove it.")
				} else {
					fmt.Println("Preimage:", line(paid.Preimage))
				}
			})
		},
	}
}
