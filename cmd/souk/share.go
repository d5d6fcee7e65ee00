package main

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"strings"

	"github.com/spf13/cobra"

	"github.com/souk/souk/internal/api"
	"github.com/souk/souk/internal/backend/command"
	"github.com/souk/souk/internal/config"
	"github.com/souk/souk/internal/front/control"
	"github.com/souk/souk/internal/textfile"
	"github.com/souk/souk/protocol"
	"github.com/souk/souk/protocol/ahp"
)

func (c *cli) share() *cobra.Command {
	var t config.Tool
	var schemaFile string
	share := &cobra.Command{
		Use:   "share NAME [FLAGS] [--mcp] -- COMMAND... | --url URL | --mcp-url URL | --openai URL",
		Short: "Share a command, an HTTP service, an MCP server or a model",
		Long: `Share a command, an HTTP service, an MCP server or a model server, now and after
every restart.

A command gets the call's body on standard input, or its parameters as JSON when
there is no body, and answers on standard output. {name} in its arguments stands
for that parameter. No shell is involved. It runs in this folder, and sees only
PATH, HOME, the locale and what --env names.

An MCP server's tools are called NAME.tool. A model server's models keep their names.`,
		Example: `  souk share upper --public --about "Turns text into capitals" -- tr a-z A-Z
  souk share weather --to alice --safe --url 'http://localhost:8080/forecast/{city}'
  souk share files --mcp --only read_text_file -- npx -y @modelcontextprotocol/server-filesystem .
  souk share ollama --openai http://localhost:11434 --price 2 --per 1000_tokens`,
		Args: takes(1, -1),
	}
	flags := share.Flags()
	flags.StringVar(&t.About, "about", "", "what it does, in the `words` that people will search for")
	flags.StringVar(&t.Type, "type", "", "its `category`, such as translation")
	flags.BoolVar(&t.Public, "public", false, "let everyone who can reach the node call it")
	flags.StringArrayVar(&t.To, "to", nil, "let this `key` call it, and show it to nobody else")
	flags.BoolVar(&t.Safe, "safe", false, "running a call twice does no harm")
	flags.StringVar((*string)(&t.Price), "price", "", "charge `N` sat for a call, or for each --per")
	flags.StringVar(&t.Per, "per", "", "meter calls by this `unit`: 1000_tokens, 1000000_bytes, or one that the tool reports")
	flags.StringVar((*string)(&t.Ceiling), "ceiling", "", "with --per: charge at most `N` sat for a call")
	flags.StringVar(&t.Free, "free", "", "give so many calls for nothing: `N/hour`, N/minute or N/day")
	flags.StringVar(&t.URL, "url", "", "send calls to the HTTP service at this `URL`")
	flags.BoolVar(&t.MCP, "mcp", false, "the command is an MCP server: share its tools")
	flags.StringVar(&t.MCPURL, "mcp-url", "", "share the tools of the MCP server at this `URL`")
	flags.StringVar(&t.OpenAI, "openai", "", "share the models of the server with the OpenAI API at this `URL`")
	flags.StringArrayVar(&t.Only, "only", nil, "of a server's tools or models, share only this `one`; may be repeated")
	flags.StringVar(&t.Method, "method", "", "with --url: the HTTP `method` (default POST)")
	flags.StringArrayVar(&t.Headers, "header", nil, "with a URL: send this `header`, as 'Name: value'")
	flags.StringArrayVar(&t.Env, "env", nil, "pass the command this variable: `NAME[=VALUE]`")
	flags.StringVar(&schemaFile, "schema", "", "refuse parameters that break the JSON Schema in this `file`")
	flags.IntVar(&t.Concurrency, "concurrency", 0, "run at most `N` calls at once, while others wait (default 16 for a command)")
	flags.StringVar(&t.Timeout, "timeout", "", "end a call that takes longer than this `duration` (default 5m)")
	share.RegisterFlagCompletionFunc("to", c.completeKeys)

	share.RunE = func(share *cobra.Command, args []string) (err error) {
		ctx, name := share.Context(), args[0]
		if dash := share.ArgsLenAtDash(); dash != 1 && (dash >= 0 || len(args) > 1) {
			return misusef("give the tool's name, then -- and its command")
		}
		t.Command = args[1:]
		if flags.Changed("price") && t.Price == "" {
			return misusef("--price is empty") // an unset variable must not give the tool away
		}
		if err := t.Check(name); err != nil {
			return misuse{err}
		}
		if flags.Changed("schema") {
			if t.Schema, err = readSchema(schemaFile); err != nil {
				return err
			}
		}
		if len(t.Command) > 0 {
			if t.Dir, err = os.Getwd(); err != nil {
				return err
			}
			if t.Env, err = command.Environment(os.Environ(), t.Env); err != nil {
				return err
			}
		}

		if err := c.needNode(ctx); err != nil {
			return err
		}
		if t.IsSet() {
			c.progress.say("asking the server for its tools")
		}
		shared, err := control.Do(ctx, c.dir, api.Share, api.ShareRequest{Name: name, Tool: t})
		if err != nil {
			return err
		}
		if shared.Trouble != "" {
			c.note("It will be listed once its backend is up: %s", line(shared.Trouble))
		}
		for _, why := range shared.Skipped {
			c.note("warning: %s", line(why))
		}
		if shared.Unpayable {
			c.note("warning: nobody can pay this node yet; `souk wallet add-mint`, `souk wallet add-lnd` or `souk credit` gives them a way")
		}
		return c.show(shared, func() {
			if len(shared.Tools) == 0 {
				fmt.Printf("Sharing %s with %s.\n", shared.Name, terms(*shared))
				if shared.Server != "" && shared.Trouble == "" {
					c.note("It has nothing to share yet.")
				}
				return
			}
			fmt.Printf("Sharing %s with %s:\n  %s\n", plural(len(shared.Tools), "tool"), terms(*shared), strings.Join(shared.Tools, "\n  "))
		})
	}
	return share
}

