package compat

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func TestLocks(t *testing.T) {
	scenarios{
		"Mutex":      mutex,
		"Contention": contention,
		"Election":   election,
		"ReadWrite":  readWrite,
		"Downgrade":  downgrade,
		"Semaphore":  semaphore,
		"Operated":   operated,
	}.run(t, firstRelease, everyBackend...)
}

// These servers end no lease, so each version must be able to end the other's.
func TestDeadHolders(t *testing.T) {
	scenarios{"Killed": killed}.run(t, secondRelease, onPostgres, onKubernetes)
}

// A lock that is shared with client-go has a second Lease, which both versions write.
func TestNativeLeases(t *testing.T) {
	scenarios{"Mutex": mutex, "Election": election, "ReadWrite": readWrite}.run(t, secondRelease, onKubernetesNative)
}

func TestAnotherSplitOfThePath(t *testing.T) {
	scenario(otherSplit).runOneWay(t, firstRelease, everyBackend...)
}

// The path /m in the namespace /app is /app/m in the namespace around that.
func otherSplit(t *testing.T, a, b *peer) {
	inner := within(a.url, "/app")
	a.hold("lock mutex /app/m a1")
	startPeer(t, a.program, inner).hold("lock mutex /n a2")
	for _, try := range []*call{startPeer(t, b.program, inner).start("touch /m"), b.start("touch /app/n")} {
		if answer := try.next(); answer != "ErrLocked" && answer != "ErrRefused" {
			t.Errorf("%v answered %q beside a holder", try, answer)
		}
	}
}

func requireRising(t *testing.T, tokens ...uint64) {
	t.Helper()
	for i := 1; i < len(tokens); i++ {
		if tokens[i] <= tokens[i-1] {
			t.Fatalf("the tokens %v do not rise", tokens)
		}
	}
}

// agreed returns the answer to a command, which must be the same from both peers.
func agreed(a, b *peer, command string) string {
	a.t.Helper()
	answer := a.start(command).next()
	b.expect(command, answer)
	return answer
}

// requireLine checks a listing against the tokens that its entries went on to have.
func requireLine(t *testing.T, got, format string, tokens ...any) {
	t.Helper()
	if want := fmt.Sprintf(format, tokens...); got != want {
		t.Fatalf("the line was %s, want %s", got, want)
	}
}

func mutex(t *testing.T, a, b *peer) {
	line := a.watch("observe mutex /m", "[]")
	first := a.hold("lock mutex /m a1")
	b.expect("try-lock mutex /m b0", "ErrLocked")
	b1 := b.start("lock mutex /m b1")
	line.reaches("[*a1 b1]")
	a2 := a.start("lock mutex /m a2")
	line.reaches("[*a1 b1 a2]")
	listed := agreed(a, b, "participants mutex /m")
	b1.waits()

	a.expect("release a1", "ok")
	second := b1.token()
	a2.waits()
	b.stop() // Closing a session frees its holds too.
	third := a2.token()
	requireLine(t, listed, "[*a1:%d b1:%d a2:%d]", first, second, third)
	requireRising(t, first, second, third)
}

func killed(t *testing.T, a, b *peer) {
	victim := startPeer(t, a.program, strings.Replace(a.url, sessionTimeout, "session_timeout=5s", 1))
	line := b.watch("observe mutex /m", "[]")
	first := victim.hold("lock mutex /m a1")
	b1 := b.start("lock mutex /m b1")
	line.reaches("[*a1 b1]")
	victim.kill()
	requireRising(t, first, b1.token())
	a.expect("try-lock mutex /m a2", "ErrLocked")
}

func contention(t *testing.T, a, b *peer) {
	file := filepath.Join(t.TempDir(), "sum")
	write(t, file, []byte("0"))
	contend(a, b, "increment-file /m "+file+" 10")
	sum, err := os.ReadFile(file)
	if must(t, err); string(sum) != "60" {
		t.Fatalf("the sum is %q, want 60", sum)
	}
}

