package main

import (
	"context"
	"fmt"
	"os"
	"strings"
	"time"

	qr "github.com/piglig/go-qr"
	"github.com/spf13/cobra"

	"github.com/souk/souk/internal/api"
	"github.com/souk/souk/internal/config"
	"github.com/souk/souk/internal/front/control"
	"github.com/souk/souk/node/pay/cashu"
	"github.com/souk/souk/protocol"
)

func (c *cli) ecashCommands() []*cobra.Command {
	var r api.EcashRequest
	var noWait bool
	sub := func(use, short string, args int, run func(ctx context.Context, args []string) error) *cobra.Command {
		return &cobra.Command{Use: use, Short: short, Args: takes(args, args),
			RunE: func(command *cobra.Command, args []string) error { return run(command.Context(), args) }}
	}
	withAmount := func(run func(context.Context) error) func(context.Context, []string) error {
		return func(ctx context.Context, args []string) (err error) {
			if r.Amount, err = config.ParseSat(args[0]); err != nil {
				return misuse{err}
			}
			return run(ctx)
		}
	}

	add := sub("add-mint URL", "Trust a Cashu mint with your money, and take its ecash", 1, func(ctx context.Context, args []string) error {
		return changeEcash(ctx, c, api.AddMint, api.EcashRequest{Mint: args[0]}, func(protocol.Amount) string { return "Added the mint." })
	})
	remove := sub("remove-mint URL", "Stop using a mint at which you have nothing", 1, func(ctx context.Context, args []string) error {
		r.Mint = args[0]
		return changeEcash(ctx, c, api.RemoveMint, r, func(protocol.Amount) string { return "Removed the mint." })
	})
	remove.Flags().BoolVar(&r.WriteOff, "write-off", false, "book the ecash that is left there as lost")
	fund := sub("fund N", "Buy N sat of ecash, by paying a Lightning invoice", 1, withAmount(func(ctx context.Context) error { return c.fund(ctx, r, noWait) }))
	fund.Flags().BoolVar(&noWait, "no-wait", false, "show the invoice and return; the node collects the ecash when it is paid")
	send := sub("send N", "Take out a token that brings its receiver N sat", 1, withAmount(func(ctx context.Context) error { return c.sendEcash(ctx, r) }))
	for _, command := range []*cobra.Command{fund, send} {
		command.Flags().StringVar(&r.Mint, "mint", "", "use the mint at this `URL`")
	}
	return []*cobra.Command{
		add, remove, sub("mints", "List your mints", 0, c.listMints), fund,
		sub("receive TOKEN|-", "Put a Cashu token into the wallet; - reads it from standard input", 1, c.receiveEcash),
		send, sub("sent", "List the tokens that you sent and nobody has claimed", 0, c.listSent),
		sub("take-back ID", "Put a token that nobody has claimed back into the wallet", 1, func(ctx context.Context, args []string) error {
			return changeEcash(ctx, c, api.TakeBack, api.EcashRequest{ID: args[0]}, brought("Took back"))
		}),
		sub("check", "Compare your ecash with what its mints say", 0, c.checkEcash),
		sub("seed", "Show the words from which your ecash can be restored", 0, c.showSeed),
		sub("restore-seed", "Restore ecash from the words on standard input", 0, c.restoreSeed),
	}
}

func brought(verb string) func(protocol.Amount) string {
	return func(a protocol.Amount) string { return fmt.Sprintf("%s %v sat.", verb, a) }
}

// changeEcash runs an operation, and says what it did and where the ecash is.
func changeEcash[Request any](ctx context.Context, c *cli, op api.Op[Request, *api.EcashChange], r Request, done func(protocol.Amount) string) error {
	c.progress.say("asking the mint")
	change, err := control.Do(ctx, c.dir, op, r)
	if err != nil {
		return err
	}
	return c.show(change, func() {
		fmt.Println(done(change.Amount))
		c.printMints(change.Mints)
	})
}

