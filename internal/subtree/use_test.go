package subtree

import (
	"errors"
	"fmt"
	"sync/atomic"
	"testing"

	"github.com/coord/coord"
)

func (s store) remake(path, data string) {
	check(s, s.Nodes().Delete(s.Context(), path))
	s.create(path, data)
}

func TestImportSparesANodeThatWasMadeAgain(t *testing.T) {
	s, afterReading := newWatchedStore(t)
	s.create("/top/a", "old")
	*afterReading = func() { s.remake("/top/a", "new") }
	if _, err := s.load("/top", fileOf("a=imported"), Options{Overwrite: true}); !errors.Is(err, coord.ErrBadVersion) {
		t.Errorf("the import gave %v", err)
	}
	*afterReading = func() {}
	wantFile(t, s.export("/top"), fileOf(".", "a=new"))
}

func TestRemovalSparesWhatItHasNotRead(t *testing.T) {
	for _, c := range []struct {
		top       string
		recursive bool
		meanwhile func(store)
		want      error
		left      string
	}{
		{"/top/a", false, func(s store) { s.remake("/top/a", "new") }, coord.ErrBadVersion, "a=new"},
		{"/top", true, func(s store) { s.remake("/top/a", "new") }, coord.ErrBadVersion, "a=new"},
		{"/top", true, func(s store) { s.create("/top/b", "new") }, coord.ErrNotEmpty, "b=new"},
	} {
		s := newStore(t, nil)
		s.create("/top/a", "old")
		removal, err := NewRemoval(t.Context(), s, c.top, c.recursive)
		check(t, err)
		c.meanwhile(s)
		if err := removal.Delete(t.Context()); !errors.Is(err, c.want) {
			t.Errorf("got %v, want %v", err, c.want)
		}
		wantFile(t, s.export("/top"), fileOf(".", c.left))
	}
}

func TestImportBringsBackNoServedItem(t *testing.T) {
	item := func(n int) string { return fmt.Sprintf("/q/queue-%010d", n) }
	for name, serve := range map[string]func(store) error{
		"the first":  func(s store) error { return s.Nodes().Delete(s.Context(), item(0)) },
		"the second": func(s store) error { return s.Nodes().Delete(s.Context(), item(1)) },
		"the last":   func(s store) error { return s.Nodes().Delete(s.Context(), item(2)) },
		"all": func(s store) error {
			return errors.Join(s.Nodes().Delete(s.Context(), item(0)), s.Nodes().Delete(s.Context(), item(1)), s.Nodes().Delete(s.Context(), item(2)))
		},
		"part of a batch": func(s store) error {
			_, err := s.Nodes().Set(s.Context(), item(0), []byte("rest"))
			return err
		},
	} {
		s := newStore(t, nil)
		for range 3 {
			s.create("/q/queue-", "batch", coord.Sequential)
		}
		file := s.export("/q")
		check(t, serve(s))
		before := s.export("/q")
		if _, err := s.load("/q", file, Options{Overwrite: true}); !errors.Is(err, ErrServed) {
			t.Errorf("%s: the import gave %v", name, err)
		}
		wantFile(t, s.export("/q"), before)
		_, err := s.load("/q", file, Options{Overwrite: true, Force: true})
		check(t, err)
		wantFile(t, s.export("/q"), file)

		s.create("/unused", "")
		s.mustLoad("/unused", file, Options{}, Result{Created: 3, Unchanged: 1})
	}
}

func TestOnlyARecipesOwnNodesAreGuarded(t *testing.T) {
	s := newStore(t, nil)
	for _, path := range []string{"/app/leader", "/barrier/0b0e1f3c-52a7-4c1e-9d53-7f2a6c0e8b14"} {
		s.create(path, "", coord.Ephemeral)
	}
	s.create("/app/workers/settings", "")
	s.create("/app/record", "9.58")
	for _, name := range []string{"record", "plan", "ready", "queue-size", "queue-0000000000"} {
		check(t, CheckWrite(t.Context(), s, "/app/"+name, []byte("1")))
	}
	if err := CheckWrite(t.Context(), s, "/barrier/ready", nil); !errors.Is(err, ErrInUse) {
		t.Errorf("opening a double barrier gave %v", err)
	}
}

func TestNodesWithARecipesNameCostNoListingsOfTheirOwn(t *testing.T) {
	s, afterReading := newWatchedStore(t)
	var listings atomic.Int64
	*afterReading = func() { listings.Add(1) }
	_, err := s.load("/users", fileOf("a/plan=free", "a/ready=1", "b/plan=paid", "b/ready=1"), Options{})
	check(t, err)
	removal, err := NewRemoval(t.Context(), s, "/users", true)
	check(t, err)
	check(t, removal.Check(t.Context()))
	if got := listings.Load(); got != 2 {
		t.Errorf("an import and a removal made %d listings", got)
	}
}
