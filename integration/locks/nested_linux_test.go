package locks

import (
	"bufio"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"testing"
	"time"

	"github.com/coord/coord/rig/fixture"
	"github.com/coord/coord/rig/testserver"
)

// The outer lock is cut off. The command hears of that once, outlasts it, and is killed.
func TestLossStopsTheCommandOfANestedLock(t *testing.T) {
	binary := filepath.Join(t.TempDir(), "coord")
	if out, err := exec.Command("go", "build", "-o", binary, "../../cmd/coord").CombinedOutput(); err != nil {
		t.Fatalf("%v\n%s", err, out)
	}
	for _, frozen := range []bool{false, true} {
		t.Run(fmt.Sprint("inner frozen=", frozen), func(t *testing.T) {
			t.Parallel()
			f := fixture.New(t, testserver.Shared(t, testserver.Etcd), time.Minute)
			proxy := fixture.Proxy(t, f.Server.Addr())
			cmd := exec.CommandContext(f.Ctx, binary, "lock", "--stop-margin", "3s", "/a",
				"--url", testserver.Etcd.URL([]string{proxy.Addr()}, f.Namespace, "session_timeout=10s"), "--",
				binary, "lock", "--url", "mem://inner", "/b", "--",
				"bash", "-c", `trap 'echo asked to stop' TERM; echo $$ $PPID; while :; do read -t 0.02 line; done`)
			cmd.Stderr, cmd.SysProcAttr = os.Stderr, &syscall.SysProcAttr{Setsid: true}
			_, err := cmd.StdinPipe() // It stays open, for the command to wait on.
			f.Must(err)
			stdout, err := cmd.StdoutPipe()
			f.Must(err)
			f.Must(cmd.Start())
			output := bufio.NewReader(stdout)
			var command, inner int
			f.Must(fixture.ErrOf(fmt.Fscanln(output, &command, &inner)))
			if frozen {
				f.Must(syscall.Kill(inner, syscall.SIGSTOP))
			}

			proxy.Refuse()
			said, _ := output.ReadString(0) // to the end
			_ = cmd.Wait()
			if code := cmd.ProcessState.ExitCode(); code != 76 || said != "asked to stop\n" {
				t.Errorf("coord ended with %d and the command said %q, want 76 and one request to stop", code, said)
			}
			if err := syscall.Kill(command, 0); !errors.Is(err, syscall.ESRCH) {
				t.Errorf("coord has ended, and the command is still there (%v)", err)
			}
		})
	}
}
