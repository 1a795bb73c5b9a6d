package nodes

import (
	"errors"
	"flag"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/coord/coord"
	"github.com/coord/coord/rig/fixture"
	"github.com/coord/coord/rig/testserver"
)

func TestMain(m *testing.M) {
	// The command line overrides these.
	for name, value := range map[string]string{"rapid.seed": "1", "rapid.checks": "8", "rapid.steps": "50", "rapid.nofailfile": "true"} {
		if err := flag.Set(name, value); err != nil {
			panic(err)
		}
	}
	fixture.Main(m)
}

// A scene is a fixture with the nodes of one session.
type scene struct {
	*fixture.Fixture
	coord.Nodes
}

func newScene[T testing.TB](tb T, server *testserver.Server) *scene {
	f := fixture.New(tb, server, time.Minute)
	f.Options = []coord.Option{coord.WithSessionTimeout(40 * time.Second)}
	return &scene{f, f.Open().Nodes()}
}

// outcome shows a result, or else the sentinel that its error matches.
func outcome[T any](result T, err error) string {
	if err == nil {
		return fmt.Sprint(result)
	}
	for _, sentinel := range []error{
		coord.ErrExists, coord.ErrNoNode, coord.ErrNoParent, coord.ErrNotEmpty, coord.ErrBadVersion, coord.ErrEphemeralParent,
	} {
		if errors.Is(err, sentinel) {
			return sentinel.Error()
		}
	}
	return unexpected + err.Error()
}

const unexpected = "unexpected: "

func show(node coord.Node, err error) string {
	return outcome(fmt.Sprintf("%q v%d ephemeral=%v owned=%v", node.Data, node.Version, node.Ephemeral, node.Owned), err)
}

func (s *scene) want(got, want string) {
	s.Helper()
	if got != want {
		s.Fatalf("got %.200s, want %.200s", got, want)
	}
}

func (s *scene) wantData(path, want string) {
	s.Helper()
	node, err := s.Get(s.Ctx, path)
	s.want(outcome(string(node.Data), err), want)
}

// key returns where the server keeps a node.
func (s *scene) key(path string) string {
	if s.Server.Kind() == testserver.Consul {
		return strings.TrimPrefix(s.Namespace, "/") + path
	}
	return s.Namespace + path
}

// put writes a value to paths with the server's stock client.
func (s *scene) put(value string, paths ...string) {
	s.Helper()
	full := make([]string, len(paths))
	for i, path := range paths {
		full[i] = s.Namespace + path
	}
	s.Must(s.Server.Fill(s.Ctx, value, full...))
}
