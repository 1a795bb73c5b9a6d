package main

import (
	"errors"
	"slices"
	"syscall"
)

// kin returns the roots, and the processes that belong with them:
//
//   - Their children, also those in a session of their own, as under su. Nothing shows
//     whether a parent waits for its child, so a child counts while its parent lives.
//   - Everything in such a session. But coord's own session, home, has bystanders too.
//
// A daemon is in another session, and its parent has ended. It is then the child of the
// nearest coord, which adopts orphans, so the children of an inner coord count only in its session.
func kin(all []member, home int, isRoot func(member) bool) (found []member) {
	children, sessions := map[int][]member{}, map[int][]member{}
	for _, p := range all {
		children[p.parent] = append(children[p.parent], p)
		if p.session != home {
			sessions[p.session] = append(sessions[p.session], p)
		}
	}
	known := map[int]bool{}
	add := func(candidates []member, belongs func(member) bool) {
		for _, p := range candidates {
			if !known[p.pid] && belongs(p) {
				known[p.pid], found = true, append(found, p)
			}
		}
	}
	add(all, isRoot)
	for i := 0; i < len(found); i++ { //nolint:intrange // The list grows.
		p := found[i]
		isCoord := slices.ContainsFunc(children[p.pid], member.isGuard)
		add(children[p.pid], func(child member) bool { return !isCoord || child.session == p.session })
		add(sessions[p.session], func(member) bool { return true })
		delete(sessions, p.session)
	}
	return found
}

// withoutBystanders leaves out the process groups of a coord's elders, which were there before
// its command. A shell that became coord by exec may have left it children, as for >(tee log).
func withoutBystanders(all []member, isElder func(member) bool) []member {
	foreign := map[int]bool{}
	for _, p := range all {
		foreign[p.group] = foreign[p.group] || isElder(p)
	}
	return slices.DeleteFunc(slices.Clone(all), func(p member) bool { return foreign[p.group] || p.group <= 1 })
}

// wardsOf returns the family of a guard's coord, as far as another process can tell.
func wardsOf(guard member, all []member) []member {
	coord, ok := readMember(guard.parent)
	if !ok {
		return nil
	}
	all = withoutBystanders(all, func(p member) bool { return p.startedBefore(guard.identity) })
	return kin(all, coord.session, func(p member) bool { return p.parent == coord.pid && p.session == coord.session })
}

// killAll kills what find returns. It first stops those processes, until a search finds no
// more: a child that was forked meanwhile would pass for a daemon once its parent had died.
func killAll(find func() []member) (failed error) {
	stopped := map[identity]bool{}
	for before := -1; before < len(stopped); {
		before = len(stopped)
		for _, p := range find() {
			if err := syscall.Kill(p.pid, syscall.SIGSTOP); err == nil {
				stopped[p.identity] = true
			} else if !errors.Is(err, syscall.ESRCH) {
				failed = err
			}
		}
	}
	for p := range stopped {
		_ = syscall.Kill(p.pid, syscall.SIGKILL) // It has been stopped, so this is allowed.
	}
	return failed
}

func groupsOf(members []member) (groups []int) {
	for _, p := range members {
		groups = append(groups, p.group)
	}
	return groups
}
