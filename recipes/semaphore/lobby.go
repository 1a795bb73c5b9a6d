package semaphore

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/coord/coord/internal/core"
	"github.com/coord/coord/recipes/internal/recipe"
)

// The gate lets one caller through for each two writes, so with short holds it is the gate that callers
// wait for, and permits lie idle. A session that sees this opens a lobby. Its callers for one permit
// wait there, and go to the gate one at a time. Each time that one has passed, the others take those
// permits that nobody at the gate needs. A permit is safe by its place among the leases, gate or no gate.

const (
	// crowd is how many callers at the gate, and how many idle permits, make a session open a lobby.
	crowd = 8
	// lobbyLasts is how long a lobby stays open with no sign of idle permits. Its callers have no place
	// in line, so they must not wait there for a semaphore that is full.
	lobbyLasts = time.Second
)

// lobbies has the open lobbies. Every Semaphore of one session and path uses the same.
var lobbies sync.Map // of *lobby, by lobbyKey

type lobbyKey struct {
	session *core.Session
	path    string
}

func keyOf(site recipe.Site) lobbyKey { return lobbyKey{site.Core(), site.Path} }

type lobby struct {
	site     recipe.Site
	ctx      context.Context // ends when the lobby closes
	cancel   context.CancelFunc
	closing  *time.Timer
	throttle core.Throttle

	mu       sync.Mutex
	waiting  []summons // in order of arrival
	atGate   bool      // it has sent a caller there
	counting bool      // it is finding out how many permits nobody needs
}

// A summons ends a caller's wait. It brings a part in a party that goes past the gate, or nil for the gate.
type summons chan *core.PartyMember

// lobbyAt returns the open lobby, or nil.
func lobbyAt(site recipe.Site) *lobby {
	found, _ := lobbies.Load(keyOf(site))
	l, _ := found.(*lobby)
	return l
}

// A passage is what a caller has seen on its way through the gate.
type passage struct {
	token  uint64 // of its entry there
	queued int    // entries at the gate
	idle   int    // permits that were left after its own
}

// notePassage opens a lobby or keeps it open if permits are idle, and hands them to its callers.
func notePassage(site recipe.Site, p passage) {
	l := lobbyAt(site)
	if l == nil && min(p.queued, p.idle) >= crowd {
		l = openLobby(site)
	}
	if l == nil || p.idle <= 0 {
		return
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	if len(l.waiting) > 0 || p.queued >= crowd {
		l.closing.Reset(lobbyLasts)
	}
	if len(l.waiting) > 0 && !l.counting {
		l.counting = true
		go func() { l.admit(unneeded(l.ctx, site, p)) }() // It ends with the lobby at the latest.
	}
}

func openLobby(site recipe.Site) *lobby {
	l := &lobby{site: site}
	l.ctx, l.cancel = context.WithCancel(site.Core().Context())
	l.mu.Lock()
	defer l.mu.Unlock()
	l.closing = time.AfterFunc(lobbyLasts, l.close)
	open, _ := lobbies.LoadOrStore(keyOf(site), l) // If another was quicker, this one closes unused.
	return open.(*lobby)
}

// close sends all callers to the gate.
func (l *lobby) close() {
	lobbies.CompareAndDelete(keyOf(l.site), l)
	l.mu.Lock()
	defer l.mu.Unlock()
	l.cancel()
	l.closing.Stop()
	l.dispatch()
}

// admit lets up to n callers go past the gate. If that is not fair just now, it closes the lobby.
func (l *lobby) admit(n int, fair bool) {
	if !fair {
		l.close()
		return
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, member := range core.NewParty(min(n, len(l.waiting))) {
		l.summon(member)
	}
	l.counting = false
	l.dispatch()
}

// dispatch sends to the gate whoever is due there. The caller holds l.mu.
func (l *lobby) dispatch() {
	for len(l.waiting) > 0 && (l.ctx.Err() != nil || !l.atGate && !l.counting) {
		l.atGate = true
		l.summon(nil)
	}
}

func (l *lobby) summon(member *core.PartyMember) {
	l.waiting[0] <- member
	l.waiting = l.waiting[1:]
}

// await returns the caller's part in a party, or nil if it is to go to the gate. It also returns
// nil if ctx ends. The caller must call done once it has its permit or has failed.
func (l *lobby) await(ctx context.Context) (member *core.PartyMember, done func()) {
	call := make(summons, 1)
	l.update(func() { l.waiting = append(l.waiting, call) })
	stop := context.AfterFunc(ctx, func() {
		l.update(func() {
			if i := slices.Index(l.waiting, call); i >= 0 {
				l.waiting = slices.Delete(l.waiting, i, i+1)
				close(call)
			}
		})
	})
	defer stop()
	member, summoned := <-call
	if summoned && member == nil {
		return nil, func() { l.update(func() { l.atGate = false }) }
	}
	return member, member.Arrive // A caller that fails before it joins must not hold its party up.
}

func (l *lobby) update(change func()) {
	l.mu.Lock()
	defer l.mu.Unlock()
	change()
	l.dispatch()
}