// readSchema returns a file's JSON. An empty file is refused, since it would let
// every call through.
func readSchema(path string) (string, error) {
	text, err := textfile.Read(path, 16*ahp.MaxSchema)
	if err != nil {
		return "", err
	}
	return string(text), textfile.CheckJSON(path, text)
}

func audience(s api.Shared) string {
	var names []string
	for _, who := range s.To {
		names = append(names, called(who))
	}
	if s.Public {
		return "everyone"
	}
	return cmp.Or(strings.Join(names, ", "), "the network's members")
}

// terms says whom a share is for and, unless it is free, what it costs.
func terms(s api.Shared) string {
	if s.Price == 0 {
		return audience(s)
	}
	return audience(s) + ", at " + s.Words()
}

func (c *cli) shares() *cobra.Command {
	return &cobra.Command{
		Use:   "shares",
		Short: "List the tools that you share",
		Args:  takes(0, 0),
		RunE: func(command *cobra.Command, _ []string) error {
			all, err := control.Do(command.Context(), c.dir, api.Shares, api.None{})
			if err != nil {
				return err
			}
			return c.show(all, func() {
				if len(all) == 0 {
					c.note("You share nothing yet. `souk help share` shows how.")
					return
				}
				rows := [][]string{{"TOOL", "FOR", "PRICE", "BACKEND", "STATE"}}
				for _, s := range all {
					state := "up"
					if r := s.Reliability; s.Trouble != "" {
						state = "not listed: " + s.Trouble
					} else if s.Server != "" {
						state = strings.Join(append([]string{"up, " + plural(len(s.Tools), "tool")}, s.Skipped...), "; ")
					} else if r != nil {
						state += fmt.Sprintf(", %s, %.0f%% ok", plural(int(r.Calls), "call"), 100*r.SuccessRate)
					}
					rows = append(rows, []string{s.Name, audience(s), s.Words(), protocol.Printable(s.URL+strings.Join(s.Command, " "), 40), state})
				}
				printTable(os.Stdout, rows)
			})
		},
	}
}

func (c *cli) unshare() *cobra.Command {
	return &cobra.Command{
		Use:               "unshare NAME",
		Short:             "Stop sharing a tool",
		Args:              takes(1, 1),
		ValidArgsFunction: first(c.completeShares),
		RunE: func(command *cobra.Command, args []string) error {
			gone, err := control.Do(command.Context(), c.dir, api.Unshare, api.Named{Name: args[0]})
			if errors.Is(err, control.ErrNoNode) {
				// It must not come back with the next start.
				gone, err = api.Named{Name: args[0]}, config.RemoveTool(c.dir, args[0])
				// A node that was starting may have looked at the file for the last time just before.
				control.Do(command.Context(), c.dir, api.Unshare, gone)
			}
			if err != nil {
				return err
			}
			return c.show(gone, func() { fmt.Printf("No longer sharing %s.\n", line(gone.Name)) })
		},
	}
}
