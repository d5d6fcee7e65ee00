package main

import (
	"strings"

	"github.com/spf13/cobra"

	"github.com/souk/souk/internal/api"
	"github.com/souk/souk/internal/front/control"
)

func (c *cli) quote() *cobra.Command {
	command := &cobra.Command{
		Use:               "quote TOOL [name=text]... [name:=json]... [--data TEXT|@FILE|-]",
		Short:             "Show the most that a call would cost",
		Long:              "Show who would get a call, and the most that it would cost. Nothing of the call is sent.",
		Example:           "  souk quote ocr --data @page.png\n  souk quote llama3 prompt=Hello --max-tokens 200",
		Args:              takes(1, -1),
		ValidArgsFunction: first(c.completeTools),
	}
	read := callFlags(command)
	command.RunE = func(_ *cobra.Command, args []string) error {
		request, _, err := read(args)
		if err != nil {
			return err
		}
		c.progress.say("asking")
		q, err := control.Do(command.Context(), c.dir, api.Quote, request)
		if err != nil {
			return hintParams(err)
		}
		return c.show(q, func() {
			var sheet sheet
			sheet.add("Provider", called(api.Who{Key: q.Provider, Name: q.Name}))
			sheet.add("Price", q.Pricing.Words())
			if q.Deal != "" {
				sheet.add("By the deal", q.Deal)
			}
			sheet.add("At most", q.Ceiling.String()+" sat")
			if !q.Gateway.IsZero() {
				sheet.add("Gateway", called(api.Who{Key: q.Gateway, Name: q.GatewayName}))
				sheet.add("Its fee", "at most "+q.Fee.String()+" sat, out of the provider's share")
			}
			if q.Ceiling > 0 {
				sheet.add("Paid by", strings.Join(q.Rails, ", "))
			}
			sheet.print()
		})
	}
	return command
}
