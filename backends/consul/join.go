package consul

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"github.com/hashicorp/consul/api"

	"github.com/coord/coord/driver"
)

// A join is one try at making an entry.
type join struct {
	*lease
	path      string
	req       driver.JoinRequest
	whole     bool // it reads the whole line, and not the new entry alone
	spellings []spelling
	foreign   []string
}

func (l *lease) newJoin(path string, req driver.JoinRequest, whole bool) *join {
	j := &join{lease: l, path: path, req: req, whole: whole}
	if req.Beside == nil { // Otherwise it holds already.
		j.spellings, j.foreign = l.otherSpellings(path), l.foreignKeys(path, req.Kind)
	}
	return j
}

func (l *lease) Join(ctx context.Context, path string, req driver.JoinRequest) ([]driver.Entry, error) {
	return l.newJoin(path, req, true).sendAlone(ctx)
}

func (l *lease) Add(ctx context.Context, path string, req driver.JoinRequest) (driver.Entry, error) {
	own, err := l.newJoin(path, req, false).sendAlone(ctx)
	if err != nil {
		return driver.Entry{}, err
	}
	return own[placeOf(own, req.ID)], nil
}

func (j *join) sendAlone(ctx context.Context) (_ []driver.Entry, err error) {
	defer func() { j.seats.AfterJoin(j.req, err) }()
	var read api.KVPairs
	if j.req.Try > 0 {
		if read, err = j.findJoined(ctx, j.path, j.req.ID, j.whole, listings(j.spellings)...); err != nil {
			return nil, err
		}
	}
	var foreign error
	if placeOf(lineOf(j.dir(j.path), read), j.req.ID) < 0 {
		if read, err = j.enter(ctx); err != nil {
			return nil, err
		}
	} else if j.req.Beside == nil { // Its turn may have come since the earlier try.
		if foreign = j.lookBeforeTurn(ctx, j.path, j.req.Kind); foreign != nil && !errors.Is(foreign, errForeign) {
			return nil, errors.New(foreign.Error()) // The entry is there, so no sentinel is true.
		}
	}
	return j.finish(ctx, read, foreign)
}

// enter makes the entry, and returns the results of the join's reads.
func (j *join) enter(ctx context.Context) (api.KVPairs, error) {
	var checks []op
	if j.req.Beside != nil {
		checks = append(checks, j.inLine(j.path, *j.req.Beside))
	} else if !isReserved(j.path) {
		if err := j.awaitGrants(ctx); err != nil {
			return nil, err
		}
	}
	steps, err := j.steps()
	if err != nil {
		return nil, err
	}
	pairs, err := j.txnUnlessForeign(ctx, j.foreign, append(checks, steps...)...)
	switch {
	case failedAt(err, 1, 1+len(checks)):
		return nil, driver.ErrNoEntry
	case err != nil:
		return nil, err
	}
	return pairs[resultOf(steps[0], pairs)+1:], nil
}

// steps takes a seat. The first step makes the entry, and the others are reads.
func (j *join) steps() ([]op, error) {
	dir := j.dir(j.path)
	key := dir + entryName(j.id, j.seats.Take(j.req.ID), j.req)
	if err := j.seats.Sit(j.req.ID, key); err != nil {
		return nil, err
	}
	lock := op{Verb: api.KVLock, Key: key, Value: j.req.Data, Flags: joinedFlags(time.Now()), Session: j.id}
	show := op{Verb: api.KVGet, Key: key}
	if j.whole {
		show = op{Verb: api.KVGetTree, Key: dir}
	}
	return slices.Concat([]op{lock, show}, listings(j.spellings)), nil
}

// finish returns the line that the join has read. If the lock has a foreign holder or is in use
// under another spelling, finish removes the entry and returns the refusal.
func (j *join) finish(ctx context.Context, read api.KVPairs, foreign error) ([]driver.Entry, error) {
	dir := j.dir(j.path)
	line := lineOf(dir, read)
	if j.whole {
		j.long.Listed(dir, len(line))
	}
	own := placeOf(line, j.req.ID)
	if own < 0 {
		return nil, errors.New("the answer to a join lacks its entry")
	}
	j.memory.keys.Raise(line[own].Token)
	if refusal := cmp.Or(foreign, refuseRival(j.spellings, read, line[own])); refusal != nil {
		if err := j.Leave(ctx, j.path, line[own]); err != nil && !errors.Is(err, driver.ErrNoEntry) {
			return nil, errors.New(err.Error()) // The entry may be there, so no sentinel is true.
		}
		return nil, refusal
	}
	return line, nil
}

func placeOf(line []driver.Entry, id string) int {
	return slices.IndexFunc(line, func(e driver.Entry) bool { return e.ID == id })
}

// findJoined turns away the joins that are on their way, and looks for the entry with an ID.
// It reads the whole line, or else what is in that entry's seat, and then makes some more reads.
func (l *lease) findJoined(ctx context.Context, path, id string, whole bool, reads ...op) (api.KVPairs, error) {
	dir := l.dir(path)
	var ops []op
	if whole {
		ops = append(ops, op{Verb: api.KVGetTree, Key: dir})
	} else {
		for stamp := range int64(1 << stampBits) {
			ops = append(ops, op{Verb: api.KVGetTree, Key: dir + seatName(stamp, l.id, l.seats.Take(id))})
		}
	}
	pairs, err := l.newEpoch(ctx, append(ops, reads...)...)
	return pairs, driver.NotApplied(err)
}
