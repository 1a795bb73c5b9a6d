package main

import (
	"bufio"
	"context"
	_ "embed"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"github.com/coord/coord/rig/testserver"
)

//go:embed Curator.java
var curatorSource []byte

// curatorSide starts a JVM that measures Curator's mutex.
func curatorSide(ctx context.Context, r *rig) (side, error) {
	addrs, err := each(r, maxSessions, func(addr string) (string, error) { return addr, nil })
	if err != nil {
		return side{}, err
	}
	cmd, err := javaCommand(ctx, r, "Curator.java", curatorSource, addrs...)
	if err != nil {
		return side{}, err
	}
	in, err := cmd.StdinPipe()
	if err != nil {
		return side{}, err
	}
	out, err := cmd.StdoutPipe()
	if err != nil {
		return side{}, err
	}
	var log strings.Builder
	cmd.Stderr = &log
	if err := cmd.Start(); err != nil {
		return side{}, err
	}
	r.atClose(func() {
		_ = in.Close()
		_ = cmd.Wait()
	})
	answers := bufio.NewReader(out)
	return side{"Curator", func(_ context.Context, path string, l load) (turn, error) {
		_, _ = fmt.Fprintln(in, path, l.sessions, l.contenders, warmUp.Nanoseconds(), window.Nanoseconds()) // The read fails too.
		answer, err := answers.ReadString('\n')
		if err != nil {
			return turn{}, fmt.Errorf("the JVM has ended: %w\n%s", cmd.Wait(), log.String())
		}
		return parseTurn(answer)
	}}, nil
}

// javaCommand returns a command that runs a source file with Curator at hand.
func javaCommand(ctx context.Context, r *rig, name string, source []byte, args ...string) (*exec.Cmd, error) {
	java, err := testserver.Java.Find()
	if err != nil {
		return nil, err
	}
	classpath, err := testserver.CuratorClasspath.Find()
	if err != nil {
		return nil, err
	}
	dir, err := os.MkdirTemp("", "coord-bench")
	if err != nil {
		return nil, err
	}
	r.atClose(func() { _ = os.RemoveAll(dir) })
	file := filepath.Join(dir, name)
	cmd := exec.CommandContext(ctx, java, append([]string{"-cp", classpath, file}, args...)...) //nolint:gosec // The user chose this Java.
	return cmd, os.WriteFile(file, source, 0o600)
}

func parseTurn(answer string) (turn, error) {
	var t turn
	for i, field := range strings.Fields(answer) {
		nanoseconds, err := strconv.ParseInt(field, 10, 64)
		switch {
		case err != nil:
			return turn{}, err
		case i == 0:
			t.longestWait = time.Duration(nanoseconds)
		default:
			t.handOffs = append(t.handOffs, time.Duration(nanoseconds))
		}
	}
	t.rate = float64(len(t.handOffs)) / window.Seconds()
	return t, nil
}
