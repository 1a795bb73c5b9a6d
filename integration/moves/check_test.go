//go:build unix

package moves

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/anishathalye/porcupine"

	"github.com/coord/coord"
	"github.com/coord/coord/recipes/counter"
	"github.com/coord/coord/rig/history"
)

// checkLocks adds to each lock's holds one of a plain session on TO.
func (f *fleet) checkLocks(plain coord.Session) (errs error) {
	for _, path := range []string{led, lockedA, lockedB} {
		last := history.Hold{Owner: len(f.workers), Asked: now()}
		hold, err := plain.Mutex(path).Lock(f.Ctx)
		f.Must(err)
		last.Token, last.Got, last.Seen, last.Released = hold.Token(), now(), now(), now()
		holds := []history.Hold{last}
		for _, e := range f.told(path) {
			holds = append(holds, e.Hold)
		}
		if err := history.CheckLock(holds); err != nil {
			errs = errors.Join(errs, fmt.Errorf("%s: %w", path, err))
		}
	}
	return errs
}

func (f *fleet) checkPermits() error {
	all := f.told(admitted)
	for _, e := range all {
		holders := 0
		for _, other := range all {
			if other.Got <= e.Got && e.Got <= other.Seen {
				holders++
			}
			if other.Released < e.Asked && other.Token >= e.Token {
				return fmt.Errorf("the permit %d follows %d", e.Token, other.Token)
			}
		}
		if holders > permits {
			return fmt.Errorf("the semaphore had %d holders when it granted %d", holders, e.Token)
		}
	}
	return nil
}

// A tally is the state of a counter: its value, and how many adds with an unknown outcome are in that.
type tally struct{ value, unsure int64 }

// In the model of a counter, each operation adds one. An add with an unknown outcome has no
// output, and its input is its rank among such adds. They are alike and never return, so taking
// them in the order of their calls loses no history. It spares a search through all their subsets.
var counterModel = porcupine.Model{
	Init: func() any { return tally{} },
	Step: func(state, input, output any) (bool, any) {
		t := state.(tally)
		if output == nil {
			return input == t.unsure, tally{t.value + 1, t.unsure + 1}
		}
		return output == t.value+1, tally{t.value + 1, t.unsure}
	},
}

func (f *fleet) checkCounter(plain coord.Session) error {
	adds := f.told(counted)
	slices.SortFunc(adds, func(a, b event) int { return cmp.Compare(a.WriteFrom, b.WriteFrom) })
	var operations []porcupine.Operation
	var unsure int64
	for _, e := range adds {
		add := porcupine.Operation{ClientId: e.Owner, Output: e.Value, Call: int64(e.WriteFrom), Return: int64(e.WriteTo)}
		if e.Unsure {
			add.Input, add.Output, add.Return = unsure, nil, math.MaxInt64
			unsure++
		}
		operations = append(operations, add)
	}
	c, err := counter.New[int64](plain, counted)
	f.Must(err)
	asked := now()
	total, err := c.Add(f.Ctx, 1)
	f.Must(err)
	operations = append(operations, porcupine.Operation{Output: total, Call: int64(asked), Return: int64(now())})
	f.Logf("%d of the counter's %d adds have an unknown outcome", unsure, len(operations))
	if verdict := porcupine.CheckOperationsTimeout(counterModel, operations, time.Minute); verdict != porcupine.Ok {
		return fmt.Errorf("the counter is at %d after %d adds, and Porcupine's verdict is %s", total, len(operations), verdict)
	}
	return nil
}

// checkBusyQueue requires that each item is delivered, and never again once it is acknowledged.
func (f *fleet) checkBusyQueue(plain coord.Session) error {
	deliveries := map[string][]event{}
	for _, e := range f.told(taken) {
		deliveries[e.Text] = append(deliveries[e.Text], e)
	}
	for _, item := range f.drain(plain, queued) {
		deliveries[item] = append(deliveries[item], event{Hold: history.Hold{Token: math.MaxUint64, Asked: now()}})
	}
	for _, put := range f.told(queued) {
		all := deliveries[put.Text]
		if len(all) == 0 && !put.Unsure {
			return fmt.Errorf("the item %s was never delivered", put.Text)
		}
		for _, first := range all {
			if !first.Unsure && slices.ContainsFunc(all, func(e event) bool { return e.Token > first.Token && e.Asked > first.Released }) {
				return fmt.Errorf("the item %s was delivered after it was acknowledged", put.Text)
			}
		}
	}
	return nil
}

// checkOrder requires that the queue which nobody took from has each item once, in order.
func (f *fleet) checkOrder(plain coord.Session) error {
	place := map[string]int{}
	for i, item := range f.drain(plain, stored) {
		if place[item] != 0 {
			return fmt.Errorf("the item %s is there twice", item)
		}
		place[item] = i + 1
	}
	puts := slices.DeleteFunc(f.told(stored), func(e event) bool { return e.Unsure })
	slices.SortFunc(puts, func(a, b event) int { return cmp.Compare(place[a.Text], place[b.Text]) })
	for i, put := range puts {
		if place[put.Text] == 0 {
			return fmt.Errorf("the item %s is lost", put.Text)
		}
		if i > 0 && put.WriteTo < puts[i-1].WriteFrom {
			return fmt.Errorf("the item %s comes after %s, which was put later", put.Text, puts[i-1].Text)
		}
	}
	return nil
}
