package main

import (
	"bytes"
	"io"
	"os"
	"strings"

	"github.com/spf13/cobra"

	"github.com/souk/souk/internal/api"
	"github.com/souk/souk/protocol"
	"github.com/souk/souk/protocol/ahp"
)

// callFlags gives a command the flags that describe a call. What it returns reads them and
// the arguments into a request and, if its body is streamed, that too.
func callFlags(command *cobra.Command) func(args []string) (api.CallRequest, io.Reader, error) {
	var request api.CallRequest
	var data string
	flags := command.Flags()
	flags.StringVar(&data, "data", "", "the body: this `text`, @FILE, or - for standard input")
	flags.StringVar(&request.ContentType, "content-type", "", "the body's media `type`")
	flags.BoolVar(&request.Anyone, "anyone", false, "let a stranger serve the call, and so see its data")
	flags.StringVar(&request.ID, "id", "", "run only once: for 24 hours the same `id` gets the first outcome")
	flags.Int64Var(&request.MaxBytes, "max-bytes", 0, "take a result of at most `N` bytes, and pay for no more")
	flags.Int64Var(&request.MaxTokens, "max-tokens", 0, "of a tool that is priced by tokens, take and pay for at most `N`")
	flags.StringVar(&request.Via, "via", "", "go through the `gateway` with this key or URL, which sees neither request nor result")
	flags.StringVar(&request.Rail, "rail", "", "with --via: pay by this `rail`: balance (the default), cashu or l402")
	flags.BoolVar(&request.Unlinked, "unlinked", false, "with --via URL: call under a throwaway key, and pay by ecash")

	return func(args []string) (_ api.CallRequest, body io.Reader, err error) {
		request.Tool, request.HasBody = args[0], flags.Changed("data")
		if flags.Changed("id") && request.ID == "" {
			return request, nil, misusef("--id is empty, so the call would not be once-only")
		}
		if err := checkVia(command, request.Via); err != nil {
			return request, nil, err
		} else if request.Via == "" && (request.Rail != "" || request.Unlinked) {
			return request, nil, misusef("--rail and --unlinked need --via")
		}
		for name, most := range map[string]int64{"max-bytes": request.MaxBytes, "max-tokens": request.MaxTokens} {
			if flags.Changed(name) && (most < 1 || most > protocol.MaxInteger) {
				return request, nil, misusef("--%s is from 1 to %d", name, int64(protocol.MaxInteger))
			}
		}
		if request.Params, err = paramsOf(args[1:]); err != nil {
			return request, nil, misuse{err}
		}
		if request.HasBody {
			request.Data, body, err = openBody(data)
			request.BodySize = sizeOf(body)
		}
		return request, body, err
	}
}

// checkVia keeps a variable that is not set from turning a call through a gateway into a direct one.
func checkVia(command *cobra.Command, via string) error {
	if command.Flags().Changed("via") && strings.TrimSpace(via) == "" {
		return misusef("--via is empty: give a gateway's key or URL")
	}
	return nil
}

// openBody returns the body that --data stands for: in memory, or as a stream.
func openBody(data string) ([]byte, io.Reader, error) {
	path, isFile := strings.CutPrefix(data, "@")
	switch {
	case data == "-" || data == "@-":
		return nil, os.Stdin, nil
	case !isFile:
		return append([]byte{}, data...), nil, nil
	}
	file, err := os.Open(path) // open until the program ends
	if err != nil {
		return nil, nil, protocol.NotFound.Errorf("%w", err).WithHint("to send text that starts with @, pipe it to --data -")
	}
	info, err := file.Stat()
	if err == nil && info.IsDir() {
		return nil, nil, protocol.Malformed.Errorf("%s is a folder", path)
	} else if err != nil || !info.Mode().IsRegular() || info.Size() > ahp.MaxChunk {
		return nil, file, nil
	}
	// A body whose size is known has a lower ceiling.
	start, err := io.ReadAll(io.LimitReader(file, ahp.MaxChunk+1))
	if len(start) > ahp.MaxChunk {
		return nil, io.MultiReader(bytes.NewReader(start), file), err
	}
	return start, nil, err
}

// sizeOf returns how much of a large file is left to read, and 0 for any other body.
// Small files are left out, since those under /sys misstate their size.
func sizeOf(body io.Reader) int64 {
	file, ok := body.(*os.File)
	if !ok {
		return 0
	}
	info, err := file.Stat()
	if err != nil || !info.Mode().IsRegular() || info.Size() <= ahp.MaxChunk {
		return 0
	}
	read, err := file.Seek(0, io.SeekCurrent)
	if err != nil {
		return 0
	}
	return max(info.Size()-read, 0)
}
