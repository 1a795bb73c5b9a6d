package contract

import (
	"bytes"
	"fmt"
	"slices"

	"github.com/coord/coord/conformance/internal/stage"
	"github.com/coord/coord/driver"
	"github.com/coord/coord/internal/driverr"
)

// maxBatch is the most calls that the core puts in one batch.
const maxBatch = 128

// A roster makes calls on many paths as the core would, and knows what each line must then be.
type roster struct {
	e        *stage.Env
	observer bare
	lines    map[string][]driver.Entry
	highest  map[string]uint64 // the highest token that each path has had
	batched  int               // how many calls have taken effect in a batch
}

// withRoster makes a case that fails if the driver has sent all its calls alone.
func withRoster(run func(r *roster, l bare)) func(*stage.Env) {
	return func(e *stage.Env) {
		r := &roster{e: e, observer: openBare(e, "observer"), lines: map[string][]driver.Entry{}, highest: map[string]uint64{}}
		l := openBare(e, "a")
		r.alone(l, joinsOn("/jobs/warm-up")...) // A driver may set things up on its first Join.
		run(r, l)
		for path := range r.lines {
			r.requireLine(path, "at the end")
		}
		e.Require(r.batched > 0, "no call has taken effect in a batch")
	}
}

// somePaths returns n paths that have a name in common.
func somePaths(name string, n int) []string {
	paths := make([]string, n)
	for i := range paths {
		paths[i] = fmt.Sprintf("/jobs/%s-%d", name, i)
	}
	return paths
}

func joinOn(path string, kind driver.Kind, data []byte) driver.LineCall {
	return driver.LineCall{Path: path, Join: &driver.JoinRequest{ID: stage.NewID(), Kind: kind, Data: data}}
}

func joinsOn(paths ...string) (calls []driver.LineCall) {
	for _, path := range paths {
		calls = append(calls, joinOn(path, driver.Lock, []byte("of "+path)))
	}
	return calls
}

func leaveOf(path string, entry driver.Entry) driver.LineCall {
	entry.Data = nil
	return driver.LineCall{Path: path, Leave: &entry}
}

// leavesOn returns the leaves of the paths' first entries.
func (r *roster) leavesOn(paths ...string) (calls []driver.LineCall) {
	for _, path := range paths {
		calls = append(calls, leaveOf(path, r.head(path)))
	}
	return calls
}

func (r *roster) head(path string) driver.Entry { return r.lines[path][0] }

// fits reports whether the driver allows these calls as one batch.
func (l bare) fits(calls []driver.LineCall) bool {
	return len(calls) > 1 && !slices.ContainsFunc(calls, func(call driver.LineCall) bool { return l.BatchLimit(call) < len(calls) })
}

// together makes the calls in as few batches as the driver allows, and returns the error of each.
func (r *roster) together(l bare, calls ...driver.LineCall) map[string]error {
	errs := map[string]error{}
	var batch []driver.LineCall
	flush := func() {
		if len(batch) == 1 {
			errs[batch[0].Path] = r.try(l, batch[0])
		} else if len(batch) > 1 {
			for i, err := range r.batch(l, batch) {
				errs[batch[i].Path] = err
			}
		}
		batch = nil
	}
	for _, call := range calls {
		if l.BatchLimit(call) < 2 {
			errs[call.Path] = r.try(l, call)
			continue
		}
		if !l.fits(append(batch, call)) {
			flush()
		}
		batch = append(batch, call)
	}
	flush()
	return errs
}

// must is together for calls that must all succeed.
func (r *roster) must(l bare, calls ...driver.LineCall) {
	for path, err := range r.together(l, calls...) {
		r.e.Must(err, "the call on "+path)
	}
}

