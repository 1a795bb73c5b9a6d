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
//	<namespace>/_coord/lines<path>/_coord/<stamp>.<id>.<try>.<kind>[.<the token whose place it shares>]
//
// The second _coord keeps the lines of longer paths out of a listing. The stamp
// is the low bits of the time, so that neighbours in line share a prefix. A query
// on that is small, and later joins do not wake it. Only speed depends on it.

func (c *conn) allLines() string { return c.key("/" + names.Reserved + "/lines/") }

func (c *conn) dir(path string) string {
	return c.allLines() + path[1:] + "/" + names.Reserved + "/"
}

func entryName(req driver.JoinRequest) string {
	name := fmt.Sprintf("%020b.%s.%d.%s", time.Now().UnixMilli()&(1<<20-1), req.ID, req.Try, req.Kind)
	if req.Beside != nil {
		name = fmt.Sprintf("%s.%d", name, req.Beside.Token)
	}
	return name
}

func parseContender(dir string, pair *api.KVPair) (kvtree.Contender, bool) {
	name, ok := strings.CutPrefix(pair.Key, dir)
	_, rest, _ := strings.Cut(name, ".")
	id, rest, _ := strings.Cut(rest, ".")
	_, rest, _ = strings.Cut(rest, ".")
	kind, place, shares := strings.Cut(rest, ".")
	if !ok || kind == "" || pair.Session == "" {
		return kvtree.Contender{}, false
	}
	c := kvtree.Contender{Entry: driver.Entry{Name: name, ID: id, Kind: driver.Kind(kind), Token: pair.CreateIndex, Data: pair.Value}, Place: pair.CreateIndex}
	if shares {
		c.Place, _ = strconv.ParseUint(place, 10, 64)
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
