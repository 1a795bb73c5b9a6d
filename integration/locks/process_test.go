//go:build unix

package locks

import (
	"errors"
	"net/http"
	"net/http/httptest"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"testing"

	"github.com/coord/coord"
	"github.com/coord/coord/rig/fixture"
	"github.com/coord/coord/rig/testserver"
)

// A fencedResource refuses a token below the highest that it has seen.
type fencedResource struct {
	mu      sync.Mutex
	highest uint64
}

func (res *fencedResource) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	res.mu.Lock()
	defer res.mu.Unlock()
	token, err := strconv.ParseUint(strings.TrimPrefix(r.URL.Path, "/"), 10, 64)
	if err != nil || token < res.highest {
		w.WriteHeader(http.StatusConflict)
		return
	}
	res.highest = token
}

// A takeover is a holder that has stopped, and the rival that has succeeded it.
type takeover struct {
	holder *holder
	token  uint64 // the holder's
	rival  coord.Session
	hold   coord.Hold // the rival's
}

// takeOver sends a working holder a signal, and has a rival take the lock and work.
func takeOver(f *fixture.Fixture, signal syscall.Signal) takeover {
	resource := httptest.NewServer(new(fencedResource))
	f.Cleanup(resource.Close)
	rival := f.OpenURL(f.URL("session_timeout=40s"))
	f.Must(fixture.ErrOf(rival.Nodes().Create(f.Ctx, nodePath, nil)))

	h := startHolder(f, f.URL("session_timeout=4s"), resource.URL)
	h.order(f)
	first := h.outcome(f)
	requireWorked(f, first)
	if _, err := rival.Mutex(lockPath).TryLock(f.Ctx); !errors.Is(err, coord.ErrLocked) {
		f.Fatalf("TryLock beside the holder: %v", err)
	}

	f.Must(h.Signal(signal))
	hold, err := rival.Mutex(lockPath).Lock(f.Ctx)
	f.Must(err)
	if hold.Token() <= first.Token {
		f.Errorf("the token %d follows %d", hold.Token(), first.Token)
	}
	second, err := work(f.Ctx, rival, hold, resource.URL)
	f.Must(err)
	requireWorked(f, second)

	entries, err := f.Server.Entries(f.Ctx, f.Namespace, lockPath)
	if f.Must(err); len(entries) != 1 {
		f.Errorf("the line has the entries %v", entries)
	}
	return takeover{h, first.Token, rival, hold}
}

func requireWorked(f *fixture.Fixture, o outcome) {
	f.Helper()
	if want := (outcome{o.Token, "ok", "ok", true}); o != want {
		f.Fatalf("a holder's work came to %+v, want %+v", o, want)
	}
}

func TestKilledHolder(t *testing.T) {
	t.Parallel()
	fixture.OnShared(t, testserver.Kinds(), newScene, func(s *scene) {
		f := s.Fixture
		takeOver(f, syscall.SIGKILL)
	})
}

func TestPausedHolder(t *testing.T) {
	t.Parallel()
	fixture.OnShared(t, testserver.Kinds(), newScene, func(s *scene) {
		f := s.Fixture
		o := takeOver(f, syscall.SIGSTOP)
		o.holder.order(f) // So its first act on waking is to call Err.
		f.Must(o.holder.Signal(syscall.SIGCONT))
		if got, want := o.holder.outcome(f), (outcome{o.token, "lost", "lost", false}); got != want {
			f.Errorf("on waking, the holder's work came to %+v, want %+v", got, want)
		}

		node, err := o.rival.Nodes().Get(f.Ctx, nodePath)
		if f.Must(err); string(node.Data) != strconv.FormatUint(o.hold.Token(), 10) {
			f.Errorf("the node was last written with the token %s, and the rival has %d", node.Data, o.hold.Token())
		}
		f.Must(o.hold.Release())
	})
}
