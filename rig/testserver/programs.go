package testserver

import (
	"errors"
	"fmt"
	"os"
	"testing"
)

// ErrMissing reports a program that the environment does not locate.
var ErrMissing = errors.New("not available")

// A Program is something that tests run, named by the environment variable
// that locates it. scripts/servers.sh sets them all.
type Program string

// The programs that tests need. The class paths are lists of jars; KazooPath is a directory of
// Python modules, Faketime is a shared library, and the rest are executables.
const (
	Java               Program = "COORD_JAVA"
	ZooKeeperClasspath Program = "COORD_ZOOKEEPER_CLASSPATH"
	CuratorClasspath   Program = "COORD_CURATOR_CLASSPATH"
	Python             Program = "COORD_PYTHON"
	KazooPath          Program = "COORD_KAZOO_PATH"
	EtcdBinary         Program = "COORD_ETCD"
	Etcd34Binary       Program = "COORD_ETCD34"
	Etcdctl            Program = "COORD_ETCDCTL"
	ConsulBinary       Program = "COORD_CONSUL"
	PostgresBinary     Program = "COORD_POSTGRES" // with its tools, such as initdb and pg_dump, beside it
	PgBouncerBinary    Program = "COORD_PGBOUNCER"
	Faketime           Program = "COORD_FAKETIME"
	KubeAPIServer      Program = "COORD_KUBE_APISERVER"
	KubeScheduler      Program = "COORD_KUBE_SCHEDULER"
)

// requireVariable, when set, turns a missing program from a skip into a failure.
const requireVariable = "COORD_REQUIRE_SERVERS"

// Find returns the program's location, or an error that matches [ErrMissing].
func (p Program) Find() (string, error) {
	if location := os.Getenv(string(p)); location != "" {
		return location, nil
	}
	return "", fmt.Errorf("%w: %s is not set; use `make test`, or run the command under scripts/servers.sh", ErrMissing, string(p))
}

// Need returns the program's location. Without one it skips the test, or
// fails it if COORD_REQUIRE_SERVERS is set.
func (p Program) Need(tb testing.TB) string {
	tb.Helper()
	location, err := p.Find()
	skipOrFail(tb, err)
	return location
}

func skipOrFail(tb testing.TB, err error) {
	tb.Helper()
	if errors.Is(err, ErrMissing) && os.Getenv(requireVariable) == "" {
		tb.Skipf("left out: %v", err)
	}
	if err != nil {
		tb.Fatal(err)
	}
}
