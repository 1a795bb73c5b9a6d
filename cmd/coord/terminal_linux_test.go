package main

import (
	"fmt"
	"io"
	"os"
	"os/exec"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/coord/coord/rig/testserver"
)

const (
	prompt = "prompt>"
	ctrlC  = "\x03"
	ctrlZ  = "\x1a"
)

// A console is an interactive shell on a terminal of its own.
type console struct {
	*transcript
	keyboard io.Writer
}

func openConsole(t *testing.T, url string) console {
	master, err := os.OpenFile("/dev/ptmx", os.O_RDWR|syscall.O_NOCTTY, 0)
	check(t, err)
	check(t, unix.IoctlSetPointerInt(int(master.Fd()), unix.TIOCSPTLCK, 0))
	n, err := unix.IoctlGetInt(int(master.Fd()), unix.TIOCGPTN)
	check(t, err)
	tty, err := os.OpenFile(fmt.Sprint("/dev/pts/", n), os.O_RDWR|syscall.O_NOCTTY, 0)
	check(t, err)
	defer tty.Close()
	modes, err := unix.IoctlGetTermios(int(tty.Fd()), unix.TCGETS)
	check(t, err)
	modes.Lflag &^= unix.ECHO // What is typed must not pass for output.
	modes.Lflag |= unix.NOFLSH
	check(t, unix.IoctlSetTermios(int(tty.Fd()), unix.TCSETS, modes))

	shell := exec.Command("bash", "--norc", "--noediting", "-i")
	shell.Env = append(environment(url), "PS1="+prompt, "HISTFILE=")
	shell.Stdin, shell.Stdout, shell.Stderr = tty, tty, tty
	shell.SysProcAttr = &syscall.SysProcAttr{Setsid: true, Setctty: true}
	check(t, shell.Start())
	c := console{&transcript{t: t}, master}
	go io.Copy(c.transcript, master) //nolint:errcheck // It ends with an error, when the terminal closes.
	t.Cleanup(func() {
		_ = shell.Process.Signal(syscall.SIGHUP)
		_ = shell.Wait()
		master.Close()
	})
	c.await(prompt)
	return c
}

func (c console) press(keys string) { fmt.Fprint(c.keyboard, keys) }

func TestChildReadsTheTerminal(t *testing.T) {
	t.Parallel()
	const ask = `coord lock /job -- sh -c "echo name?; read name; echo hello \$name"`
	for name, line := range map[string]string{
		"at the prompt":     ask + "; read more; echo then $more",
		"in a pipeline":     ask + " | cat; read more; echo then $more",
		"in a script":       `sh -c '` + ask + `; read more; echo then $more'`,
		"in the background": ask + " & read go; fg >/dev/null; read more; echo then $more",
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			c := openConsole(t, inMemory)
			c.press(line + "\n")
			c.await("name?")
			if name == "in the background" {
				c.press("\n")
			}
			c.press("world\nmore\n")
			c.await("hello world")
			c.await("then more")
		})
	}
}

func TestCtrlZDoesNotSuspendAHolder(t *testing.T) {
	t.Parallel()
	c := openConsole(t, inMemory)
	for _, pipe := range []string{"", " </dev/null"} {
		c.press(`coord lock /job -- sh -c 'echo name?; read name </dev/tty; echo hello $name'` + pipe + "; echo code $?\n")
		c.await("name?")
		c.press(ctrlZ + "world\n")
		c.await("hello world")
		c.await("code 0")
	}
}

func TestCtrlCEndsALoop(t *testing.T) {
	t.Parallel()
	const loop = `for i in 1 2; do coord lock /job -- sh -c "echo round $i; exec sleep 300"; done`
	c := openConsole(t, inMemory)
	for _, line := range []string{loop, `bash -c '` + loop + `'`} {
		c.press(line + "\n")
		c.await("round 1")
		c.press(ctrlC)
		c.await(prompt)
		c.press("echo code $?\n")
		c.await("code 130")
	}
}

func TestTerminalShowsWhoIsAheadAndNoControls(t *testing.T) {
	t.Parallel()
	s := newSite(t, testserver.Etcd)
	hold := s.lock("/job", unruly)
	s.start("set", "/value", unruly+"\xff").wantExit(0)

	c := openConsole(t, s.url)
	c.press("coord lock /job -- coord get /value\n")
	c.await(`waiting for /job behind "é\x1b[2J\u009b\n\u202e" (holding)`)
	check(t, hold.Release())
	c.await(`é\x1b[2J\u009b` + "\r\n" + `\u202e\xff` + "\r\n" + prompt)

	c.press("coord set /value\n")
	c.await("VALUE is missing")
}

func TestTerminalShowsProgress(t *testing.T) {
	t.Parallel()
	c := openConsole(t, newSite(t, testserver.Etcd).url)
	c.press(`echo '{"path":"a","value":"\u001b[2J"}' | coord import /top; coord export /top; coord import /top` + "\n")
	c.await("\rcoord: ")
	c.await(" \r2 created")
	c.await("\rcoord: reading the nodes (0s)")
	c.await(`{"path":"a","value_base64":"G1sySg==","counted":true}` + "\r\ncoord: exported 2 nodes")
	c.await("standard input is a terminal")
}
