package zookeeper

import (
	"bufio"
	"crypto/rand"
	"crypto/sha256"
	_ "embed"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/coord/coord/rig/fixture"
	"github.com/coord/coord/rig/testserver"
)

//go:embed testdata/Peer.java
var peerSource string

// peer is the one JVM that serves all the tests. It ends with its input, and so with this process.
var peer struct {
	once     sync.Once
	err      error
	requests io.Writer
	replies  sync.Map // a client's name to its chan string
}

func startPeer(java, classpath string) error {
	classes, err := compilePeer(java, classpath)
	if err != nil {
		return err
	}
	cmd := exec.Command(java, "-Xmx128m", "-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1", "-XX:-UsePerfData",
		"-Dorg.slf4j.simpleLogger.defaultLogLevel=off", "-cp", classes+string(os.PathListSeparator)+classpath, "Peer")
	cmd.Stderr = os.Stderr
	if peer.requests, err = cmd.StdinPipe(); err != nil {
		return err
	}
	output, err := cmd.StdoutPipe()
	if err != nil {
		return err
	}
	go func() {
		for lines := bufio.NewScanner(output); lines.Scan(); {
			name, reply, _ := strings.Cut(lines.Text(), "\t")
			if replies, ok := peer.replies.Load(name); ok {
				replies.(chan string) <- reply
			}
		}
	}()
	return cmd.Start()
}

// compilePeer returns a directory of classes, which is cached under a hash of all that went into it.
func compilePeer(java, classpath string) (string, error) {
	cache, err := os.UserCacheDir()
	if err != nil {
		cache = os.TempDir()
	}
	cache = filepath.Join(cache, "coord-test")
	classes := filepath.Join(cache, fmt.Sprintf("peer-%.8x", sha256.Sum256([]byte(peerSource+classpath))))
	if _, err := os.Stat(classes); err == nil {
		return classes, nil
	}
	scratch := filepath.Join(cache, "peer-"+rand.Text())
	defer os.RemoveAll(scratch)
	output, err := exec.Command(java, "-XX:TieredStopAtLevel=1", "-m", "jdk.compiler/com.sun.tools.javac.Main",
		"--release", "17", "-cp", classpath, "-d", scratch, filepath.Join("testdata", "Peer.java")).CombinedOutput()
	if err != nil {
		return "", fmt.Errorf("compiling the Curator peer: %w\n%s", err, output)
	}
	if err := os.Rename(scratch, classes); err != nil && !errors.Is(err, os.ErrExist) {
		return "", err
	}
	return classes, nil
}

// A curator is a Java client with a session of its own. It takes one command at a time.
type curator struct {
	t       testing.TB
	name    string
	replies chan string
}

// curator connects a Java client to the scene's namespace. testdata/Peer.java lists its commands.
func (s scene) curator() *curator {
	s.Helper()
	java, classpath := testserver.Java.Need(s), testserver.CuratorClasspath.Need(s)
	peer.once.Do(func() { peer.err = startPeer(java, classpath) })
	s.Must(peer.err)

	c := &curator{t: s.TB, name: rand.Text(), replies: make(chan string, 1)}
	peer.replies.Store(c.name, c.replies)
	c.do("connect", s.Namespace, s.Server.Addr())
	s.Cleanup(func() {
		peer.replies.Delete(c.name)
		_, _ = fmt.Fprintf(peer.requests, "%s\tclose\n", c.name) // after a failure the client may be stuck
	})
	return c
}

// call runs a command and returns its result, or the Java exception.
func (c *curator) call(command ...string) (string, error) {
	if _, err := fmt.Fprintf(peer.requests, "%s\t%s\n", c.name, strings.Join(command, "\t")); err != nil {
		return "", err
	}
	select {
	case reply := <-c.replies:
		status, text, _ := strings.Cut(reply, "\t")
		if status != "ok" {
			return "", fmt.Errorf("Curator's %q: %s", command, text)
		}
		return text, nil
	case <-c.t.Context().Done():
		return "", c.t.Context().Err()
	case <-time.After(patience):
		return "", fmt.Errorf("Curator's %q has not returned in %v", command, patience)
	}
}

// run is call for a command with no result.
func (c *curator) run(command ...string) error {
	_, err := c.call(command...)
	return err
}

// do is call for the test's own goroutine.
func (c *curator) do(command ...string) string {
	c.t.Helper()
	result, err := c.call(command...)
	fixture.Must(c.t, err)
	return result
}

// party takes whatever the command takes.
func (c *curator) party(command ...string) fixture.Party {
	return func() (func() error, error) {
		return func() error { return c.run("release") }, c.run(command...)
	}
}
