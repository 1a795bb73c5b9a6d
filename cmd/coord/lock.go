package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"time"

	"github.com/spf13/cobra"

	"github.com/coord/coord"
	"github.com/coord/coord/internal/core"
)

const childHelp = `COMMAND gets its arguments as they are, with no shell, and the fencing token in
` + tokenVariable + `. Signals are passed on to it. It counts as running until its
whole process group has ended and, on Linux, all else that it started, except
daemons, which have called setsid and whose parent has ended.`

var errNoDash = errors.New(`"--" must come between PATH and COMMAND`)

// A contender is the command line of lock, elect or cron.
type contender struct {
	*app
	id         string
	stopMargin duration
	revocable  bool
	path       string
	argv       []string

	session coord.Session // nil until it is open
	heldAt  string        // the path of the hold: path, or one below it inside another coord
	mark    mark          // of that hold
}

func defaultID() string {
	host, _ := os.Hostname() // The id only informs.
	return fmt.Sprintf("%s:%d", host, os.Getpid())
}

// define gives cmd the arguments and flags that lock and elect share.
func (c *contender) define(cmd *cobra.Command, run func() error) *cobra.Command {
	c.defineChild(cmd)
	cmd.Flags().StringVar(&c.id, "id", "", "the `TEXT` by which others see this process (default host:pid)")
	cmd.SetFlagErrorFunc(func(cmd *cobra.Command, err error) error {
		if cmd.Flags().NArg() > 1 { // The flag was meant for COMMAND.
			return errNoDash
		}
		return err
	})
	cmd.Args = func(cmd *cobra.Command, args []string) error {
		dash := cmd.ArgsLenAtDash()
		switch {
		case dash < 0 && len(args) > 1, dash > 1:
			return errNoDash
		case dash == 0, len(args) == 0:
			return errors.New("PATH is missing")
		case len(args) == 1:
			return errors.New("COMMAND is missing")
		}
		return pathAnd(0)(cmd, args[:1])
	}
	cmd.RunE = func(_ *cobra.Command, args []string) error {
		c.path, c.argv = pathIn(args), args[1:]
		c.id = cmp.Or(c.id, defaultID())
		if err := checkRunnable(c.argv[0]); err != nil {
			return err
		}
		return run()
	}
	return cmd
}

// defineChild gives cmd what every command has that runs a child.
func (c *contender) defineChild(cmd *cobra.Command) {
	cmd.DisableFlagsInUseLine = true
	cmd.Flags().Var(&c.stopMargin, "stop-margin", "COMMAND's time to stop in, when the session cannot be renewed\n"+
		"(default a tenth of the session timeout; a third at most)")
	cmd.ValidArgsFunction = cobra.FixedCompletions(nil, cobra.ShellCompDirectiveDefault)
}

// connect opens c.session. The caller must call disconnect.
func (c *contender) connect(ctx context.Context, opts ...coord.Option) (err error) {
	if c.stopMargin.given {
		opts = append(opts, coord.WithStopMargin(c.stopMargin.value))
	}
	c.session, err = c.open(ctx, append(opts, tellingOfRebuffs)...)
	return err
}

func (c *contender) disconnect() {
	if c.session != nil {
		closeSession(c.session)
	}
}

func (a *app) lockCommand() *cobra.Command {
	c := &contender{app: a}
	var noWait bool
	var timeout duration // apart from the other commands', since it may be zero
	cmd := c.define(&cobra.Command{
		Use:   "lock [flags] PATH -- COMMAND [ARG...]",
		Short: "Run a command under a lock",
		Long: `Wait for the lock at PATH, run COMMAND, release the lock, and exit with COMMAND's
code. If the lock is lost, COMMAND gets SIGTERM, and SIGKILL before the server
could hand the lock on. --timeout bounds connecting and waiting, never COMMAND.

` + childHelp + `

The exit code is 75 if the lock was busy, 76 if it was lost, and 69 if no server
could be reached. See "coord help exit-codes".`,
		Example: `  coord lock /nightly -- ./bill --all
  coord lock --no-wait /nightly -- sh -c 'echo $COORD_FENCING_TOKEN'`,
	}, func() error {
		if noWait || timeout.given && timeout.value == 0 {
			return c.lock(c.tryLock, timeout.value)
		}
		return c.lock(c.awaitLock, timeout.value)
	})
	cmd.Flags().BoolVarP(&noWait, "no-wait", "n", false, "give up at once if anyone is ahead")
	cmd.Flags().BoolVar(&c.revocable, "revocable", false, `on "coord revoke", send COMMAND SIGTERM, and hold the lock until it has ended`)
	cmd.Flags().VarP(&timeout, "timeout", "w", "give up after this long, such as 30s, connecting included")
	return cmd
}

