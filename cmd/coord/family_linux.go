package main

import (
	"crypto/rand"
	"fmt"
	"maps"
	"os"
	"os/exec"
	"slices"
	"strconv"
	"strings"
	"sync"
	"syscall"

	"golang.org/x/sys/unix"
)

// tagVariable lets the guard recognize the child's descendants once coord is no
// longer there to be their ancestor.
const tagVariable = "COORD_GUARD"

// A family is the child's descendants, whatever their process group, except daemons. [kin]
// has the rule. Coord adopts orphans, so each member descends from it.
type family struct {
	session int
	tag     string
	nested  string            // the path that an inner coord takes, to work under this one's hold
	elders  map[identity]bool // in the session before the child, so none of its doing

	mu        sync.Mutex
	strangers map[int]bool // sessions that have no descendant, which a search passes over
	bound     map[int]bool // sessions that stay in the family, even as orphans
	searches  int
	seen      map[identity]sighting // by the last two searches
}

// A sighting says which searches found a member.
type sighting struct{ session, first, last int }

// newFamily prepares to follow a command that is about to start.
func newFamily(cmd *exec.Cmd, nested string) *family {
	session, _ := unix.Getsid(0) // It cannot fail for the caller.
	f := &family{
		session: session, tag: fmt.Sprint(session, ".", rand.Text()), nested: nested,
		elders: map[identity]bool{}, strangers: map[int]bool{}, bound: map[int]bool{}, seen: map[identity]sighting{},
	}
	for _, p := range processes(func(_, sid int) bool {
		f.strangers[sid] = sid != session
		return sid == session
	}) {
		f.elders[p.identity] = true
	}
	cmd.Env = append(cmd.Environ(), tagVariable+"="+f.tag)
	return f
}

// search returns the members, and all the processes that it has considered. Zombies count:
// they may have forked during the search. With bind, the members' sessions stay in the family,
// for a signal that may end a parent before its child.
func (f *family) search(bind bool) (members, all []member) {
	f.mu.Lock()
	defer f.mu.Unlock()
	all = f.candidates()
	self, inner := os.Getpid(), f.innerCoords(all)
	members = kin(withoutBystanders(all, func(p member) bool { return f.elders[p.identity] }), f.session, func(p member) bool {
		return inner[p.pid] || p.parent == self && (p.session == f.session || f.bound[p.session])
	})
	f.searches++
	for _, p := range members {
		s, known := f.seen[p.identity]
		if !known || s.session != p.session {
			s = sighting{session: p.session, first: f.searches}
		}
		s.last = f.searches
		f.seen[p.identity] = s
		if bind {
			f.bound[p.session] = true
		}
	}
	maps.DeleteFunc(f.seen, func(_ identity, s sighting) bool { return s.last < f.searches-1 })
	return members, all
}

// innerCoords returns the descendants that work under this coord's hold. Their commands must
// stop before that hold ends, so they stay in the family even as daemons.
func (f *family) innerCoords(all []member) map[int]bool {
	parents, inner := map[int]int{}, map[int]bool{}
	for _, p := range all {
		parents[p.pid] = p.parent
	}
	for _, guard := range all {
		if !guard.guardedMark().isAt(f.nested) {
			continue
		}
		pid := guard.parent
		for range all { // A listing is not of one moment, so it might have a cycle.
			if pid = parents[pid]; pid == os.Getpid() {
				inner[guard.parent] = true
				break
			}
		}
	}
	return inner
}

// candidates lists the processes that are not known to be strangers, and learns of more strangers.
func (f *family) candidates() []member {
	strangers, sessionOf := map[int]bool{}, map[int]int{}
	all := processes(func(pid, sid int) bool {
		strangers[sid], sessionOf[pid] = f.strangers[sid], sid
		return !strangers[sid]
	})
	for _, p := range all {
		if sid, ok := sessionOf[p.parent]; ok && strangers[sid] && p.session != f.session {
			strangers[p.session] = true
		}
	}
	f.strangers = strangers
	return all
}

// lasting reports whether a member was more than a daemon on its way out, which has a
// parent for a moment too. The caller holds mu.
func (f *family) lasting(s sighting) bool {
	return s.first < s.last || s.session == f.session || f.bound[s.session]
}

// look notes who is in the family now.
func (f *family) look() { f.search(false) }

// roll names the recent members, for the guard.
func (f *family) roll() (names []string) {
	f.mu.Lock()
	defer f.mu.Unlock()
	for p, s := range f.seen {
		if f.lasting(s) {
			names = append(names, p.String())
		}
	}
	return names
}

// keepOrphans is for a child that was killed. What it had been waiting for has not detached.
func (f *family) keepOrphans() {
	f.mu.Lock()
	defer f.mu.Unlock()
	for _, s := range f.seen {
		if f.lasting(s) {
			f.bound[s.session] = true
		}
	}
}

// groups returns the family's process groups, with repeats.
func (f *family) groups() []int {
	members, _ := f.search(false)
	return groupsOf(members)
}

// groupsToSignal is groups without those that a coord within the family will pass
// sig on to. Many programs take a second signal as an order to quit at once.
func (f *family) groupsToSignal(sig syscall.Signal) []int {
	members, all := f.search(sig != syscall.SIGWINCH)
	groups := groupsOf(members)
	// A guard starts before its coord's child does, so this later search misses none.
	for _, guard := range guards() {
		i := slices.IndexFunc(members, func(p member) bool { return p.pid == guard.parent })
		if i < 0 || !slices.Contains(groups, members[i].group) || members[i].ignores(sig) {
			continue
		}
		served := groupsOf(wardsOf(guard, all))
		groups = slices.DeleteFunc(groups, func(id int) bool { return slices.Contains(served, id) })
	}
	return groups
}

func guards() []member {
	leaders := processes(func(pid, sid int) bool { return pid == sid })
	return slices.DeleteFunc(leaders, func(p member) bool { return !p.isGuard() })
}

func (f *family) kill() error {
	return killAll(func() []member {
		members, _ := f.search(true)
		return members
	})
}

// killFamily is the guard's kill. A dead coord leads to nobody, so it starts from the
// child's group, the members that coord has named, and those in the session that have the tag.
func killFamily(tag string, o orders) {
	prefix, _, _ := strings.Cut(tag, ".")
	session, err := strconv.Atoi(prefix)
	if err != nil {
		return
	}
	known := map[string]bool{}
	for _, name := range o.Members {
		known[name] = true
	}
	_ = killAll(func() []member {
		all := allProcesses()
		if self, ok := readMember(os.Getpid()); ok && self.parent == o.Coord { // It is only frozen.
			for _, p := range wardsOf(self, all) {
				known[p.String()] = true
			}
		}
		return kin(all, session, func(p member) bool {
			return known[p.String()] || o.Group > 1 && p.group == o.Group || p.session == session && p.hasTag(tag)
		})
	})
}
