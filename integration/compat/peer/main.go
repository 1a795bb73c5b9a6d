// Peer is one process of a mixed fleet. It is built against each release as well
// as the working tree, so a file may use only the public API of the release that
// lists it in ../release_test.go.
//
// It opens the URL that it is given, and runs each line of its input as a command,
// without waiting for those before. A line is a tag, a verb and its arguments.
// Each answer is a line with the same tag. The tag 0 has the outcome of Open. The
// end of the input closes the session.
package main

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"iter"
	"log"
	"os"
	"strconv"
	"strings"
	"sync"

	"github.com/coord/coord"
	_ "github.com/coord/coord/backends/all"
)

func main() {
	session, err := coord.Open(context.Background(), os.Args[1])
	p := &peer{session: session}
	command{peer: p, tag: "0"}.done(err)
	if err != nil {
		return
	}
	for lines := bufio.NewScanner(os.Stdin); lines.Scan(); {
		words := strings.Fields(lines.Text())
		verb, ok := verbs[words[1]]
		if !ok {
			log.Fatalf("unknown verb in %q", lines.Text())
		}
		go verb(context.Background(), command{p, words[0], words[2:]})
	}
	check(session.Close())
}

type peer struct {
	session coord.Session
	named   sync.Map // holds and the like, by the name that the test gave each
}

// A command is one line of the input.
type command struct {
	*peer
	tag  string
	args []string
}

// answer prints a value, or the error if there is one.
func (c command) answer(value any, err error) {
	if err != nil {
		value = describe(err)
	}
	fmt.Printf("%s %v\n", c.tag, value)
}

func (c command) done(err error) { c.answer("ok", err) }

// follow answers with each value of a watch.
func follow[T any](c command, values iter.Seq2[T, error], format func(T) string) {
	for value, err := range values {
		c.answer(format(value), err)
	}
}

// recall returns what an earlier command kept under a name.
func recall[T any](c command, name string) T {
	value, _ := c.named.Load(name)
	return value.(T)
}

type errorName struct {
	target error
	name   string
}

// errorNames has the narrower error first, where one error matches two.
var errorNames = []errorName{
	{coord.ErrBadVersion, "ErrBadVersion"},
	{coord.ErrEphemeralParent, "ErrEphemeralParent"},
	{coord.ErrExists, "ErrExists"},
	{coord.ErrLocked, "ErrLocked"},
	{coord.ErrLost, "ErrLost"},
	{coord.ErrNoLeader, "ErrNoLeader"},
	{coord.ErrNoNode, "ErrNoNode"},
	{coord.ErrNotEmpty, "ErrNotEmpty"},
}

// describe names an error by what it matches, since its text may change.
func describe(err error) string {
	for _, known := range errorNames {
		if errors.Is(err, known.target) {
			return known.name
		}
	}
	return fmt.Sprintf("error %q", err)
}

func number(word string) int { return must(strconv.Atoi(word)) }

func must[T any](value T, err error) T {
	check(err)
	return value
}

func check(err error) {
	if err != nil {
		log.Panic(err)
	}
}
