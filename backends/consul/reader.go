package consul

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/hashicorp/consul/api"

	"github.com/coord/coord/driver"
)

// Consul 1.21.5 refuses most punctuation in a key that is part of a URL, and later releases
// refuse a few such keys. A transaction has its keys in its body, where they are not checked.
// All writes are transactions, so only reads need another way to such a key.

const invalidKeyName = "invalid key name"

var unfitForURL = regexp.MustCompile(`[^a-zA-Z0-9,_./?&=-]|\.\.`)

// fitPrefix returns the longest start of a key that every version takes in a URL.
func fitPrefix(key string) string {
	at := unfitForURL.FindStringIndex(key)
	if at == nil {
		return key
	}
	return strings.TrimRight(key[:at[0]], ".") // A segment that is only a dot would be cleaned away.
}

// A reader is the reads of api.KV, for any key in the namespace. If the server refuses the
// key, a reader asks about a prefix of it, and leaves the other keys out of the answer.
// The answer's index is then that of the prefix.
type reader struct {
	conn *conn
	kv   *api.KV
}

func (c *conn) reader(client *api.Client) reader { return reader{c, client.KV()} }

// needsDetour reports whether the server is expected to refuse a key. A namespace that it
// refuses stays refused, since a shorter prefix would cover other programs' keys.
func (r reader) needsDetour(key string) bool {
	return r.conn.checksKeys.Load() && unfitForURL.MatchString(key) && !unfitForURL.MatchString(r.conn.cfg.Namespace)
}

// refused learns from the error of a read, and reports whether to take the detour.
func (r reader) refused(key string, err error) bool {
	status, ok := errors.AsType[api.StatusError](err)
	if !ok || !says(status.Body, []string{invalidKeyName}) {
		return false
	}
	r.conn.checksKeys.Store(true)
	return r.needsDetour(key)
}

// get returns nil for a key that is absent. Unless q has a wait, the QueryMeta may be nil too.
func (r reader) get(key string, q *api.QueryOptions) (*api.KVPair, *api.QueryMeta, error) {
	if !r.needsDetour(key) {
		memory := &r.conn.memory
		before := memory.keys.Highest()
		if pair, meta, err := r.kv.Get(key, q); !r.refused(key, err) {
			if err = fromConsul(meta, err); err == nil && pair == nil {
				memory.keys.Check(meta.LastIndex, before, memory.noteLapse)
			}
			return pair, meta, err
		}
	}
	if q.WaitTime == 0 {
		pair, err := r.getByTxn(key, q)
		return pair, nil, err
	}
	pairs, meta, err := r.list(key, q)
	if err = fromConsul(meta, err); err != nil {
		return nil, meta, err
	}
	if i := slices.IndexFunc(pairs, func(p *api.KVPair) bool { return p.Key == key }); i >= 0 {
		return pairs[i], meta, nil
	}
	pair, err := r.getByTxn(key, consistent(q.Context())) // A listing also lacks a key that the token may not read.
	return pair, meta, err
}

// getByTxn reads no other key, but cannot block.
func (r reader) getByTxn(key string, q *api.QueryOptions) (*api.KVPair, error) {
	// A get says that a key is absent even to a token that may not read it. A check does not.
	for _, verb := range []api.KVOp{api.KVGet, api.KVCheckSession} {
		ok, resp, meta, err := r.kv.Txn(api.KVTxnOps{{Verb: verb, Key: key}}, q)
		switch {
		case err != nil:
			return nil, err
		case meta.LastContact > 0:
			return nil, errStale
		case len(resp.Errors) > 0 && resp.Errors[0] != nil:
			if err := classOf(*resp.Errors[0]); err != nil {
				return nil, err
			}
			if verb == api.KVGet && !strings.HasSuffix(resp.Errors[0].What, "doesn't exist") {
				return nil, txnErrors{*resp.Errors[0]}
			}
		case verb != api.KVGet: // The key has been made since.
		case !ok || len(resp.Results) == 0 || resp.Results[0] == nil:
			return nil, fmt.Errorf("%w: the token may not read %q", driver.ErrDenied, key)
		default:
			return resp.Results[0], nil
		}
	}
	return nil, nil
}

func (r reader) list(prefix string, q *api.QueryOptions) (api.KVPairs, *api.QueryMeta, error) {
	if !r.needsDetour(prefix) {
		if pairs, meta, err := r.kv.List(prefix, q); !r.refused(prefix, err) {
			return pairs, meta, err
		}
	}
	pairs, meta, err := r.kv.List(fitPrefix(prefix), q)
	return slices.DeleteFunc(pairs, func(p *api.KVPair) bool { return p == nil || !strings.HasPrefix(p.Key, prefix) }), meta, err
}

// keys cuts each key after the first separator that follows the prefix, unless that is empty.
func (r reader) keys(prefix, separator string, q *api.QueryOptions) ([]string, *api.QueryMeta, error) {
	if !r.needsDetour(prefix) {
		if keys, meta, err := r.kv.Keys(prefix, separator, q); !r.refused(prefix, err) {
			return keys, meta, err
		}
	}
	all, meta, err := r.kv.Keys(fitPrefix(prefix), "", q)
	var keys []string
	for _, key := range all {
		if rest, ok := strings.CutPrefix(key, prefix); ok {
			if name, _, cut := strings.Cut(rest, separator); cut && separator != "" {
				key = prefix + name + separator
			}
			keys = append(keys, key)
		}
	}
	return slices.Compact(keys), meta, err // Consul has sorted them.
}
