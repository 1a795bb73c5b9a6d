package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"os/signal"
	"slices"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/coord/coord"
	"github.com/coord/coord/recipes/revoke"
)

const tokenVariable = "COORD_FENCING_TOKEN"

// errFrozen does not mean that the hold has ended: the guard may not have heard of the last renewal.
var errFrozen = fmt.Errorf("%w: coord was frozen for so long that its guard killed the command", coord.ErrLost)

// checkRunnable spares a wait for the lock that could only end in failure.
func checkRunnable(name string) error {
	if _, err := exec.LookPath(name); err != nil {
		return cannotRun(name, errors.Unwrap(err))
	}
	return nil
}

func cannotRun(name string, err error) error {
	code := exitCannotRun
	if errors.Is(err, exec.ErrNotFound) || errors.Is(err, fs.ErrNotExist) {
		code = exitNotFound
		if strings.Contains(name, " ") {
			err = fmt.Errorf("%w (there is no shell; for one, use sh -c)", err)
		}
	}
	return codedError{fmt.Errorf("cannot run %q: %w", name, err), code}
}

// A charge is what a child runs under.
type charge struct {
	hold   coord.Hold
	mark   mark
	nested string        // where an inner coord stands in line
	margin time.Duration // how long before its deadline the hold ends, unless it is renewed
}

// supervise runs the child under a hold, and releases that once the child's whole
// group has ended. It passes signals on, and reports whether one asked for that end.
func (c *contender) supervise(hold coord.Hold, signals <-chan os.Signal, env ...string) (toldToEnd bool, err error) {
	var listener sync.WaitGroup
	defer listener.Wait() // It may be stuck writing to a full pipe, so the release comes first.
	defer func() {
		if lost := hold.Release(); lost != nil {
			err = fmt.Errorf("%q: %w", c.path, lost)
		}
	}()
	if err := hold.Err(); err != nil {
		return false, err
	}

	cmd := exec.Command(c.argv[0], c.argv[1:]...)
	cmd.Stdin, cmd.Stdout, cmd.Stderr = os.Stdin, os.Stdout, os.Stderr
	cmd.Env = append(slices.Concat(os.Environ(), env), fmt.Sprintf("%s=%d", tokenVariable, hold.Token()), c.mark.inEnvironment())
	c.catch(childSignals)
	g, err := startGroup(cmd, charge{hold, c.mark, c.heldAt + nestedSuffix, cmp.Or(c.stopMargin.value, c.session.Timeout()/10)})
	if err != nil {
		return false, err
	}
	ended := make(chan error)
	go func() {
		err := g.wait()
		if g.leftDaemons() {
			c.awaitNested(hold.Context())
		}
		ended <- err
	}()

	running, stop := context.WithCancel(context.Background())
	var watchers sync.WaitGroup
	defer watchers.Wait()
	defer stop()
	watchers.Go(func() { c.killOnceLost(running, hold, g) })
	revoked := make(chan struct{}, 1)
	if c.revocable {
		signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE) // Or else a note that nobody reads would end coord.
		listener.Go(func() { c.awaitRevocation(running, hold, revoked) })
	}

	lost := hold.Context().Done()
	for {
		select {
		case err := <-ended:
			return toldToEnd, err
		case sig := <-signals:
			// SIGHUP is left out because servers take it to mean "reload".
			toldToEnd = toldToEnd || sig == syscall.SIGINT || sig == syscall.SIGQUIT || sig == syscall.SIGTERM
			g.forward(sig.(syscall.Signal))
		case <-lost:
			lost = nil
			g.forward(syscall.SIGTERM)
		case <-revoked:
			g.forward(syscall.SIGTERM)
		}
	}
}

// awaitRevocation tells of a request to let go. A loss is not for it to report.
func (c *contender) awaitRevocation(running context.Context, hold coord.Hold, revoked chan<- struct{}) {
	switch err := revoke.Await(running, hold); {
	case err == nil:
		revoked <- struct{}{}
		notef("asked to let go of %s: stopping %q", c.path, c.argv[0])
	case running.Err() == nil && !errors.Is(err, coord.ErrLost):
		warn(fmt.Errorf("a request to let go of %q will not be heard: %w", c.path, err))
	}
}

// killOnceLost kills a group that is still running near a lost hold's deadline. It
// waits for nothing else, since even passing a signal on can block.
func (c *contender) killOnceLost(running context.Context, hold coord.Hold, g *group) {
	select {
	case <-hold.Context().Done():
	case <-running.Done():
		return
	}
	select {
	case <-time.After(time.Until(hold.Deadline()) * 3 / 4): // The last quarter is for the kill to take effect in.
		if err := g.kill(); err != nil {
			warn(fmt.Errorf("%q is lost, and %q could not be killed: %w", c.path, c.argv[0], err))
		}
	case <-running.Done():
	}
}
