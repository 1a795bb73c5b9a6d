package consul

import (
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/hashicorp/consul/api"

	"github.com/coord/coord/driver"
	"github.com/coord/coord/internal/kvtree"
	"github.com/coord/coord/internal/names"
)

// An entry is a key that a session has locked:
//
//	<namespace>/_coord/lines<path>/_coord/<stamp>.<session>.<id>.<try>.<kind>[.<the token whose place it shares>]
//
// The second _coord keeps the lines of longer paths out of a listing. The stamp
// is the low bits of the time, so that neighbours in line share a prefix. It and
// the start of the session's id only help to choose a query; see sharedPrefix.

func (c *conn) allLines() string { return c.key("/" + names.Reserved + "/lines/") }

func (c *conn) dir(path string) string {
	return c.allLines() + path[1:] + "/" + names.Reserved + "/"
}

func sessionMark(session string) string { return fmt.Sprintf(".%.8s.", session) }

func entryName(session string, req driver.JoinRequest) string {
	name := fmt.Sprintf("%020b%s%s.%d.%s", time.Now().UnixMilli()&(1<<20-1), sessionMark(session), req.ID, req.Try, req.Kind)
	if req.Beside != nil {
		name = fmt.Sprintf("%s.%d", name, req.Beside.Token)
	}
	return name
}

// sharedPrefix returns the prefix of names to block on. A long one has a small
// answer, and later joins do not wake it. But it can sleep through the deletion
// of the whole line, so it is only for a session that holds none of the entries.
func sharedPrefix(session string, entries []driver.Entry) string {
	last := len(entries) - 1
	shared, own := entries[last].Name, sessionMark(session)
	for _, e := range entries[:last] {
		if strings.Contains(e.Name, own) {
			return ""
		}
		for !strings.HasPrefix(e.Name, shared) {
			shared = shared[:len(shared)-1]
		}
	}
	return shared
}

// parseContender takes a locked key with any other name for a mutex's entry.
func parseContender(dir string, pair *api.KVPair) (kvtree.Contender, bool) {
	name, ok := strings.CutPrefix(pair.Key, dir)
	if !ok || name == "" || pair.Session == "" {
		return kvtree.Contender{}, false
	}
	c := kvtree.Contender{Entry: driver.Entry{Name: name, Kind: driver.Lock, Token: pair.CreateIndex, Data: pair.Value}, Place: pair.CreateIndex}
	fields := strings.Split(name, ".")
	if len(fields) >= 5 && fields[4] != "" {
		c.ID, c.Kind = fields[2], driver.Kind(fields[4])
	}
	if len(fields) >= 6 {
		if place, err := strconv.ParseUint(fields[5], 10, 64); err == nil {
			c.Place = place
		}
	}
	return c, true
}

func lineOf(dir string, pairs api.KVPairs) []driver.Entry {
	contenders := make([]kvtree.Contender, 0, len(pairs))
	for _, pair := range pairs {
		if c, ok := parseContender(dir, pair); ok {
			contenders = append(contenders, c)
		}
	}
	return kvtree.Line(contenders)
}
