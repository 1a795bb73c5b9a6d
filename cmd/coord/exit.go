package main

import (
	"errors"
	"fmt"
	"os"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/coord/coord"
	"github.com/coord/coord/internal/subtree"
	"github.com/coord/coord/move"
	"github.com/coord/coord/recipes/counter"
)

// The exit codes lie in the range of sysexits.h, which few commands use, and
// follow the shell above it.
const (
	exitUsage       = 64
	exitConflict    = 65
	exitNoNode      = 66
	exitNoEntry     = 67
	exitUnreachable = 69
	exitFailed      = 70
	exitBusy        = 75
	exitLost        = 76
	exitDenied      = 77
	exitCannotRun   = 126
	exitNotFound    = 127
	exitSignal      = 128
)

const exitCodesHelp = `Once COMMAND has run, lock and elect exit with its code, unless the lock was lost.
So does cron, if it is stopped while COMMAND runs. The codes of coord itself are:

  0      success
  64     usage: a bad flag, argument, URL, path or file, or a URL on the wrong side
         of a move
  65     conflict: the node has another version or value, has children, has an
         ephemeral parent, is in use, or is no counter; a subtree keeps changing
         during an export; or a step of a move is refused
  66     no such node
  67     not in line: break found no such token, or revoke no holder; nothing changed
  69     unreachable: no server answered in time; a write may still have been applied
  70     any other failure
  75     busy: someone else had the lock, and COMMAND did not run; or a straggler
         stopped a switch
  76     lost: the lock was lost while COMMAND ran
  77     denied: wrong credentials, a bad certificate or a missing right
  126    COMMAND could not be run
  127    COMMAND was not found
  128+N  signal N ended COMMAND, or coord while no COMMAND ran`

// A usageError is a mistake on the command line.
type usageError struct{ error }

func usagef(format string, args ...any) error { return usageError{fmt.Errorf(format, args...)} }

// A codedError is a failure with an exit code of its own.
type codedError struct {
	error
	code int
}

// A statusError is an exit code to pass on, with nothing to say.
type statusError int

func (s statusError) Error() string { return fmt.Sprint("exit status ", int(s)) }

// A signalError is a signal that ended the child, or that interrupted coord.
type signalError syscall.Signal

func (s signalError) Error() string { return syscall.Signal(s).String() }

// exit reports err and ends the process.
func exit(cmd *cobra.Command, err error) {
	if err == nil {
		os.Exit(0)
	}
	if status, ok := errors.AsType[statusError](err); ok {
		os.Exit(int(status))
	}
	if sig, ok := errors.AsType[signalError](err); ok {
		if syscall.Signal(sig) == syscall.SIGINT {
			dieOfInterrupt()
		}
		os.Exit(exitSignal + int(sig))
	}
	warn(err)
	if _, ok := errors.AsType[usageError](err); ok {
		fmt.Fprintf(os.Stderr, "Usage: %s\nRun \"%s --help\" for more.\n", cmd.UseLine(), cmd.CommandPath())
		os.Exit(exitUsage)
	}
	os.Exit(exitCode(err))
}

func exitCode(err error) int {
	if coded, ok := errors.AsType[codedError](err); ok {
		return coded.code
	}
	for _, known := range []codedError{
		{coord.ErrInvalid, exitUsage},
		{coord.ErrMoved, exitUsage},
		{coord.ErrDenied, exitDenied},
		{coord.ErrLocked, exitBusy},
		{coord.ErrLost, exitLost},
		{coord.ErrUnavailable, exitUnreachable},
		{coord.ErrUnknownOutcome, exitUnreachable},
		{coord.ErrNoNode, exitNoNode},
		{coord.ErrNoEntry, exitNoEntry},
		{coord.ErrBadVersion, exitConflict},
		{coord.ErrExists, exitConflict},
		{coord.ErrNotEmpty, exitConflict},
		{coord.ErrEphemeralParent, exitConflict},
		{subtree.ErrInUse, exitConflict},
		{subtree.ErrServed, exitConflict},
		{subtree.ErrChanging, exitConflict},
		{move.ErrConflict, exitConflict},
		{counter.ErrMalformed, exitConflict},
	} {
		if errors.Is(err, known.error) {
			return known.code
		}
	}
	return exitFailed
}
