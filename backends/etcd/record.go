package etcd

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"go.etcd.io/etcd/api/v3/mvccpb"

	"github.com/coord/coord/internal/kit/kvtree"
	"github.com/coord/coord/internal/names"
)

// etcd has no clock, and an entry's key and value are taken. So a lease keeps what else
// a survey shows in records, which are keys of its own:
//
//	_coord/records/<lease>/<number>/<first token>-<last token>  when the entries in that range joined, in Unix milliseconds
//	_coord/records/<lease>/<token>                              the original data of the only entry with that token
//	_coord/records/<lease>/<token>.<seat>                       the original data of an entry that may share its token
//
// The entries of a batch share a token. So two cohorts can have one range, and the number keeps
// their keys apart. A reader goes by the last part of a key alone.
//
// No lease writes another's. etcd would stop an owner who has no right to such a key
// from using its lease.
func recordsDir(namespace string, lease int64) string {
	return namespace + "/" + names.Reserved + "/records/" + strconv.FormatInt(lease, 16) + "/"
}

// A cohort is the entries of a lease that joined at about one time. Revisions rise with
// time, so any entry in its range did too.
type cohort struct {
	first, last int64
	joined      time.Time
}

func (c cohort) encode(number int) (name string, value []byte) {
	return fmt.Sprintf("%d/%d-%d", number, c.first, c.last), strconv.AppendInt(nil, c.joined.UnixMilli(), 10)
}

// originalName names the record of an entry's original data.
func originalName(key string, token int64, sharesToken bool) string {
	name := strconv.FormatInt(token, 10)
	if !sharesToken {
		return name
	}
	_, base := kvtree.SplitKey(key)
	_, seat, _ := strings.Cut(base, ownMark)
	seat, _, _ = strings.Cut(seat, ".")
	return name + "." + seat
}

// records are those of one lease, as read.
type records struct {
	cohorts   []cohort          // by their first token
	originals map[string][]byte // by their name
}

// parseRecords passes over what it does not understand.
func parseRecords(kvs []*mvccpb.KeyValue) records {
	r := records{originals: map[string][]byte{}}
	for _, kv := range kvs {
		_, name := kvtree.SplitKey(string(kv.Key))
		from, to, isCohort := strings.Cut(name, "-")
		first, err := strconv.ParseInt(from, 10, 64)
		last, lastErr := strconv.ParseInt(to, 10, 64)
		joined, joinedErr := strconv.ParseInt(string(kv.Value), 10, 64)
		switch {
		case !isCohort:
			r.originals[name] = kv.Value
		case err == nil && lastErr == nil && joinedErr == nil:
			r.cohorts = append(r.cohorts, cohort{first, last, time.UnixMilli(joined)})
		}
	}
	slices.SortFunc(r.cohorts, func(a, b cohort) int { return cmp.Compare(a.first, b.first) })
	return r
}

// original returns nil for an entry whose original data has no record.
func (r records) original(entry *mvccpb.KeyValue) []byte {
	for _, sharesToken := range [...]bool{true, false} {
		if data, ok := r.originals[originalName(string(entry.Key), entry.CreateRevision, sharesToken)]; ok {
			return data
		}
	}
	return nil
}

// joined returns the zero time for an entry that is in no cohort.
func (r records) joined(token int64) time.Time {
	after, _ := slices.BinarySearchFunc(r.cohorts, token+1, func(c cohort, token int64) int { return cmp.Compare(c.first, token) })
	for _, c := range slices.Backward(r.cohorts[:after]) { // Ranges overlap if answers overtook each other.
		if token <= c.last {
			return c.joined
		}
	}
	return time.Time{}
}
