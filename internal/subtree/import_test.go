package subtree

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/coord/coord"
	"github.com/coord/coord/backends/memory"
	"github.com/coord/coord/driver"
)

// A store is a session on a new, empty backend.
type store struct {
	*testing.T
	coord.Session
}

// newStore puts a wrapper around each lease, unless that is nil.
func newStore(t *testing.T, wrap func(driver.Lease) driver.Lease) store {
	session, err := coord.OpenDriver(t.Context(), &wrapper{wrap: wrap})
	check(t, err)
	t.Cleanup(func() { session.Close() })
	return store{t, session}
}

type wrapper struct {
	driver.Conn
	wrap func(driver.Lease) driver.Lease
}

func (w *wrapper) Connect(cfg driver.Config) (_ driver.Conn, err error) {
	backend, _ := driver.Lookup("mem")
	cfg.Hosts = []string{strings.TrimPrefix(memory.NewURL(), "mem://")}
	w.Conn, err = backend.Connect(cfg)
	return w, err
}

func (w *wrapper) OpenLease(ctx context.Context, notify func(error)) (driver.Lease, error) {
	lease, err := w.Conn.OpenLease(ctx, notify)
	if err == nil && w.wrap != nil {
		lease = w.wrap(lease)
	}
	return lease, err
}

func (s store) create(path, data string, opts ...coord.CreateOption) string {
	s.Helper()
	made, err := s.Nodes().Create(s.Context(), path, []byte(data), append(opts, coord.CreateParents)...)
	check(s, err)
	return made
}

func (s store) load(top, file string, opts Options) (Result, error) {
	return Import(s.Context(), s, top, parse(s, file), opts)
}

func (s store) mustLoad(top, file string, opts Options, want Result) {
	s.Helper()
	if got, err := s.load(top, file, opts); err != nil || !reflect.DeepEqual(got, want) {
		s.Fatalf("the import gave %+v, %v; want %+v", got, err, want)
	}
}

func (s store) export(top string) string {
	s.Helper()
	nodes, illegal, err := Export(s.Context(), s, top, Snapshot)
	check(s, errors.Join(append(illegal, err)...))
	return uncounted(format(s, nodes))
}

// fileOf takes pairs such as "a/b=42".
func fileOf(pairs ...string) (file string) {
	for _, pair := range pairs {
		path, value, _ := strings.Cut(pair, "=")
		file += fmt.Sprintf(`{"path":%q,"value":%q}`+"\n", path, value)
	}
	return file
}

func wantFile(t *testing.T, got, want string) {
	t.Helper()
	if got != want {
		t.Errorf("got\n%.2000swant\n%.2000s", got, want)
	}
}

func TestImportMakesMissingParentsInAnyOrder(t *testing.T) {
	s := newStore(t, nil)
	large := strings.Repeat("x", coord.MaxDataSize)
	s.mustLoad("/far/down", fileOf("a/b/c=1", "y="+large, "a=2", "a-b=3", "z="+large), Options{}, Result{Created: 7})
	wantFile(t, s.export("/far/down"), fileOf(".", "a=2", "a-b=3", "a/b", "a/b/c=1", "y="+large, "z="+large))
}

func TestImportOverwritesOnlyIfAsked(t *testing.T) {
	s := newStore(t, nil)
	before, after := fileOf(".", "a=1", "b=2", "c=3", "other"), fileOf(".", "new=0", "c=30", "b=20", "a=1")
	s.mustLoad("/", before, Options{}, Result{Created: 4, Unchanged: 1})
	if _, err := s.load("/", after, Options{}); !errors.Is(err, coord.ErrExists) || !strings.HasPrefix(err.Error(), `line 3: "/c" and 1 more`) {
		t.Errorf("got %v, want the first line that differs", err)
	}
	wantFile(t, s.export("/"), before)
	s.mustLoad("/", after, Options{Overwrite: true}, Result{Created: 1, Replaced: 2, Unchanged: 2})
	wantFile(t, s.export("/"), fileOf(".", "a=1", "b=20", "c=30", "new=0", "other"))
}

func TestImportRefusesBeforeItWrites(t *testing.T) {
	s := newStore(t, nil)
	s.create("/top/member", "", coord.Ephemeral)
	before := s.export("/")
	for _, c := range []struct {
		top, pair string
		want      error
	}{
		{"/", ".=value", coord.ErrInvalid},
		{"/top", strings.Repeat("a/", 32), coord.ErrInvalid},
		{"/top", "member", coord.ErrExists},
		{"/top", "member/a/b", coord.ErrEphemeralParent},
	} {
		if _, err := s.load(c.top, fileOf("first", c.pair), Options{Overwrite: true}); !errors.Is(err, c.want) || !strings.HasPrefix(err.Error(), "line 2: ") {
			t.Errorf("%s: got %v, want line 2 and %v", c.pair, err, c.want)
		}
		wantFile(t, s.export("/"), before)
	}
}

