package conformance_test

import (
	"context"
	"math"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/coord/coord/driver"
	"github.com/coord/coord/rig/harness"
)

// An operated lease has a sound one's abilities, unless a flaw has replaced them.
type operated struct {
	driver.Lease
	survey func(ctx context.Context, path string, deep bool) ([]driver.LineInfo, error)
	evict  func(ctx context.Context, path string, e driver.Entry) error
}

func (l operated) Unwrap() driver.Lease { return l.Lease }

func (l operated) Survey(ctx context.Context, path string, deep bool, report func(...driver.LineInfo)) error {
	lines, err := l.survey(ctx, path, deep)
	report(lines...)
	return err
}

func (l operated) Evict(ctx context.Context, path string, e driver.Entry) error {
	return l.evict(ctx, path, e)
}

// operating has spoil replace an ability of l, with the help of a sound copy.
func operating(spoil func(l *operated, sound operated)) flaw {
	return func(_ *testing.T, lease driver.Lease) driver.Lease {
		l := operated{Lease: lease, evict: lease.(driver.Evictor).Evict}
		l.survey = func(ctx context.Context, path string, deep bool) (lines []driver.LineInfo, err error) {
			err = lease.(driver.Surveyor).Survey(ctx, path, deep, func(found ...driver.LineInfo) { lines = append(lines, found...) })
			return lines, err
		}
		spoil(&l, l)
		return l
	}
}

// surveying passes all the lines that there are through choose.
func surveying(choose func(path string, all []driver.LineInfo) []driver.LineInfo) flaw {
	return operating(func(l *operated, sound operated) {
		l.survey = func(ctx context.Context, path string, _ bool) ([]driver.LineInfo, error) {
			all, err := sound.survey(ctx, "/", true)
			return choose(path, all), err
		}
	})
}

func byTextPrefix(path string, all []driver.LineInfo) []driver.LineInfo {
	return slices.DeleteFunc(all, func(line driver.LineInfo) bool { return !strings.HasPrefix(line.Path, path) })
}

func firstPage(_ string, all []driver.LineInfo) []driver.LineInfo { return all[:min(len(all), 100)] }

func eachTwice(_ string, all []driver.LineInfo) []driver.LineInfo { return slices.Repeat(all, 2) }

// showing passes each entry that a survey has found through alter.
func showing(alter func(*driver.EntryInfo)) flaw {
	return operating(func(l *operated, sound operated) {
		l.survey = func(ctx context.Context, path string, deep bool) ([]driver.LineInfo, error) {
			lines, err := sound.survey(ctx, path, deep)
			for _, line := range lines {
				for i := range line.Entries {
					alter(&line.Entries[i])
				}
			}
			return lines, err
		}
	})
}

func showsEphemeralNodes(l *operated, sound operated) {
	l.survey = func(ctx context.Context, path string, deep bool) ([]driver.LineInfo, error) {
		lines, err := sound.survey(ctx, path, deep)
		if node, _ := fullOf(sound.Lease).Get(ctx, "/app/member"); node.Ephemeral {
			lines = append(lines, driver.LineInfo{Path: "/app", Entries: []driver.EntryInfo{{Entry: driver.Entry{Token: node.Created}}}})
		}
		return lines, err
	}
}

func evictsTheHead(l *operated, sound operated) {
	l.evict = func(ctx context.Context, path string, _ driver.Entry) error {
		line, err := sound.List(ctx, path, math.MaxInt)
		if err != nil || len(line) == 0 {
			return driver.ErrNoEntry
		}
		return sound.evict(ctx, path, line[0])
	}
}

func evictsTheLine(l *operated, sound operated) {
	l.evict = func(ctx context.Context, path string, _ driver.Entry) error {
		// On the fake clock. A new holder has no watch yet, and if a waiter got in before
		// it heard, the case would fail for that instead.
		time.Sleep(100 * time.Millisecond)
		line, err := sound.List(ctx, path, math.MaxInt)
		for _, e := range slices.Backward(line) {
			err = sound.evict(ctx, path, e)
		}
		return err
	}
}

func evictsNothing(l *operated, _ operated) {
	l.evict = func(context.Context, string, driver.Entry) error { return nil }
}

func hidesNoEntry(l *operated, sound operated) {
	l.evict = func(ctx context.Context, path string, e driver.Entry) error {
		_ = sound.evict(ctx, path, e)
		return nil
	}
}

func TestBrokenSurveyorsAndEvictorsAreRejected(t *testing.T) {
	for _, test := range []struct {
		name            string
		flaw            flaw
		byCase, message string
	}{
		{"a prefix is text", surveying(byTextPrefix), "Surveys/Prefix", `"/job-old"`},
		{"only one page is read", surveying(firstPage), "Surveys/Many", "Locks of /many has the paths"},
		{"lines come twice", surveying(eachTwice), "Surveys/Churn", "Locks shows"},
		{"ephemeral nodes are entries", operating(showsEphemeralNodes), "Surveys/Nodes", `has the paths ["/app"]`},
		{"kinds are forgotten", showing(func(e *driver.EntryInfo) { e.Kind = driver.Lock }), "Surveys/Entries", "lock leader holds"},
		{"tokens are off", showing(func(e *driver.EntryInfo) { e.Token++ }), "Surveys/Entries", "but its participants are"},
		{"all have just joined", showing(func(e *driver.EntryInfo) { e.Since = time.Now() }), "Surveys/Ages", "holder is said to have joined at"},
		{"no age is known", showing(func(e *driver.EntryInfo) { e.Since = time.Time{} }), "Surveys/Ages", "the ages of 2 entries"},
		{"a revoked id is lost", showing(func(e *driver.EntryInfo) { e.Original = nil }), "Surveys/Revoked", "lock  holds revoked"},
		{"nothing is evicted", operating(evictsNothing), "Evictions/Holder", "the turn of rival"},
		{"the whole line is evicted", operating(evictsTheLine), "Evictions/Waiter", `["holder" "second" "first"]`},
		{"a successor is evicted", operating(evictsTheHead), "Evictions/Successor/Race", `want ["successor"]`},
		{"a late request hits a successor", operating(evictsTheHead), "Evictions/Successor/LateRequest", `want ["successor"]`},
		{"a retry hits a successor", operating(evictsTheHead), "Evictions/ReplyLost", "successor"},
		{"an entry that has left is a success", operating(hidesNoEntry), "Evictions/Successor/Race", "has just left"},
	} {
		t.Run(test.name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				requireRejected(t, harness.Memory(), test.flaw, test.byCase, test.message)
				t.Cleanup(func() { time.Sleep(time.Hour) }) // What hung can now end.
			})
		})
	}
}
