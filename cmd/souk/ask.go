package main

import (
	"bufio"
	"context"
	"fmt"
	"os"
	"strings"

	"golang.org/x/term"
)

// ask reads an answer from the terminal. After an interrupt it leaves that as it was.
func ask(ctx context.Context, prompt string, read func() (string, error)) (string, error) {
	terminal := int(os.Stdin.Fd())
	before, err := term.GetState(terminal)
	if err != nil {
		return "", err
	}
	fmt.Fprint(os.Stderr, prompt)
	var typed string
	done := make(chan error, 1)
	go func() {
		var err error
		typed, err = read()
		done <- err
	}()
	select {
	case err := <-done:
		return typed, err
	case <-ctx.Done():
		term.Restore(terminal, before)
		fmt.Fprintln(os.Stderr)
		return "", ctx.Err()
	}
}

func readLine() (string, error) {
	lines := bufio.NewScanner(os.Stdin)
	lines.Scan()
	return strings.TrimSpace(lines.Text()), lines.Err()
}

// readSecret reads a line that the terminal does not show.
func readSecret() (string, error) {
	typed, err := term.ReadPassword(int(os.Stdin.Fd()))
	fmt.Fprintln(os.Stderr)
	return string(typed), err
}
