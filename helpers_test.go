package coord_test

import (
	"context"
	"errors"
	"slices"
	"strings"
	"testing"
	"testing/synctest"

	"github.com/coord/coord"
	"github.com/coord/coord/backends/memory"
)

// inBubble runs a test on a fake clock, with a store of its own.
func inBubble(t *testing.T, test func(t *testing.T, url string)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) { test(t, memory.NewURL()) })
}

func open(t *testing.T, url string, opts ...coord.Option) coord.Session {
	t.Helper()
	s, err := coord.Open(t.Context(), url, opts...)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = s.Close() })
	return s
}

func lock(t *testing.T, ctx context.Context, s coord.Session, path string, opts ...coord.LockOption) coord.Hold {
	t.Helper()
	hold, err := s.Mutex(path, opts...).Lock(ctx)
	if err != nil {
		t.Fatal(err)
	}
	return hold
}

// wantErr checks that err matches target, and has the words in its text.
func wantErr(t *testing.T, err, target error, words ...string) {
	t.Helper()
	if !errors.Is(err, target) {
		t.Fatalf("got error %v, want %v", err, target)
	}
	for _, word := range words {
		if !strings.Contains(err.Error(), word) {
			t.Errorf("error %q does not mention %q", err, word)
		}
	}
}

func wantEqual[T comparable](t *testing.T, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Errorf("%s: got %v, want %v", what, got, want)
	}
}

func wantSlice[T comparable](t *testing.T, what string, got []T, want ...T) {
	t.Helper()
	if !slices.Equal(got, want) {
		t.Errorf("%s: got %v, want %v", what, got, want)
	}
}

func errOf[T any](_ T, err error) error { return err }

// wantLine checks the ids in a line, once all is quiet.
func wantLine(t *testing.T, s coord.Session, path string, want ...string) {
	t.Helper()
	synctest.Wait()
	list, err := s.Mutex(path).Participants(t.Context())
	wantErr(t, err, nil)
	var ids []string
	for _, p := range list {
		ids = append(ids, p.ID)
	}
	wantSlice(t, "the line", ids, want...)
}

// drain returns what a channel has, once all is quiet.
func drain[T any](c <-chan T) (all []T) {
	for synctest.Wait(); len(c) > 0; {
		all = append(all, <-c)
	}
	return all
}
