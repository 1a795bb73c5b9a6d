package consul

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"

	"github.com/hashicorp/consul/api"

	"github.com/coord/coord/internal/kit/kvtree"
	"github.com/coord/coord/internal/names"
)

var errTooManyPolls = fmt.Errorf("%w: the process has too many blocking queries", errors.ErrUnsupported)

// Follow has two queries, since one prefix would also take in siblings such as key-old.
// Consul answers each with all that it covers, and Follow finds what has changed.
func (k keys) Follow(ctx context.Context, path string, report func([]kvtree.Record) error) error {
	topics := []topic{{listValues, k.key(names.Dir(path))}}
	if path != "/" {
		topics = append(topics, topic{getKey, k.key(path)})
	}
	if k.route().polls.Load() >= maxPolls { // Watches of single nodes can share wider queries.
		return errTooManyPolls
	}
	known, records := make([]*snapshot, len(topics)), []kvtree.Record(nil)
	err := k.listWhole(ctx, topics[0].key, func() (err error) {
		for i, t := range topics {
			if known[i], err = k.ask(ctx, callLane, t, nil); err != nil {
				return err
			}
			records = append(records, k.differences(nil, known[i].pairs)...)
		}
		return nil
	})
	if err != nil {
		return err
	}
	if path != "/" && len(known[0].pairs) > 0 && len(known[1].pairs) == 0 {
		// All may have been deleted between the two reads. If so, this finds it out.
		again, err := k.ask(ctx, callLane, topics[0], nil)
		if err != nil {
			return err
		}
		known[0], records = again, k.differences(nil, again.pairs)
	}
	if err := report(records); err != nil {
		return err
	}

	ctx, fail := context.WithCancelCause(ctx)
	defer fail(nil)
	var reporting sync.Mutex
	var queries sync.WaitGroup
	for i, t := range topics {
		queries.Go(func() {
			fail(k.followTopic(ctx, t, known[i], func(records []kvtree.Record) error {
				reporting.Lock()
				defer reporting.Unlock()
				err := context.Cause(ctx)
				if err == nil {
					if err = report(records); err != nil {
						fail(err)
					}
				}
				return err
			}))
		})
	}
	queries.Wait()
	return context.Cause(ctx)
}

func (k keys) followTopic(ctx context.Context, t topic, known *snapshot, report func([]kvtree.Record) error) error {
	sub := k.subscribe(known, t)
	defer sub.end()
	for {
		now, err := sub.next(ctx)
		if err != nil {
			return err
		}
		if now.index <= known.index && !sub.askedFor(now) {
			continue // The poller was there before us, and has yet to catch up.
		}
		records := k.differences(known.pairs, now.pairs)
		if err := k.requireDeleted(ctx, records); err != nil {
			return err
		}
		if err := report(records); err != nil {
			return err
		}
		known = now
	}
}

// requireDeleted returns ErrDenied if a key seems to have gone because the token has lost its right to it.
func (k keys) requireDeleted(ctx context.Context, records []kvtree.Record) error {
	var gone []string
	for _, r := range records {
		if !r.Exists() {
			gone = append(gone, k.key(r.Key))
		}
	}
	ctx, cancel := context.WithTimeout(ctx, k.timeout)
	defer cancel()
	return k.requireReadable(ctx, gone)
}

// differences returns the records of the keys that differ between two sorted listings.
func (k keys) differences(before, after api.KVPairs) (records []kvtree.Record) {
	add := func(key string, pair *api.KVPair) {
		records = append(records, k.recordOf(strings.TrimPrefix("/"+key, k.cfg.Namespace), pair))
	}
	for _, pair := range after {
		for ; len(before) > 0 && before[0].Key < pair.Key; before = before[1:] {
			add(before[0].Key, nil)
		}
		if len(before) > 0 && before[0].Key == pair.Key {
			old := before[0]
			// After a restore, another write can get the same index.
			if before = before[1:]; old.ModifyIndex == pair.ModifyIndex && bytes.Equal(old.Value, pair.Value) {
				continue
			}
		}
		add(pair.Key, pair)
	}
	for _, old := range before {
		add(old.Key, nil)
	}
	return records
}