// contend runs a command six times at once: enough that some callers wait far back,
// and some behind their own session.
func contend(a, b *peer, command string) {
	var workers []*call
	for _, p := range []*peer{a, b, a, a, b, b} {
		workers = append(workers, p.start(command))
	}
	for _, w := range workers {
		w.expect("ok")
	}
}

func election(t *testing.T, a, b *peer) {
	leader := b.watch("observe-leader /e", "ErrNoLeader")
	line := a.watch("observe mutex /e", "[]")
	first := a.hold("campaign /e a1")
	leader.reaches("*a1")
	b1 := b.start("latch /e b1")
	line.reaches("[*a1 b1]")
	a2 := a.start("latch /e a2")
	line.reaches("[*a1 b1 a2]")
	b2 := b.start("campaign /e b2")
	line.reaches("[*a1 b1 a2 b2]")
	listed := agreed(a, b, "candidates /e")
	b1.waits()

	a.expect("release a1", "ok")
	second := b1.token()
	a2.waits()
	b.expect("close b1", "ok")
	third := a2.token()
	leader.reaches("*a2")
	b2.waits()
	a.expect("close a2", "ok")
	fourth := b2.token()
	requireLine(t, listed, "[*a1:%d b1:%d a2:%d b2:%d]", first, second, third, fourth)
	requireRising(t, first, second, third, fourth)
}

func readWrite(t *testing.T, a, b *peer) {
	line := a.watch("observe read /rw", "[]")
	first := a.hold("lock read /rw a1")
	second := b.hold("try-lock read /rw b1")
	b.expect("try-lock write /rw b0", "ErrLocked")
	writer := b.start("lock write /rw b2")
	line.reaches("[*a1 *b1 b2]")
	a.expect("try-lock read /rw a0", "ErrLocked")
	reader := a.start("lock read /rw a2")
	line.reaches("[*a1 *b1 b2 a2]")
	listed := agreed(a, b, "participants read /rw")

	b.expect("release b1", "ok")
	writer.waits()
	a.expect("release a1", "ok")
	third := writer.token()
	reader.waits()
	b.expect("release b2", "ok")
	fourth := reader.token()
	requireLine(t, listed, "[*a1:%d *b1:%d b2:%d a2:%d]", first, second, third, fourth)
	requireRising(t, first, second, third, fourth)
}

// The read entry is made last, and both versions must place it ahead of the waiters.
func downgrade(t *testing.T, a, b *peer) {
	line := b.watch("observe read /rw", "[]")
	first := a.hold("lock write /rw a1")
	reader := b.start("lock read /rw b1")
	line.reaches("[*a1 b1]")
	writer := b.start("lock write /rw b2")
	line.reaches("[*a1 b1 b2]")
	reader.waits()

	a.expect("downgrade /rw a1", fmt.Sprint(first))
	second := reader.token()
	b.expect("release b1", "ok")
	line.reaches("[*a1 b2]")
	agreed(a, b, "participants read /rw")
	writer.waits()
	a.expect("release a1", "ok")
	requireRising(t, first, second, writer.token())
}

func semaphore(t *testing.T, a, b *peer) {
	// Holders does not show the waiters, so this reads the permits' line as a lock's.
	line := a.watch("observe mutex /s/leases", "[]")
	first := a.hold("acquire /s 2 1 a1")
	b.expect("try-acquire /s 2 2 b0", "ErrLocked")
	second := b.hold("acquire /s 2 1 b1")
	a.expect("try-acquire /s 2 1 a0", "ErrLocked")
	requireLine(t, agreed(a, b, "holders /s 2"), "[*a1:%d *b1:%d]", first, second)

	b.expect("release b1", "ok")
	both := b.start("acquire /s 2 2 b2")
	line.reaches("[*a1 b2 b2]")
	// Whoever collects permits has the gate, and the other version must wait there.
	gate := a.start("observe mutex /s/locks")
	one := a.start("acquire /s 2 1 a2")
	gate.reaches("[*b2 a2]")
	both.waits()

	a.expect("release a1", "ok")
	third := both.token()
	line.reaches("[*b2 b2 a2]")
	one.waits()
	b.expect("release b2", "ok")
	requireRising(t, first, second, third, one.token())
}