// batch sends one batch, and then sends alone each call that the driver has handed back.
func (r *roster) batch(l bare, calls []driver.LineCall) []error {
	r.e.Logf("%s: sends a batch of %d", l.Owner, len(calls))
	results, err := l.Batch(r.e.Bounded(), calls)
	errs := make([]error, len(calls))
	for i, result := range r.spread(calls, results, err) {
		call := calls[i]
		if errs[i] = result.Err; result.Err == nil {
			r.batched++
			r.record(call, result.Line)
			continue
		}
		r.e.Require(!driverr.InDoubt(result.Err), "the call on %s has failed on a healthy network: %v", call.Path, result.Err)
		r.requireLine(call.Path, fmt.Sprintf("after a call that is said to have had no effect (%v)", result.Err))
		if err != nil || driverr.Is(result.Err, driver.ErrUnavailable) {
			errs[i] = r.try(l, call)
		}
	}
	return errs
}

// spread returns the result of each call, also if the batch has failed as a whole.
func (r *roster) spread(calls []driver.LineCall, results []driver.LineResult, err error) []driver.LineResult {
	if err != nil {
		return slices.Repeat([]driver.LineResult{{Err: err}}, len(calls))
	}
	r.e.Require(len(results) == len(calls), "a batch of %d calls has %d results", len(calls), len(results))
	return results
}

// try makes one call alone.
func (r *roster) try(l bare, call driver.LineCall) (err error) {
	var line []driver.Entry
	if call.Join != nil {
		line, err = l.Join(r.e.Bounded(), call.Path, *call.Join)
	} else {
		err = l.Leave(r.e.Bounded(), call.Path, *call.Leave)
	}
	if err == nil {
		r.record(call, line)
	}
	return err
}

// alone makes the calls one by one. They must all succeed.
func (r *roster) alone(l bare, calls ...driver.LineCall) {
	for _, call := range calls {
		r.e.Must(r.try(l, call), "the call on "+call.Path)
	}
}

// record notes a call that has succeeded, and checks a join's listing.
func (r *roster) record(call driver.LineCall, listing []driver.Entry) {
	e, path := r.e, call.Path
	if call.Leave != nil {
		r.strikeOff(path, *call.Leave)
		return
	}
	ahead := r.lines[path]
	e.Require(len(listing) == len(ahead)+1 && slices.Equal(entryNames(listing[:len(ahead)]), entryNames(ahead)),
		"the join on %s has listed %q, want one entry behind %q", path, entryNames(listing), entryNames(ahead))
	made := listing[len(ahead)]
	e.Require(made.ID == call.Join.ID && made.Kind == call.Join.Kind, "the join %+v on %s has made %+v", *call.Join, path, made)
	e.Keep(stage.RuleFencing, made.Token > r.highest[path], "on %s, the token %d follows %d", path, made.Token, r.highest[path])
	made.Data = call.Join.Data
	r.lines[path], r.highest[path] = append(ahead, made), made.Token
}

func (r *roster) strikeOff(path string, gone driver.Entry) {
	r.lines[path] = slices.DeleteFunc(r.lines[path], func(entry driver.Entry) bool { return entry.Name == gone.Name })
}

// list returns a line as another lease sees it.
func (r *roster) list(path string) []driver.Entry {
	line, err := r.observer.List(r.e.Bounded(), path, maxBatch)
	r.e.Must(err, "List")
	return line
}

func (r *roster) requireLine(path, when string) {
	line := r.list(path)
	r.e.Require(slices.EqualFunc(line, r.lines[path], sameEntry), "%s, the line of %s is %s, want %s", when, path, describe(line), describe(r.lines[path]))
}

func sameEntry(a, b driver.Entry) bool {
	return a.Name == b.Name && a.Token == b.Token && a.Kind == b.Kind && bytes.Equal(a.Data, b.Data)
}

func describe(line []driver.Entry) string {
	texts := make([]string, len(line))
	for i, entry := range line {
		texts[i] = fmt.Sprintf("{%s: %s, token %d, data %.40q}", entry.Name, entry.Kind, entry.Token, entry.Data)
	}
	return fmt.Sprint(texts)
}
