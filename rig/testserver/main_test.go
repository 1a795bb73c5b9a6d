package testserver

import (
	"flag"
	"fmt"
	"os"
	"strings"
	"testing"
)

// TestMain says, once for the whole of `go test ./...`, which servers were left out.
func TestMain(m *testing.M) {
	flag.Parse()
	var missing []string
	for _, kind := range append(Kinds(), Etcd34) {
		if kind.Available() != nil {
			missing = append(missing, kind.String())
		}
	}
	if len(missing) > 0 && os.Getenv(requireVariable) == "" {
		announce("left out: the tests on " + strings.Join(missing, ", ") + "; `make test` gets these servers and runs them")
		// A cached result would say nothing, and a run without this log is not cached.
		_ = flag.Set("test.testlogfile", "")
	}
	m.Run()
}

// announce writes where the go command's own messages go, because that command
// hides the output of a package that passes. It leaves a regular file alone,
// where the two writers would overwrite each other.
func announce(message string) {
	for _, name := range []string{fmt.Sprintf("/proc/%d/fd/2", os.Getppid()), "/dev/tty"} {
		if info, err := os.Stat(name); err != nil || info.Mode().IsRegular() {
			continue
		}
		if stream, err := os.OpenFile(name, os.O_WRONLY, 0); err == nil {
			defer stream.Close()
			fmt.Fprintln(stream, message)
			return
		}
	}
	fmt.Println(message)
}
