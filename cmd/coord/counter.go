package main

import (
	"context"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"github.com/coord/coord"
	"github.com/coord/coord/internal/subtree"
	"github.com/coord/coord/recipes/counter"
)

// A counterVerb is one of the subcommands of counter.
type counterVerb string

const (
	counterGet counterVerb = "get"
	counterSet counterVerb = "set"
	counterAdd counterVerb = "add"
)

// A counterCall is a command line of counter.
type counterCall struct {
	verb   counterVerb
	path   string
	number int64
	bits   counterBits
}

func (a *app) counterCommand() *cobra.Command {
	var bits counterBits
	cmd := &cobra.Command{
		Use:   "counter get|set|add",
		Short: "Read or change a counter",
		Long: `Read or change a counter, as programs and Curator store it: in 8 bytes, or in 4 for
a SharedCount or a semaphore's size. An absent or empty node counts as zero.`,
		Example: `  coord counter set /invoices 10000000
  coord counter add /invoices -1
  coord counter set --bits 32 /uploads-size 5`,
		Args: cobra.ArbitraryArgs,
		RunE: func(*cobra.Command, []string) error { return usagef("name what to do, in lower case: get, set or add") },
	}
	cmd.PersistentFlags().Var(&bits, "bits", "the counter's size, 32 or 64 (default that of its node, and 64 for a new one)")
	add := func(verb counterVerb, args, short string) {
		call := counterCall{verb: verb}
		cmd.AddCommand(&cobra.Command{
			Use:   string(verb) + " " + args,
			Short: short,
			Args:  call.accept,
			RunE: func(*cobra.Command, []string) error {
				call.bits = bits
				return a.withSession(call.run)
			},
		})
	}
	add(counterGet, "PATH", "Print a counter's value")
	add(counterSet, "PATH N", "Replace a counter's value")
	add(counterAdd, "PATH N", "Add N, which may be negative, and print the new value")
	return cmd
}

func (c *counterCall) accept(cmd *cobra.Command, args []string) error {
	c.path = pathIn(args)
	if c.verb == counterGet {
		return pathAnd(0)(cmd, args)
	}
	err := pathAnd(1)(cmd, args)
	switch {
	case err != nil:
		return err
	case len(args) == 1:
		return errors.New("the number N is missing")
	}
	text := strings.Replace(strings.TrimSpace(args[1]), "\u2212", "-", 1) // the minus sign of typeset text
	switch c.number, err = strconv.ParseInt(text, 10, 64); {
	case errors.Is(err, strconv.ErrRange):
		return fmt.Errorf("%s does not fit in 64 bits", text)
	case err != nil:
		return fmt.Errorf("the number is %q; want a whole number with no separators, such as 1000 or -1", text)
	}
	return nil
}

var negativeNumber = regexp.MustCompile(`^-[0-9.]`)

// shieldNegativeNumbers puts a space before each that counter is given, or it would be taken for a flag.
func shieldNegativeNumbers(root *cobra.Command, args []string) []string {
	cmd, _, err := root.Find(args)
	if err != nil || !cmd.HasParent() || cmd.Parent().Name() != "counter" {
		return args
	}
	args = slices.Clone(args)
	for i, arg := range args {
		if negativeNumber.MatchString(arg) {
			args[i] = " " + arg
		}
	}
	return args
}

func (c *counterCall) run(ctx context.Context, s coord.Session) error {
	if c.verb != counterGet {
		if err := subtree.CheckWrite(ctx, s, c.path, nil); err != nil {
			return err
		}
	}
	node, err := s.Nodes().Get(ctx, c.path)
	if err != nil && !errors.Is(err, coord.ErrNoNode) {
		return err
	}
	switch bits, err := c.bitsOf(node.Data); {
	case err != nil:
		return codedError{err, exitConflict}
	case bits == 32:
		return runCounter[int32](ctx, s, c)
	}
	return runCounter[int64](ctx, s, c)
}

// plainText fits no counter below half a billion.
var plainText = regexp.MustCompile(`^[ -~]+\r?\n?$`)

// bitsOf returns the size of the counter that a node holds, or is to.
func (c *counterCall) bitsOf(data []byte) (counterBits, error) {
	stored := counterBits(8 * len(data))
	sized := stored == 32 || stored == 64
	switch {
	case stored == 0 && c.bits == 0:
		return 64, nil
	case stored == 0, stored == c.bits:
		return c.bits, nil
	case stored == 64 && c.bits == 0 && c.verb == counterSet: // It ends up a counter, whatever it was.
		return stored, nil
	case plainText.Match(data):
		err := fmt.Errorf(`%q holds the text %.40q, as "coord set" writes it; to make it a counter, use "coord rm" and then "coord counter set"`, c.path, data)
		if sized {
			err = fmt.Errorf("%w. If those bytes are a counter after all, give --bits %d", err, stored)
		}
		return 0, err
	case !sized:
		return 0, fmt.Errorf("%q holds %s, and a counter has 4 or 8", c.path, count(len(data), "byte"))
	case c.bits != 0:
		return 0, fmt.Errorf("%q is a counter of %d bits, not %d", c.path, stored, c.bits)
	}
	return stored, nil
}

func runCounter[T int32 | int64](ctx context.Context, s coord.Session, call *counterCall) error {
	value := T(call.number)
	if int64(value) != call.number {
		return usagef("%d does not fit in a counter of 32 bits", call.number)
	}
	c, err := counter.New[T](s, call.path)
	if err != nil {
		return err
	}
	switch call.verb {
	case counterSet:
		return c.Set(ctx, value)
	case counterAdd:
		value, err = c.Add(ctx, value)
	case counterGet:
		value, err = c.Get(ctx)
	}
	if err == nil {
		_, err = fmt.Println(value)
	}
	return err
}

// counterBits is the value of --bits, and zero if that is not given.
type counterBits int

func (b *counterBits) Set(text string) error {
	bits, _ := strconv.Atoi(strings.TrimSpace(text))
	if bits != 32 && bits != 64 {
		return errors.New("want 32 or 64")
	}
	*b = counterBits(bits)
	return nil
}

func (b *counterBits) String() string { return strconv.Itoa(int(*b)) }

func (*counterBits) Type() string { return "N" }
