package contract

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/coord/coord"
	"github.com/coord/coord/conformance/internal/stage"
	"github.com/coord/coord/driver"
)

const ruleGuard = "a write's guards are checked in one transaction with it, so it never lands after one of them has left"

var guardCases = []stage.Case{
	{Name: "Guard/Each", Rule: "a write fails with ErrNoEntry unless all its guards are in line", Needs: stage.HasNodes, Run: everyGuardCounts},
	{Name: "Guard/MidWrite", Rule: ruleGuard, Needs: stage.HasNodes | stage.CanDelete, Run: guardLeavesMidWrite},
	{Name: "Guard/Race", Rule: ruleGuard, Needs: stage.HasNodes, Run: guardRacesWrites},
}

// maxReplies bounds the cases that strike at each reply of a call in turn.
const maxReplies = 12

var unconditional = driver.Condition{Version: driver.AnyVersion}

func guardedBy(entries ...driver.Entry) driver.Condition {
	cond := unconditional
	for _, entry := range entries {
		cond.Guards = append(cond.Guards, driver.Guard{Path: stage.Path, Entry: entry})
	}
	return cond
}

// write calls Set or Delete.
func (l bare) write(method, path string, cond driver.Condition) error {
	if method == "Set" {
		return stage.ErrOf(l.Set(l.e.Bounded(), path, nil, cond))
	}
	return l.Delete(l.e.Bounded(), path, cond)
}

func (l bare) create(ctx context.Context, path string) error {
	return stage.ErrOf(l.Create(ctx, path, driver.CreateRequest{}))
}

const absent = "absent"

// stateOf describes a node as the witness sees it. Any write changes the text.
func stateOf(e *stage.Env, path string) string {
	node, err := e.Witness().Nodes().Get(e.Bounded(), path)
	if errors.Is(err, coord.ErrNoNode) {
		return absent
	}
	e.Must(err, "reading "+path)
	return fmt.Sprintf("at version %d (created at %d)", node.Version, node.Created)
}

func requireUnwritten(e *stage.Env, path, before string) {
	after := stateOf(e, path)
	e.Require(after == before, "%s was %s when the guard had left, and is now %s", path, before, after)
}

func everyGuardCounts(e *stage.Env) {
	l := openBare(e, "a")
	stays, gone := l.enter(driver.Lock), l.enter(driver.Lock)
	e.Must(l.create(e.Bounded(), "/n"), "Create")
	e.Must(l.write("Set", "/n", guardedBy(stays, gone)), "Set with two guards")
	l.leave(gone)
	for _, method := range []string{"Set", "Delete"} {
		e.WantErr(l.write(method, "/n", guardedBy(gone, stays)), driver.ErrNoEntry, method+" whose first guard has left")
		e.WantErr(l.write(method, "/n", guardedBy(stays, gone)), driver.ErrNoEntry, method+" whose second guard has left")
	}
	node, err := l.Get(e.Bounded(), "/n")
	e.Require(err == nil && node.Version == 1, "after one write that succeeded, the node is %+v, %v", node, err)
}

// guardLeavesMidWrite removes the guard before a write's first reply, then before
// another's second, and so on. One of those falls between a check and a separate write.
func guardLeavesMidWrite(e *stage.Env) {
	l := openBare(e, "writer")
	e.Witness()
	for _, method := range []string{"Set", "Delete"} {
		for nth := 1; nth <= maxReplies; nth++ {
			if !l.loseGuardAt(nth, method) {
				break
			}
		}
	}
}

// loseGuardAt reports whether the write was still to come at its nth reply.
func (l bare) loseGuardAt(nth int, method string) (early bool) {
	e, path := l.e, fmt.Sprint("/", method, nth)
	guard := l.enter(driver.Lock)
	e.Must(l.create(e.Bounded(), path), "Create")

	seen := make(chan string, 1)
	disarm := l.BeforeReply(nth, func() {
		removed := e.Spawn(func() {
			e.DeleteEntry(stage.Path, guard.Token)
			seen <- stateOf(e, path)
		})
		select {
		case <-removed:
		case <-e.Within(e.Timeout / 2).Done(): // The write's transaction may have locked the entry.
		}
	})
	err := l.write(method, path, guardedBy(guard))
	if !disarm() {
		e.Must(err, method+" with its guard in line")
		return false
	}
	requireUnwritten(e, path, stage.Receive(e, seen, "the guard to be removed"))
	return err != nil
}

// guardRacesWrites looks for a gap that no proxy can widen, since it lies within the
// server or the driver has no TCP. A fast backend gets more rounds in the same time.
func guardRacesWrites(e *stage.Env) {
	l := openBare(e, "writer")
	e.Witness()
	e.Must(l.create(e.Bounded(), "/set"), "Create")
	began := time.Now()
	for round := 0; round < 2 || round < 20 && time.Since(began) < e.Timeout/40; round++ {
		l.raceGuard(time.Duration(round%2) * e.Timeout / 4000)
	}
}

// raceGuard removes a guard a pause after each of its writers has got going.
func (l bare) raceGuard(pause time.Duration) {
	const mostWrites = 20
	e, guard := l.e, l.enter(driver.Lock)
	set := func() error { return l.write("Set", "/set", guardedBy(guard)) }
	deleteAndCreate := func() error {
		if err := l.write("Delete", "/deleted", guardedBy(guard)); err != nil {
			return err
		}
		return l.create(e.Bounded(), "/deleted")
	}
	if err := l.create(e.Bounded(), "/deleted"); !errors.Is(err, driver.ErrExists) {
		e.Must(err, "Create")
	}

	writers := []func() error{set, set, deleteAndCreate}
	var going sync.WaitGroup
	going.Add(len(writers))
	stopped := e.Spawn(func() {
		e.Together(len(writers), func(i int) {
			err := writers[i]()
			going.Done()
			for n := 0; err == nil && n < mostWrites; n++ {
				err = writers[i]()
			}
			if !errors.Is(err, driver.ErrNoEntry) && !errors.Is(err, driver.ErrUnavailable) {
				e.Must(err, "a guarded write")
			}
		})
	})
	stage.Receive(e, e.Spawn(going.Wait), "the first writes")
	e.Sleep(pause)
	l.leave(guard)
	setState, deletedState := stateOf(e, "/set"), stateOf(e, "/deleted")
	stage.Receive(e, stopped, "the writes to return")
	requireUnwritten(e, "/set", setState)
	if deletedState != absent { // Create has no guard.
		requireUnwritten(e, "/deleted", deletedState)
	}
}