func (c *cli) printMints(mints []cashu.Holding) {
	if len(mints) == 0 {
		c.note("The node has no mint. `souk wallet add-mint URL` adds one, and finds any ecash that the seed has there.")
	}
	for _, h := range mints {
		fmt.Printf("You have %v sat at %s\n", h.Amount, line(h.Mint))
	}
}

func (c *cli) listMints(ctx context.Context, _ []string) error {
	mints, err := control.Do(ctx, c.dir, api.Mints, api.None{})
	if err != nil {
		return err
	}
	return c.show(mints, func() { c.printMints(mints) })
}

// fund prints the invoice as its result, so that a script has it while the command waits.
func (c *cli) fund(ctx context.Context, r api.EcashRequest, noWait bool) error {
	f, err := control.Do(ctx, c.dir, api.Fund, r)
	if err != nil {
		return err
	}
	err = c.show(f, func() {
		if code, err := qr.EncodeText(strings.ToUpper(f.Invoice), qr.Low); err == nil { // unless it is too long for one
			c.note("%s", drawQR(code, isTerminal(os.Stderr)))
		}
		fmt.Println(line(f.Invoice))
		c.note("Pay this invoice for %v sat before %s. The node collects the ecash even if you stop this command.", f.Amount, f.Expires.Local().Format(time.DateTime))
	})
	if err != nil || noWait {
		return err
	}
	c.progress.say("waiting for the payment")
	if _, err = control.Do(ctx, c.dir, api.AwaitFunding, *f); err == nil {
		c.note("Received %v sat.", f.Amount)
	}
	return err
}

func (c *cli) receiveEcash(ctx context.Context, args []string) (err error) {
	token := args[0]
	if token == "-" {
		if token, err = c.readPasted(ctx, "the token"); err != nil {
			return err
		}
	}
	return changeEcash(ctx, c, api.ReceiveEcash, api.EcashRequest{Token: token}, brought("Received"))
}

func (c *cli) sendEcash(ctx context.Context, r api.EcashRequest) error {
	c.progress.say("asking the mint")
	token, err := control.Do(ctx, c.dir, api.SendEcash, r)
	if err != nil {
		return err
	}
	defer c.warnIfShort(ctx)
	return c.show(token, func() {
		fmt.Println(token.Token)
		c.note("Whoever has this token can claim %v sat. Until then, `souk wallet take-back %s` undoes it.", token.Amount, token.ID)
	})
}

func (c *cli) listSent(ctx context.Context, _ []string) error {
	c.progress.say("asking the mint")
	sent, err := control.Do(ctx, c.dir, api.SentEcash, api.None{})
	if err != nil {
		return err
	}
	return c.show(sent, func() {
		if len(sent) == 0 {
			c.note("No token is waiting to be claimed.")
		}
		for _, t := range sent {
			fmt.Printf("%s  %s  %v sat of %s\n%s\n", t.ID, t.Time.Local().Format(time.DateTime), t.Amount, line(t.Mint), t.Token)
		}
	})
}

func (c *cli) checkEcash(ctx context.Context, _ []string) error {
	c.progress.say("asking the mints")
	checked, err := control.Do(ctx, c.dir, api.CheckEcash, api.None{})
	if err != nil {
		return err
	}
	return c.show(checked, func() {
		if checked == (cashu.Checked{}) {
			fmt.Println("The wallet agrees with its mints.")
		} else {
			fmt.Printf("%v sat had been spent elsewhere, and %v sat were found from the seed.\n", checked.Lost, checked.Found)
		}
	})
}

func (c *cli) showSeed(ctx context.Context, _ []string) error {
	seed, err := control.Do(ctx, c.dir, api.Seed, api.None{})
	if err != nil {
		return err
	}
	return c.show(seed, func() {
		fmt.Println(seed.Words)
		c.note("Whoever has these words can spend your ecash. Keep them, with the addresses in `souk wallet mints`.")
	})
}

func (c *cli) restoreSeed(ctx context.Context, _ []string) error {
	words, err := c.readPasted(ctx, "the words")
	if err != nil {
		return err
	}
	return changeEcash(ctx, c, api.RestoreSeed, api.SeedWords{Words: words}, brought("The seed is the wallet's now. Found"))
}
