package testserver

import (
	"errors"
	"fmt"
	"os"
	"sync"
	"testing"
)

// New starts a server that ends with the test, and shows its log if the test
// fails. If the kind is missing it does as [Program.Need] does.
func New(tb testing.TB, kind Kind, options Options) *Server {
	tb.Helper()
	s, err := Start(kind, options)
	skipOrFail(tb, err)
	tb.Cleanup(func() {
		if tb.Failed() {
			tb.Log(s.Log())
		}
		if err := s.Close(); err != nil {
			tb.Error(err)
		}
	})
	return s
}

var shared struct {
	sync.Mutex
	starts  map[string]func() (*Server, error)
	servers []*Server
}

// Shared returns the package's server of a kind, started on first use with
// raised limits. Tests keep apart by [Namespace] and must not stop it. The
// package's TestMain must call [Main] or [CloseShared].
func Shared(tb testing.TB, kind Kind) *Server {
	tb.Helper()
	return SharedWith(tb, kind, Options{RaiseLimits: true})
}

// SharedWith is like [Shared], with one server for each set of options.
func SharedWith(tb testing.TB, kind Kind, options Options) *Server {
	tb.Helper()
	s, err := StartShared(kind, options)
	skipOrFail(tb, err)
	return s
}

// StartShared is [SharedWith] for callers that have no test.
func StartShared(kind Kind, options Options) (*Server, error) {
	key := fmt.Sprintf("%s %#v", kind, options)
	shared.Lock()
	if shared.starts == nil {
		shared.starts = map[string]func() (*Server, error){}
	}
	start, ok := shared.starts[key]
	if !ok {
		start = sync.OnceValues(func() (*Server, error) {
			s, err := Start(kind, options)
			if err == nil {
				shared.Lock()
				defer shared.Unlock()
				shared.servers = append(shared.servers, s)
			}
			return s, err
		})
		shared.starts[key] = start
	}
	shared.Unlock()
	return start()
}

// CloseShared closes the shared servers.
func CloseShared() error {
	shared.Lock()
	defer shared.Unlock()
	var errs []error
	for _, s := range shared.servers {
		errs = append(errs, s.Close())
	}
	shared.starts, shared.servers = nil, nil
	return errors.Join(errs...)
}

// Main runs a package's tests, shows the shared servers' logs if any test
// failed, closes those servers and returns the exit code:
//
//	func TestMain(m *testing.M) { os.Exit(testserver.Main(m)) }
func Main(m *testing.M) int {
	code := m.Run()
	if code != 0 {
		shared.Lock()
		for _, s := range shared.servers {
			fmt.Fprint(os.Stderr, s.Log())
		}
		shared.Unlock()
	}
	if err := CloseShared(); err != nil {
		fmt.Fprintln(os.Stderr, err)
		return 1
	}
	return code
}