func TestSequencesGetPastTheImportedNumbers(t *testing.T) {
	s := newStore(t, nil)
	file := fileOf(".", "far", "far/queue-0000000500", "fresh", "fresh/0000000000", "near", "near/queue-|A|0000000040", "near/queue-|B|0000000030", "run-1700000000")
	_, err := s.load("/top", file, Options{MaxSkip: 538})
	if far, ok := errors.AsType[*SequenceError](err); !ok || *far != (SequenceError{"/top/far/queue-0000000500", 539, 538}) {
		t.Fatalf("got %v, want a refusal that asks for 539", err)
	}
	wantFile(t, s.export("/"), fileOf("."))

	s.mustLoad("/top", file, Options{MaxSkip: 539}, Result{Created: 9})
	s.mustLoad("/part", file, Options{MaxSkip: 538, LeaveSequences: true}, Result{Created: 9, Behind: []string{"/part/far"}})
	if all, err := List(t.Context(), s, "/top"); len(all) != 9 {
		t.Errorf("fillers are left in %v (%v)", slices.Sorted(maps.Keys(all)), err)
	}
	for parent, next := range map[string]int{"/top/far": 501, "/top/fresh": 1, "/top/near": 41, "/part/far": 1, "/part/near": 41} {
		if got, want := s.create(parent+"/", "", coord.Sequential), fmt.Sprintf("%s/%010d", parent, next); got != want {
			t.Errorf("made %s, want %s", got, want)
		}
	}

	// A sequence that is there already needs no allowance.
	check(t, s.Nodes().Delete(t.Context(), "/top/far/queue-0000000500"))
	s.mustLoad("/top", file, Options{Force: true}, Result{Created: 1, Unchanged: 8})
}

// A faltering lease applies every transaction, but answers only those that are allowed.
type faltering struct {
	driver.Lease
	allowed chan struct{}
}

func (f faltering) Unwrap() driver.Lease { return f.Lease }

func (f faltering) Transact(ctx context.Context, steps []driver.Step, guards []driver.Guard) ([]driver.StepResult, error) {
	transactor, _ := driver.As[driver.Transactor](f.Lease)
	results, err := transactor.Transact(ctx, steps, guards)
	select {
	case <-f.allowed:
		return results, err
	default:
		return nil, errors.New("the connection broke")
	}
}

func TestImportIsFinishedByRunningItAgain(t *testing.T) {
	pairs := []string{".", "a", "a/b", "a/b/c=1", "q"}
	for i := range 30 {
		pairs = append(pairs, fmt.Sprintf("q/queue-%010d=%d", 50+i, i))
	}
	file := fileOf(pairs...)
	for answered := 0; ; answered++ {
		allowed := make(chan struct{}, answered)
		for range answered {
			allowed <- struct{}{}
		}
		s := newStore(t, func(lease driver.Lease) driver.Lease { return faltering{lease, allowed} })
		_, err := s.load("/top", file, Options{MaxSkip: 50})
		if err == nil && answered > 0 {
			return
		}
		if !errors.Is(err, ErrPartial) || !errors.Is(err, coord.ErrUnknownOutcome) {
			t.Fatalf("after %d transactions: got %v, want a partial import", answered, err)
		}
		close(allowed)
		_, err = s.load("/top", file, Options{MaxSkip: 50})
		check(t, err)
		wantFile(t, s.export("/top"), file)
		if next := s.create("/top/q/queue-", "", coord.Sequential); next < "/top/q/queue-0000000080" {
			t.Errorf("after %d transactions: the next item is %s", answered, next)
		}
	}
}

func TestExportLeavesOutWhatEndsWithASession(t *testing.T) {
	s := newStore(t, nil)
	for _, path := range []string{"/top/shared/lock", "/top/empty"} {
		s.create(path, "")
	}
	s.create("/top/data", "1")
	s.create("/top/group/member", "", coord.Ephemeral)
	for _, path := range []string{"/top", "/top/only/for/lock", "/top/shared/lock", "/top/data", "/top/empty/no-node"} {
		_, err := s.Mutex(path).Lock(t.Context())
		check(t, err)
	}
	wantFile(t, s.export("/top"), fileOf(".", "data=1", "empty", "group", "shared", "shared/lock"))
	if _, _, err := Export(t.Context(), s, "/top/group/member", Snapshot); !errors.Is(err, coord.ErrInvalid) {
		t.Errorf("the export of an ephemeral node gave %v", err)
	}
}

func TestListNeedsNoFeed(t *testing.T) {
	type nodesOnly struct {
		driver.Lease
		driver.Nodes
	}
	s := newStore(t, func(lease driver.Lease) driver.Lease {
		nodes, _ := driver.As[driver.Nodes](lease)
		return nodesOnly{lease, nodes}
	})
	s.create("/top/a/b", "1")
	s.create("/top/c", "2")
	s.create("/top-beside", "3")
	wantFile(t, s.export("/top"), fileOf(".", "a", "a/b=1", "c=2"))
	if _, err := List(t.Context(), s, "/absent"); !errors.Is(err, coord.ErrNoNode) {
		t.Errorf("an absent node gave %v", err)
	}
}
