package main

import (
	"context"
	"fmt"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/coord/coord"
	"github.com/coord/coord/internal/wait"
)

// hintPatience bounds a request that serves only to improve a message.
const hintPatience = 5 * time.Second

// describeEntry names an entry for a message.
func describeEntry(e coord.EntryInfo) string {
	if e.Since.IsZero() {
		return fmt.Sprintf("%q (token %d)", e.ID, e.Token)
	}
	return fmt.Sprintf("%q (token %d, joined %v ago)", e.ID, e.Token, ageOf(e))
}

// describeHolders is empty if there are none.
func describeHolders(line []coord.EntryInfo) string {
	holders := slices.DeleteFunc(slices.Clone(line), func(e coord.EntryInfo) bool { return !e.Holding })
	return firstFew(holders, describeEntry)
}

// describeAhead names the participants ahead of the last that has the id.
func describeAhead(line []coord.Participant, id string) string {
	for i, p := range slices.Backward(line) {
		if p.ID == id {
			line = line[:i]
			break
		}
	}
	return firstFew(line, func(p coord.Participant) string {
		if p.Holding {
			return fmt.Sprintf("%q (holding)", p.ID)
		}
		return fmt.Sprintf("%q", p.ID)
	})
}

// firstFew describes the first items, and counts the rest.
func firstFew[T any](items []T, describe func(T) string) string {
	const most = 3
	var parts []string
	for _, item := range items[:min(len(items), most)] {
		parts = append(parts, describe(item))
	}
	if len(items) > most {
		parts = append(parts, fmt.Sprintf("and %d more", len(items)-most))
	}
	return strings.Join(parts, ", ")
}

// quietWait is how long a wait lasts before it is worth a word.
const quietWait = time.Second

// showWait tells a person at a terminal who is ahead, until stop is called.
func (c *contender) showWait(ctx context.Context, path string) (stop func()) {
	if !isTerminal(os.Stderr) {
		return func() {}
	}
	return inBackground(ctx, func(ctx context.Context) {
		if wait.Sleep(ctx, quietWait) != nil {
			return
		}
		var last string
		for line, err := range c.session.Mutex(path).Observe(ctx) {
			if err != nil {
				return // The wait itself reports it.
			}
			if ahead := describeAhead(line, c.id); ahead != last && ahead != "" {
				notef("waiting for %s behind %s", path, ahead)
				last = ahead
			}
		}
	})
}