// A taker gets a hold at a path.
type taker func(ctx context.Context, path string) (coord.Hold, error)

func (c *contender) awaitLock(ctx context.Context, path string) (coord.Hold, error) {
	return c.session.Mutex(path, coord.WithID(c.id)).Lock(ctx)
}

func (c *contender) tryLock(ctx context.Context, path string) (coord.Hold, error) {
	hold, err := c.session.Mutex(path, coord.WithID(c.id)).TryLock(ctx)
	if errors.Is(err, coord.ErrLocked) {
		ctx, cancel := context.WithTimeout(ctx, hintPatience)
		defer cancel()
		locks, _ := c.session.Locks(ctx, path) // Busy is the answer, with a name or without.
		if holders := describeHolders(entriesAt(locks, path)); holders != "" {
			err = fmt.Errorf("%w: %s", err, holders)
		}
	}
	return hold, err
}

func (c *contender) lock(take taker, timeout time.Duration) error {
	defer c.disconnect()
	hold, err := c.acquire(timeout, take)
	if err != nil {
		return err
	}
	_, err = c.supervise(hold, c.signals)
	return err
}

// acquire connects and takes a hold. A timeout of zero is none. The caller must call
// disconnect, also after an error.
func (c *contender) acquire(timeout time.Duration, take taker, opts ...coord.Option) (hold coord.Hold, err error) {
	err = c.interruptibly(func(ctx context.Context) (err error) {
		if timeout > 0 {
			var cancel context.CancelFunc
			ctx, cancel = context.WithTimeout(ctx, timeout)
			defer cancel()
		}
		if err = c.connect(ctx, opts...); err == nil {
			hold, err = c.take(ctx, take)
		}
		switch {
		case err == nil || errors.Is(err, coord.ErrLocked) || core.IsRebuff(err) || !errors.Is(ctx.Err(), context.DeadlineExceeded):
			return err
		case c.session == nil || !healthy(c.session.State()):
			return codedError{fmt.Errorf("no server answered in %v: %w", timeout, err), exitUnreachable}
		}
		return fmt.Errorf("lock %q: still %w after %v", c.path, coord.ErrLocked, timeout)
	})
	return hold, err
}

func healthy(state coord.State) bool { return state == coord.Connected || state == coord.Reconnected }

func (a *app) electCommand() *cobra.Command {
	c := &contender{app: a}
	return c.define(&cobra.Command{
		Use:   "elect [flags] PATH -- COMMAND [ARG...]",
		Short: "Run a command while this process leads",
		Long: `Stand in the election at PATH, and run COMMAND while leading. If the lead is lost,
stop COMMAND as lock does, stand again, and run it again when next elected. When
COMMAND ends by itself, resign and exit with its code. --timeout bounds connecting
and the wait for the first term, after which the exit code is 75.

` + childHelp,
		Example: `  coord elect --id "$HOSTNAME" /scheduler -- ./scheduler`,
	}, c.elect)
}

func (c *contender) elect() error {
	var rider *core.Rider // One serves every term, so only the first is on trial.
	campaign := func(ctx context.Context, path string) (term coord.Hold, err error) {
		if rider == nil {
			rider = core.Of(c.session).Rider(ctx, path)
		}
		election := c.session.Election(path, core.ElectionOption(func(claim *core.Claim) { claim.Rider = rider }))
		err = rider.Do(ctx, func() (err error) {
			term, err = election.Campaign(ctx, c.id)
			return err
		})
		return term, err
	}
	defer c.disconnect()
	term, err := c.acquire(c.timeout.value, campaign, retryForever)
	for err == nil {
		toldToEnd, outcome := c.supervise(term, c.signals)
		if toldToEnd || !errors.Is(outcome, coord.ErrLost) {
			return outcome
		}
		warn(fmt.Errorf("%w; standing again", outcome))
		err = c.interruptibly(func(ctx context.Context) (err error) {
			term, err = c.take(ctx, campaign)
			return err
		})
	}
	return err
}
