package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/spf13/cobra"

	"github.com/souk/souk/internal/api"
	"github.com/souk/souk/internal/backup"
	"github.com/souk/souk/internal/front/control"
	"github.com/souk/souk/protocol"
	"github.com/souk/souk/store"
)

// backedUp is the result of both commands.
type backedUp struct {
	File string `json:"file"`
	Dir  string `json:"dir"`
	backup.Info
}

func checkBackupName(name string) error {
	if name == "" || name == "-" {
		return misusef("FILE must be the name of a file")
	}
	return nil
}

func (c *cli) backup() *cobra.Command {
	command := &cobra.Command{
		Use:   "backup FILE",
		Short: "Write the node's key, settings, ledger and wallet to an encrypted file",
		Long: `Write the node's key, settings, ledger and wallet, as of one moment, to a file that is
encrypted with a passphrase. The node may be running.

FILE is written whole or not at all. It replaces only an empty file, or a backup of this
node that the same passphrase opens.`,
		Example: "  souk backup souk.age\n  souk backup /mnt/usb/souk.age --passphrase-file ~/.souk-passphrase",
		Args:    takes(1, 1),
	}
	source := passphraseFlag(command)
	command.RunE = func(_ *cobra.Command, args []string) error {
		ctx, result := command.Context(), backedUp{File: args[0], Dir: c.dir}
		if err := cmp.Or(checkBackupName(result.File), backup.CheckSource(c.dir)); err != nil {
			return err
		}
		target, err := backup.TargetAt(result.File, c.dir)
		if err != nil {
			return err
		}
		passphrase, err := source.read(ctx, "Passphrase for the backup: ", "The same again: ")
		if err != nil {
			return err
		}
		c.progress.say("backing up")
		if result.Info, err = target.Save(passphrase, func(w io.Writer) (backup.Info, error) { return c.archive(ctx, w) }); err != nil {
			return err
		}
		c.note("Whoever has the file and its passphrase has this node's key and money. Without the passphrase nobody can open it.")
		return c.show(result, func() { fmt.Printf("Backed up %s to %s.\n", result.Key.Short(), line(result.File)) })
	}
	return command
}

// archive writes the node's archive, whether or not it is running.
func (c *cli) archive(ctx context.Context, w io.Writer) (backup.Info, error) {
	info, err := control.Stream(ctx, c.dir, api.Backup, api.None{}, nil, w)
	if errors.Is(err, control.ErrNoNode) {
		info, err = backup.ArchiveFolder(interruptible{ctx, w}, c.dir)
	}
	if errors.Is(err, store.ErrLocked) {
		err = protocol.Conflict.Errorf("a program has %s open, but does not answer", c.dir).
			WithHint("if the node is starting or stopping, try again; else stop that program")
	}
	return info, err
}

// An interruptible is a writer that fails once its context has ended.
type interruptible struct {
	ctx context.Context
	w   io.Writer
}

func (i interruptible) Write(p []byte) (int, error) {
	if err := i.ctx.Err(); err != nil {
		return 0, err
	}
	return i.w.Write(p)
}

func (c *cli) restore() *cobra.Command {
	command := &cobra.Command{
		Use:   "restore FILE",
		Short: "Make a node's folder from a backup",
		Long: `Make a node's folder from a backup. The folder must have no node and no settings yet,
and is left as it was if anything is wrong with the backup.

The node that was backed up must never run again: the two would spend the same money.`,
		Example: "  souk restore souk.age\n  souk up --detach",
		Args:    takes(1, 1),
	}
	source := passphraseFlag(command)
	command.RunE = func(_ *cobra.Command, args []string) error {
		ctx, result := command.Context(), backedUp{File: args[0], Dir: c.dir}
		if err := cmp.Or(checkBackupName(result.File), backup.CheckVacant(c.dir), backup.CheckFile(result.File)); err != nil {
			return err
		}
		passphrase, err := source.read(ctx, "Passphrase of the backup: ")
		if err != nil {
			return err
		}
		c.progress.say("restoring")
		if result.Info, err = backup.Restore(ctx, result.File, passphrase, c.dir); err != nil {
			return err
		}
		c.note("warning: the old node must not run as well, now or later: the two have one key, and would spend the same money.")
		if time.Now().Before(result.Made) {
			c.note("warning: this machine's clock is earlier than the backup. Set it right before you start the node.")
		}
		c.note("The node has forgotten all that it did after the backup. Look over its agents, shares, budgets and balances.")
		return c.show(result, func() {
			fmt.Printf("Restored %s, as of %s, to %s.\nStart it: souk up --detach\n",
				result.Key.Short(), result.Made.Local().Format(time.DateTime), line(c.dir))
		})
	}
	return command
}
