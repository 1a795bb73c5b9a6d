package consul

import (
	"strings"
	"sync"

	"github.com/hashicorp/consul/api"

	"github.com/coord/coord/internal/kit/kvtree"
)

// No step of a transaction passes both for a key that is absent and for one that is not
// locked. So a join has to guess which it is: absent, unless the lease has found otherwise.
type guesses struct {
	mu     sync.Mutex
	byKey  map[string]op
	streak map[string]int // by directory, how many new keys in a row were there
}

const (
	// maxGuesses bounds what a lease remembers.
	maxGuesses = 4096
	// longStreak is how many nodes in a row suggest that each lock in a directory has one.
	longStreak = 3
)

func absent(key string) op   { return unchanged(key, 0) }
func unlocked(key string) op { return op{Verb: api.KVCheckSession, Key: key} }

// checks returns a step for each key, which passes only if the key has no foreign holder.
func (g *guesses) checks(keys []string) []op {
	g.mu.Lock()
	defer g.mu.Unlock()
	checks := make([]op, len(keys))
	for i, key := range keys {
		checks[i] = g.guess(key)
	}
	return checks
}

func (g *guesses) guess(key string) op {
	if check, known := g.byKey[key]; known {
		return check
	}
	if dir, _ := kvtree.SplitKey(key); g.streak[dir] >= longStreak && !strings.HasSuffix(key, dotLock) {
		return unlocked(key)
	}
	return absent(key)
}

// correct takes the error of a transaction that had some checks, from the step first on. It reverses
// the first guess that was wrong. It reports false if none was, or if only a read can tell what is there.
func (g *guesses) correct(checks []op, first int, err error) bool {
	for i, check := range checks {
		if failedAt(err, first+i, first+i+1) {
			return g.reverse(check)
		}
	}
	return false
}

func (g *guesses) reverse(failed op) bool {
	key := failed.Key
	if strings.HasSuffix(key, dotLock) { // A semaphore's record is never locked.
		return false
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	_, known := g.byKey[key]
	dir, _ := kvtree.SplitKey(key)
	if failed.Verb != api.KVCheckNotExists {
		g.set(absent(key))
		delete(g.streak, dir)
	} else if g.set(unlocked(key)); !known {
		g.streak[dir]++
	}
	return true
}

// learn takes a key as it was read.
func (g *guesses) learn(key string, pair *api.KVPair) {
	g.mu.Lock()
	defer g.mu.Unlock()
	switch {
	case pair == nil, isForeignLock(pair), pair.Flags == api.SemaphoreFlagValue:
		if g.guess(key).Verb != api.KVCheckNotExists {
			g.set(absent(key))
		}
	case strings.HasSuffix(key, dotLock):
		g.set(unchanged(key, pair.ModifyIndex))
	default: // It may be an ephemeral node, or the native lock of one of our sessions.
		g.set(op{Verb: api.KVCheckSession, Key: key, Session: pair.Session})
	}
}

// set remembers a check. The caller holds g.mu.
func (g *guesses) set(check op) {
	if g.byKey == nil || len(g.byKey) >= maxGuesses {
		g.byKey, g.streak = map[string]op{}, map[string]int{}
	}
	g.byKey[check.Key] = check
}
