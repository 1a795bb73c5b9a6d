package testserver

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"strings"
	"testing"
)

func TestServerDiesWithItsProcess(t *testing.T) {
	const childVariable = "COORD_TEST_CHILD"
	if os.Getenv(childVariable) != "" {
		fmt.Println(New(t, Etcd, Options{}).Addr())
		os.Exit(3) // as a crash does, without clean-up
	}
	t.Parallel()
	EtcdBinary.Need(t)
	child := exec.CommandContext(t.Context(), os.Args[0], "-test.run=^"+t.Name()+"$")
	child.Env = append(os.Environ(), childVariable+"=1", requireVariable+"=1", "TMPDIR="+t.TempDir())
	output, err := child.Output()
	if child.ProcessState.ExitCode() != 3 {
		t.Fatalf("the child started no server: %v\n%s", err, output)
	}
	check(t, await(func(ctx context.Context) error {
		conn, err := new(net.Dialer).DialContext(ctx, "tcp", strings.TrimSpace(string(output)))
		if err != nil {
			return nil
		}
		return errors.Join(errors.New("the server still listens"), conn.Close())
	}))
}
