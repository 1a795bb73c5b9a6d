package compat

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"os/exec"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/coord/coord/rig/testserver"
)

// patience is how long a process may live. It is below the session timeout, so that
// no waiter is let in by the expiry of a lease.
const (
	patience       = 50 * time.Second
	sessionTimeout = "session_timeout=60s"
)

// A peer is a process that runs ./peer. Its methods are for the test's goroutine.
type peer struct {
	program program
	t       *testing.T
	url     string
	cmd     *exec.Cmd
	input   io.WriteCloser
	output  *bufio.Scanner
	calls   []*call // by tag
}

// startPeer returns once the peer has opened a session. The peer ends with the test.
func startPeer(t *testing.T, p program, url string) *peer {
	t.Helper()
	opening := launchPeer(t, p, url)
	opening.expect("ok")
	return opening.peer
}

// launchPeer does not wait. The call answers with "ok", or with the error of Open.
func launchPeer(t *testing.T, p program, url string) *call {
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	t.Cleanup(cancel)
	cmd := exec.CommandContext(ctx, p.file, url)
	cmd.Env, cmd.Stderr = testserver.CleanEnv(), t.Output()
	input, err := cmd.StdinPipe()
	must(t, err)
	output, err := cmd.StdoutPipe()
	must(t, err)
	must(t, cmd.Start())
	started := &peer{program: p, t: t, url: url, cmd: cmd, input: input, output: bufio.NewScanner(output)}
	t.Cleanup(started.stop)
	started.calls = []*call{{peer: started, command: "open"}}
	return started.calls[0]
}

// stop has the peer close its session and exit.
func (p *peer) stop() {
	if p.cmd.ProcessState != nil {
		return
	}
	p.input.Close()
	if err := p.cmd.Wait(); err != nil {
		p.t.Errorf("the %s peer ended with: %v", p.program.name, err)
	}
}

// kill ends the peer with its session still open.
func (p *peer) kill() {
	must(p.t, p.cmd.Process.Kill())
	_ = p.cmd.Wait() // It reports the kill.
}

// A call is a command that a peer has been sent.
type call struct {
	peer    *peer
	command string
	answers []string
	read    int // how many of them the test has had
}

func (c *call) String() string {
	return fmt.Sprintf("the %s peer's %q", c.peer.program.name, c.command)
}

// start sends a command, and does not wait for it.
func (p *peer) start(command string) *call {
	p.t.Helper()
	_, err := fmt.Fprintln(p.input, len(p.calls), command)
	must(p.t, err)
	c := &call{peer: p, command: command}
	p.calls = append(p.calls, c)
	return c
}

// expect runs a command that must give an answer.
func (p *peer) expect(command, want string) {
	p.t.Helper()
	p.start(command).expect(want)
}

// hold runs a command that must give a token.
func (p *peer) hold(command string) uint64 {
	p.t.Helper()
	return p.start(command).token()
}

// watch starts a watch, and returns once it has yielded the present state.
func (p *peer) watch(command, present string) *call {
	p.t.Helper()
	c := p.start(command)
	c.expect(present)
	return c
}

// next waits for the call's next answer.
func (c *call) next() string {
	p := c.peer
	p.t.Helper()
	for c.read == len(c.answers) {
		if !p.output.Scan() {
			p.t.Fatalf("%v was still awaited when the peer died or its %v were up; it had answered %q", c, patience, c.answers)
		}
		tag, answer, _ := strings.Cut(p.output.Text(), " ")
		i, err := strconv.Atoi(tag)
		must(p.t, err)
		p.calls[i].answers = append(p.calls[i].answers, answer)
	}
	c.read++
	return c.answers[c.read-1]
}

func (c *call) expect(want string) {
	c.peer.t.Helper()
	if got := c.next(); got != want {
		c.peer.t.Fatalf("%v answered %q, want %q", c, got, want)
	}
}

// reaches waits for a watch to yield a state. It may yield others on the way.
func (c *call) reaches(state string) {
	c.peer.t.Helper()
	for c.next() != state {
		continue
	}
}

func (c *call) token() uint64 {
	c.peer.t.Helper()
	answer := c.next()
	token, err := strconv.ParseUint(answer, 10, 64)
	if err != nil {
		c.peer.t.Fatalf("%v answered %q, want a token", c, answer)
	}
	return token
}

// numbered waits for an answer such as "owns 3 17", and returns the number and the token.
func (c *call) numbered(word string) (number int64, token uint64) {
	c.peer.t.Helper()
	answer := c.next()
	if _, err := fmt.Sscanf(answer, word+" %d %d", &number, &token); err != nil {
		c.peer.t.Fatalf("%v answered %q, want %q, a number and a token", c, answer, word)
	}
	return number, token
}

// waits fails if the call has a new answer after its peer's round trip to the server.
func (c *call) waits() {
	c.peer.t.Helper()
	c.peer.expect("participants mutex /absent", "[]")
	if len(c.answers) > c.read {
		c.peer.t.Fatalf("%v answered %q, and should be waiting", c, c.answers)
	}
}
