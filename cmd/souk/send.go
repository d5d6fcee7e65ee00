package main

import (
	"bytes"
	"fmt"
	"io"
	"os"
	"strings"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/spf13/cobra"

	"github.com/souk/souk/internal/api"
	"github.com/souk/souk/internal/front/control"
	"github.com/souk/souk/internal/textfile"
	"github.com/souk/souk/node/mail"
	"github.com/souk/souk/protocol"
	"github.com/souk/souk/protocol/msg"
)

func (c *cli) sendMessage() *cobra.Command {
	var request api.SendRequest
	var asText bool
	var expires, wait time.Duration
	command := &cobra.Command{
		Use:   "send KEY|DID|group:NAME JSON|- [--text] [--type WORD] [--id ID] [--expires D] [--wait D]",
		Short: "Send a signed message to a node, a device or a group",
		Long: `Send a JSON object, and say whether it was delivered or is queued. For a recipient
that is away the node goes on trying, also after a restart, for 7 days of its running.`,
		Example: "  souk send laptop '{\"door\": \"open\"}'\n  souk send group:home --text 'Dinner is ready'",
		Args:    takes(2, 2),
	}
	flags := command.Flags()
	flags.BoolVar(&asText, "text", false, `take plain text, and send it as {"text": …}`)
	flags.StringVar(&request.Type, "type", "message", "a `word` for the recipient to sort messages by")
	flags.StringVar(&request.ID, "id", "", "the message's `id`, so that sending it again is safe")
	flags.DurationVar(&expires, "expires", 0, "give up after this `time`, such as 10m")
	flags.DurationVar(&wait, "wait", 0, "wait up to this `time` for recipients that are away, and fail unless all have it")
	command.RunE = func(_ *cobra.Command, args []string) error {
		if flags.Changed("expires") && expires < time.Second || flags.Changed("wait") && wait < time.Millisecond {
			return misusef("--expires is at least 1s, and --wait at least 1ms")
		}
		payload, err := messagePayload(args[1], asText)
		if err != nil {
			return err
		}
		request.To, request.ExpiresMS, request.WaitMS = args[0], expires.Milliseconds(), wait.Milliseconds()
		c.progress.say("sending")
		report, err := control.Stream(command.Context(), c.dir, api.Send, request, bytes.NewReader(payload), os.Stdout)
		if err != nil {
			return err
		}
		var left []mail.Delivery
		for _, d := range report.Deliveries {
			if d.State != mail.Delivered {
				left = append(left, d)
			}
		}
		err = c.show(report, func() { c.printReport(report, left) })
		if err == nil && wait > 0 && len(left) > 0 {
			return errReported
		}
		return err
	}
	return command
}

func messagePayload(arg string, asText bool) (payload []byte, err error) {
	var from io.Reader = strings.NewReader(arg) // which may be "$(cat FILE)", with its byte order mark
	if arg == "-" {
		from = os.Stdin
	}
	if payload, err = textfile.ReadFrom(from, "the message", msg.MaxSize); err != nil {
		return nil, err
	}
	if asText {
		if payload, err = json.Marshal(map[string]string{"text": string(payload)}); err != nil {
			return nil, protocol.Malformed.Errorf("the message is not valid UTF-8 text")
		}
	} else if start := bytes.TrimSpace(payload); len(start) > 0 && start[0] != '{' {
		return nil, protocol.Malformed.Errorf("a message is a JSON object, which starts with {, but this starts with %.20q", start).
			WithHint("for plain words, add --text; for a file, give - and then < FILE")
	}
	return bytes.TrimSpace(payload), textfile.CheckJSON("the message", payload)
}

func (c *cli) printReport(r *mail.Report, left []mail.Delivery) {
	_, toGroup := r.To.Group()
	switch {
	case toGroup:
		fmt.Printf("Delivered %s to %d of %s.\n", r.ID, len(r.Deliveries)-len(left), plural(len(r.Deliveries), "recipient"))
		if len(left) > 0 {
			printDeliveries(left)
		}
	case r.State == mail.Delivered:
		fmt.Printf("Delivered %s.\n", r.ID)
	default:
		fmt.Printf("Queued %s: %s\n", r.ID, whyUndelivered(left[0]))
	}
	if r.State == mail.Queued {
		c.note("The node goes on trying; see `souk outbox`.")
	}
}

func whyUndelivered(d mail.Delivery) string {
	if d.Problem == nil {
		return "no answer yet"
	}
	return line(d.Problem.Error())
}

// shortDID spells a DID as the other commands spell a key, if it can be one.
func shortDID(did msg.DID) string {
	if key, ok := did.Key(); ok {
		return key.Short()
	}
	return did.Short()
}

func printDeliveries(all []mail.Delivery) {
	rows := [][]string{{"MESSAGE", "SENT", "TO", "STATE", "WHY"}}
	for _, d := range all {
		to := shortDID(d.Recipient)
		if d.Devices {
			to = "the devices of " + to
		}
		if _, toGroup := d.To.Group(); toGroup {
			to += " in " + string(d.To)
		}
		rows = append(rows, []string{d.ID, d.Sent.Local().Format(time.DateTime), to, string(d.State), whyUndelivered(d)})
	}
	printTable(os.Stdout, rows)
}

func (c *cli) outbox() *cobra.Command {
	command := &cobra.Command{
		Use:   "outbox [cancel ID]",
		Short: "List the messages that are queued, and the latest that failed",
		Args:  takes(0, 0),
		RunE: func(command *cobra.Command, _ []string) error {
			all, err := control.Do(command.Context(), c.dir, api.Outbox, api.None{})
			if err != nil {
				return err
			}
			return c.show(all, func() {
				if len(all) == 0 {
					c.note("No message is queued, and none has failed.")
					return
				}
				printDeliveries(all)
			})
		},
	}
	command.AddCommand(&cobra.Command{
		Use:   "cancel ID",
		Short: "Stop trying to deliver a message",
		Args:  takes(1, 1),
		RunE: func(command *cobra.Command, args []string) error {
			left, err := control.Do(command.Context(), c.dir, api.CancelMessage, api.IDRequest{ID: args[0]})
			if err != nil {
				return err
			}
			return c.show(left, func() { fmt.Printf("Cancelled %s for %s.\n", left[0].ID, plural(len(left), "recipient")) })
		},
	})
	return command
}
