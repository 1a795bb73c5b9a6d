package consul

import (
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/hashicorp/consul/api"

	"github.com/coord/coord/driver"
	"github.com/coord/coord/internal/kit/kvtree"
	"github.com/coord/coord/internal/names"
)

// An entry is a key that a session has locked:
//
//	<namespace>/_coord/lines<path>/_coord/<stamp>.<session>.<seat>.<id>.<try>.<kind>[.<the token whose place it shares>]
//
// The second _coord keeps the lines of longer paths out of a listing. The stamp
// is a few bits of the time, so that neighbours in line share a prefix; see
// sharedPrefix. Each more bit would double the deleted keys that Consul keeps.
const (
	stampBits = 4
	stampTick = 16 // milliseconds
)

func (c *conn) allLines() string { return c.key("/" + names.Reserved + "/lines/") }

func (c *conn) dir(path string) string { return spelling{c.cfg.Namespace, path}.dir() }

func entryName(session string, seat int, req driver.JoinRequest) string {
	stamp := time.Now().UnixMilli() / stampTick % (1 << stampBits)
	name := fmt.Sprintf("%s%s.%d.%s", seatName(stamp, session, seat), req.ID, req.Try, req.Kind)
	if req.Beside != nil {
		name = fmt.Sprintf("%s.%d", name, req.Beside.Token)
	}
	return name
}

// An entry's flags are when it joined, in Unix milliseconds. The first release left them zero.
func joinedFlags(t time.Time) uint64 { return uint64(max(t.UnixMilli(), 0)) }

func joinedAt(flags uint64) time.Time {
	if flags == 0 || flags >= 1<<53 {
		return time.Time{}
	}
	return time.UnixMilli(int64(flags))
}

// parseSeat returns the session and the seat in the name of one of our entries.
func parseSeat(name string) (session, seat string, ok bool) {
	fields := strings.Split(name, ".")
	if len(fields) < 6 || !sessionID.MatchString(fields[1]) || strings.Contains(name, "/") {
		return "", "", false
	}
	return fields[1], fields[2], true
}

func seatName(stamp int64, session string, seat int) string {
	return fmt.Sprintf("%s%d.", stampedName(stamp, session), seat)
}

func stampedName(stamp int64, session string) string {
	return fmt.Sprintf("%0*b.%s.", stampBits, stamp, session)
}

// seatOf returns the start of an own entry's name, which no other entry has.
func seatOf(e driver.Entry) string {
	fields := strings.SplitAfterN(e.Name, ".", 4)
	return strings.Join(fields[:min(len(fields), 3)], "")
}

// sharedPrefix returns the prefix of names to block on. A long one has a small
// answer, and few later joins wake it. But it can sleep through the deletion
// of the whole line, so it is only for a session that holds none of the entries.
func sharedPrefix(session string, entries []driver.Entry) string {
	last := len(entries) - 1
	shared, _, _ := strings.Cut(entries[last].Name, ".")
	for _, e := range entries[:last] {
		if strings.Contains(e.Name, session) {
			return ""
		}
		for !strings.HasPrefix(e.Name, shared) {
			shared = shared[:len(shared)-1]
		}
	}
	return shared
}

// parseEntry takes a locked key with any other name for a mutex's entry.
func parseEntry(dir string, pair *api.KVPair) (kvtree.Placed, bool) {
	name, ok := strings.CutPrefix(pair.Key, dir)
	if !ok || name == "" || pair.Session == "" {
		return kvtree.Placed{}, false
	}
	c := kvtree.Placed{Entry: driver.Entry{Name: name, Kind: driver.Lock, Token: pair.CreateIndex, Data: pair.Value}, Place: pair.CreateIndex}
	fields := strings.Split(name, ".")
	if len(fields) >= 6 && fields[5] != "" {
		c.ID, c.Kind = fields[3], driver.Kind(fields[5])
	}
	if len(fields) >= 7 {
		if place, err := strconv.ParseUint(fields[6], 10, 64); err == nil {
			c.Place = place
		}
	}
	return c, true
}

func lineOf(dir string, pairs api.KVPairs) []driver.Entry { return kvtree.Line(dir, pairs, parseEntry) }
