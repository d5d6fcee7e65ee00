package main

import (
	"context"
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/souk/souk/internal/textfile"
	"github.com/souk/souk/protocol"
)

const maxPassphraseFile = 4 << 10

// A passphraseSource is a file, else a variable, else the terminal. It is never the
// command line, which other accounts can read.
type passphraseSource struct{ file string }

func passphraseFlag(command *cobra.Command) *passphraseSource {
	s := new(passphraseSource)
	command.Flags().StringVar(&s.file, "passphrase-file", "", "read the passphrase from this `file` (default $SOUK_PASSPHRASE, else ask)")
	return s
}

// read returns the passphrase that was given, or else the one that is typed at each of the prompts.
func (s *passphraseSource) read(ctx context.Context, prompts ...string) (passphrase string, _ error) {
	if s.file != "" {
		return passphraseIn(s.file)
	}
	if given := os.Getenv("SOUK_PASSPHRASE"); strings.TrimSpace(given) != "" {
		return given, nil
	}
	if !isTerminal(os.Stdin) {
		return "", misusef("there is no terminal to ask for the passphrase, so give --passphrase-file or set SOUK_PASSPHRASE")
	}
	for _, prompt := range prompts {
		switch typed, err := ask(ctx, prompt, readSecret); {
		case err != nil:
			return "", err
		case passphrase != "" && typed != passphrase:
			return "", protocol.Mismatch.Errorf("the two passphrases differ")
		case strings.TrimSpace(typed) == "":
			return "", protocol.Malformed.Errorf("the passphrase is empty")
		default:
			passphrase = typed
		}
	}
	return passphrase, nil
}

// passphraseIn returns the one line of a file that is not blank.
func passphraseIn(path string) (string, error) {
	text, err := textfile.Read(path, maxPassphraseFile)
	if err != nil {
		return "", fmt.Errorf("read the passphrase: %w", err)
	}
	lines := strings.FieldsFunc(string(text), func(r rune) bool { return r == '\r' || r == '\n' })
	if lines = slices.DeleteFunc(lines, func(line string) bool { return strings.TrimSpace(line) == "" }); len(lines) != 1 {
		return "", protocol.Malformed.Errorf("%s must hold the passphrase on one line, and has %d", path, len(lines))
	}
	return lines[0], nil
}
