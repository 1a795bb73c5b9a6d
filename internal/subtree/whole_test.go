package subtree

import (
	"context"
	"errors"
	"slices"
	"strings"
	"testing"

	"github.com/coord/coord"
	"github.com/coord/coord/driver"
)

func TestNoPartOfAnExportPassesForTheWhole(t *testing.T) {
	lines := slices.Collect(strings.Lines(sample))
	other := strings.NewReplacer(`"."`, `"b"`, "blob", "b/blob", "config", "b/config").Replace(sample)
	_, tail, _ := strings.Cut(other, "\n")
	parts := []string{sample + sample, sample + tail, lines[0] + other, lines[0] + lines[1] + fileOf("added")}
	for end := range len(sample) - 1 {
		parts = append(parts, sample[:end])
	}
	for i := range lines {
		parts = append(parts, lines[i], strings.Replace(sample, lines[i], "", 1))
	}
	for _, part := range parts {
		if _, err := Parse(strings.NewReader(part)); !errors.Is(err, coord.ErrInvalid) {
			t.Errorf("%q gave %v", part, err)
		}
	}

	parse(t, lines[2]+lines[0]+lines[1])
	parse(t, strings.NewReplacer("/wAK", "AA==", "blob", "renamed").Replace(sample))
	parse(t, sample+fileOf("added"))
	parse(t, sample+other)
}

// A watched lease calls a function after each reading of a subtree.
type watched struct {
	driver.Lease
	afterReading *func()
}

func (w watched) Unwrap() driver.Lease { return w.Lease }

func (w watched) Feed(ctx context.Context, subtree driver.Subtree, report func([]driver.Change)) error {
	feeder, _ := driver.As[driver.Feeder](w.Lease)
	var first []driver.Change
	reading, stop := context.WithCancel(ctx)
	defer stop()
	err := feeder.Feed(reading, subtree, func(changes []driver.Change) {
		first = changes
		stop()
	})
	(*w.afterReading)()
	report(first)
	return err
}

func newWatchedStore(t *testing.T) (_ store, afterReading *func()) {
	afterReading = new(func() {})
	return newStore(t, func(lease driver.Lease) driver.Lease { return watched{lease, afterReading} }), afterReading
}

func TestSnapshotReadsUntilReadingsAgree(t *testing.T) {
	for name, c := range map[string]struct {
		busy   []string
		writes int
		want   string
	}{
		"at rest":        {want: "a= b="},
		"coming to rest": {[]string{"/top/a", "/top/b"}, 3, "a=+++ b=+++"},
		"one busy node":  {[]string{"/top/a"}, maxReadings, "a=+ b="},
		"ephemeral":      {[]string{"/top/a", "/top/member"}, maxReadings, "a=+ b="},
		"never at rest":  {[]string{"/top/a", "/top/b"}, maxReadings, ""},
	} {
		s, afterReading := newWatchedStore(t)
		s.create("/top/a", "")
		s.create("/top/b", "")
		s.create("/top/member", "", coord.Ephemeral)
		written := 0
		*afterReading = func() {
			if written++; written > c.writes {
				return
			}
			for _, path := range c.busy {
				_, err := s.Nodes().Set(t.Context(), path, []byte(strings.Repeat("+", written)))
				check(t, err)
			}
		}
		all, err := Snapshot(t.Context(), s, "/top")
		got := "a=" + string(all["/top/a"].Data) + " b=" + string(all["/top/b"].Data)
		if c.want == "" && !errors.Is(err, ErrChanging) || c.want != "" && (err != nil || got != c.want) {
			t.Errorf("%s: got %q, %v; want %q", name, got, err, c.want)
		}
	}
}
