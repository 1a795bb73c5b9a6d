package kubernetes

import (
	"bytes"
	"cmp"
	"encoding/json"
	"slices"
	"strconv"
	"time"

	"github.com/coord/coord/driver"
)

// An entry is a place in a line, as it is stored.
type entry struct {
	ID string `json:"id"`
	// Try tells it from an earlier entry of the ID, which was evicted before its join was answered.
	Try     int    `json:"try,omitzero"`
	Session string `json:"session"`
	// Seconds is the session's timeout, for when its object has gone. It may be missing.
	Seconds int32       `json:"ttl,omitzero"`
	Kind    driver.Kind `json:"kind"`
	// Token is the version that the write which added it gave the line. Only the next write can store that.
	Token    uint64 `json:"token,omitzero"`
	Since    int64  `json:"since"` // in Unix milliseconds
	Data     []byte `json:"data,omitempty"`
	Original []byte `json:"original,omitzero"` // nil until Data is replaced
}

func (e entry) name() string { return e.ID + "." + strconv.Itoa(e.Try) }

func (e entry) public() driver.Entry {
	return driver.Entry{Name: e.name(), ID: e.ID, Kind: e.Kind, Token: e.Token, Data: bytes.Clone(e.Data)}
}

func (e entry) info() driver.EntryInfo {
	return driver.EntryInfo{Entry: e.public(), Since: time.UnixMilli(e.Since), Original: bytes.Clone(e.Original)}
}

// A line is the entries of a path, in order. Snapshots share it, so it is never changed in place.
type line []entry

func parseLine(o *object) (line, error) {
	if err := o.checkFormat(); err != nil || o.Deleted != "" { // A finalizer can keep a deleted object.
		return nil, err
	}
	var ln line
	if json.Unmarshal([]byte(o.Annotations[entriesKey]), &ln) != nil {
		return nil, o.damaged(entriesKey)
	}
	for i, e := range ln {
		if e.ID == "" || !isSessionName(e.Session) {
			return nil, o.damaged(entriesKey)
		}
		ln[i].Token = cmp.Or(e.Token, o.Version)
	}
	return ln, nil
}

// index returns the place of the entry with a name, or -1.
func (ln line) index(name string) int {
	return slices.IndexFunc(ln, func(e entry) bool { return e.name() == name })
}

func (ln line) has(name string) bool { return ln.index(name) >= 0 }

func (ln line) without(doomed func(entry) bool) line {
	return slices.DeleteFunc(slices.Clone(ln), doomed)
}

func (ln line) equal(other line) bool {
	return slices.EqualFunc(ln, other, func(a, b entry) bool { return a.ID == b.ID && a.Try == b.Try && bytes.Equal(a.Data, b.Data) })
}

// hasOfOthers reports whether the entry with a name is in line, and is not a session's.
func (ln line) hasOfOthers(name, session string) bool {
	i := ln.index(name)
	return i >= 0 && ln[i].Session != session
}

// timeouts has some sessions by name, with each one's timeout, or zero if that is not known.
type timeouts map[string]time.Duration

// sessions returns those that have an entry.
func (ln line) sessions() timeouts {
	sessions := timeouts{}
	for _, e := range ln {
		sessions[e.Session] = max(sessions[e.Session], time.Duration(e.Seconds)*time.Second)
	}
	return sessions
}

// split returns those of the entries that are in the line, and those that are not.
func (ln line) split(entries []driver.Entry) (present line, left []driver.Entry) {
	byName := make(map[string]entry, len(ln))
	for _, e := range ln {
		byName[e.name()] = e
	}
	for _, asked := range entries {
		if e, ok := byName[asked.Name]; ok {
			present = append(present, e)
		} else {
			left = append(left, asked)
		}
	}
	return present, left
}

func (ln line) public() []driver.Entry {
	entries := make([]driver.Entry, len(ln))
	for i, e := range ln {
		entries[i] = e.public()
	}
	return entries
}
