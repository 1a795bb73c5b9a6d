package memory

import (
	"bytes"
	"context"
	"crypto/rand"
	"math"
	"strconv"
	"time"

	"github.com/coord/coord/driver"
	"github.com/coord/coord/internal/kit/kvtree"
	"github.com/coord/coord/internal/wait"
)

type lease struct {
	*kvtree.Tree
	*conn
	id     string
	notify func(error)

	// Guarded by store.mu.
	expiry *time.Timer
	ended  bool
	minTry map[string]int // by entry ID, to refuse joins that arrive late
}

func newLease(c *conn, notify func(error)) *lease {
	l := &lease{conn: c, notify: notify, id: rand.Text(), minTry: map[string]int{}}
	l.Tree = kvtree.New(keys{l})
	l.expiry = time.AfterFunc(c.timeout, l.expire)
	return l
}

// serve runs one request, if it can reach the store.
func (l *lease) serve(request func() error) error {
	l.store.mu.Lock()
	defer l.store.mu.Unlock()
	switch {
	case l.down != nil:
		return l.down
	case l.ended:
		return driver.ErrLeaseGone
	}
	return request()
}

func (l *lease) Timeout() time.Duration { return l.timeout }

func (l *lease) Renew(context.Context) (time.Time, error) {
	return time.Now(), l.serve(func() error {
		if !l.expiry.Stop() {
			return driver.ErrLeaseGone
		}
		l.expiry.Reset(l.timeout)
		return nil
	})
}

func (l *lease) Close(context.Context) error {
	l.store.mu.Lock()
	defer l.store.mu.Unlock()
	if l.down != nil && !l.ended {
		return l.down
	}
	l.end()
	return nil
}

// expire tells the session before it frees anything.
func (l *lease) expire() {
	l.notify(driver.ErrLeaseGone)
	l.store.mu.Lock()
	defer l.store.mu.Unlock()
	l.end()
}

func (l *lease) end() {
	l.ended = true
	l.expiry.Stop()
	delete(l.leases, l)
	l.store.interrupt(l)
	for _, e := range l.store.byPlace {
		if e.owner == l {
			l.store.remove(e)
		}
	}
	for key, r := range l.store.keys {
		if r.owner == l {
			l.store.deleteKey(key)
		}
	}
}

func (l *lease) Join(_ context.Context, path string, req driver.JoinRequest) (line []driver.Entry, err error) {
	err = l.serve(func() error {
		line, err = l.join(l.namespace+path, req, l.store.nextToken())
		return err
	})
	return line, err
}

func (l *lease) join(path string, req driver.JoinRequest, token uint64) ([]driver.Entry, error) {
	if _, err := l.add(path, req, token); err != nil {
		return nil, err
	}
	return l.store.list(path, 0), nil
}

func (l *lease) Add(_ context.Context, path string, req driver.JoinRequest) (made driver.Entry, err error) {
	err = l.serve(func() error {
		made, err = l.add(l.namespace+path, req, l.store.nextToken())
		return err
	})
	made.Data = nil
	return made, err
}

func (l *lease) add(path string, req driver.JoinRequest, token uint64) (driver.Entry, error) {
	s := l.store
	if req.Try < l.minTry[req.ID] {
		return driver.Entry{}, driver.ErrNoEntry
	}
	if req.Try > 0 {
		l.minTry[req.ID] = req.Try
	}
	if e := s.byID[req.ID]; e != nil {
		return e.Entry, nil
	}
	var beside *entry
	if req.Beside != nil {
		if beside = s.find(path, req.Beside.Name); beside == nil {
			return driver.Entry{}, driver.ErrNoEntry
		}
	}
	made := driver.Entry{Name: nameOf(token), ID: req.ID, Kind: req.Kind, Token: token, Data: bytes.Clone(req.Data)}
	s.insert(&entry{Entry: made, owner: l, path: path, since: time.Now().Round(0), original: made.Data}, beside)
	return made, nil
}

func nameOf(token uint64) string { return strconv.FormatUint(token, 10) }

func (s *store) list(path string, detail int) []driver.Entry {
	line := []driver.Entry{}
	for e := range s.line(path) {
		shown := e.Entry
		if shown.Data = nil; len(line) < detail {
			shown.Data = bytes.Clone(e.Data)
		}
		line = append(line, shown)
	}
	return line
}

func (l *lease) List(_ context.Context, path string, detail int) (line []driver.Entry, err error) {
	err = l.serve(func() error {
		line = l.store.list(l.namespace+path, detail)
		return nil
	})
	return line, err
}

func (l *lease) Leave(_ context.Context, path string, gone driver.Entry) error {
	return l.serve(func() error { return l.leave(l.namespace+path, gone) })
}

func (l *lease) leave(path string, gone driver.Entry) error {
	if gone.Name == "" {
		l.minTry[gone.ID] = math.MaxInt
	}
	e := l.store.byID[gone.ID]
	if e == nil || e.owner != l || e.path != path {
		return driver.ErrNoEntry
	}
	l.store.remove(e)
	return nil
}

func (l *lease) AwaitLeave(ctx context.Context, path string, entries []driver.Entry) (left []driver.Entry, err error) {
	for {
		var changed driver.Signal
		err := l.serve(func() error {
			topics := make([]topic, len(entries))
			for i, e := range entries {
				at := place{l.namespace + path, e.Name}
				if topics[i] = at.topic(); l.store.byPlace[at] == nil {
					left = append(left, e)
				}
			}
			if left == nil {
				changed = l.store.signal(ctx, l, topics...)
			}
			return nil
		})
		if err != nil || left != nil {
			return left, err
		}
		if err := wait.For(ctx, changed); err != nil {
			return nil, err
		}
	}
}

func (l *lease) WatchLine(ctx context.Context, path string) (signal driver.Signal, err error) {
	err = l.serve(func() error {
		signal = l.store.signal(ctx, l, topic{aboutLine, l.namespace + path})
		return nil
	})
	return signal, err
}

// withEntry serves a request about an entry that must be in line.
func (l *lease) withEntry(path, name string, request func(*entry)) error {
	return l.serve(func() error {
		e := l.store.find(l.namespace+path, name)
		if e == nil {
			return driver.ErrNoEntry
		}
		request(e)
		return nil
	})
}

func (l *lease) SetEntryData(_ context.Context, path string, e driver.Entry, data []byte) error {
	return l.withEntry(path, e.Name, func(e *entry) {
		e.Data = bytes.Clone(data)
		l.store.watches.Publish(e.place().topic())
	})
}

func (l *lease) WatchEntryData(ctx context.Context, path string, e driver.Entry) (data []byte, signal driver.Signal, err error) {
	err = l.withEntry(path, e.Name, func(e *entry) {
		data, signal = bytes.Clone(e.Data), l.store.signal(ctx, l, e.place().topic())
	})
	return data, signal, err
}
