package main

import (
	"context"
	"fmt"
	"os"
	"slices"
	"strings"
	"sync"
	"text/tabwriter"
	"time"

	"github.com/spf13/cobra"

	"github.com/coord/coord"
)

func (a *app) statusCommand() *cobra.Command {
	var watch, asJSON bool
	cmd := &cobra.Command{
		Use:   "status PATH",
		Short: "Show the holder and waiters of a lock or an election",
		Args:  pathAnd(0),
		RunE: func(_ *cobra.Command, args []string) error {
			show := printLine
			if asJSON {
				show = printLineJSON
			}
			return a.withSession(func(ctx context.Context, s coord.Session) error {
				if watch {
					return watchLine(ctx, s, args[0], !asJSON, show)
				}
				line, err := s.Mutex(args[0]).Participants(ctx)
				if err != nil {
					return err
				}
				return show(line)
			})
		},
	}
	cmd.Flags().BoolVar(&watch, "watch", false, "show them again at each change, until interrupted")
	cmd.Flags().BoolVar(&asJSON, "json", false, "print one line of JSON for each listing")
	return cmd
}

func watchLine(ctx context.Context, s coord.Session, path string, dated bool, show func([]coord.Participant) error) error {
	// During an outage the last listing may be stale, so the user must hear of it.
	defer inBackground(ctx, func(ctx context.Context) {
		for state := range s.States(ctx) {
			if state != coord.Connected {
				notef("the session is %v", state)
			}
		}
	})()
	for line, err := range s.Mutex(path).Observe(ctx) {
		if err != nil {
			return err
		}
		if dated {
			fmt.Println("--", time.Now().Format(time.DateTime))
		}
		if err := show(line); err != nil {
			return err
		}
	}
	return nil
}

func printLine(line []coord.Participant) error {
	if len(line) == 0 {
		_, err := fmt.Println("free")
		return err
	}
	table := tabwriter.NewWriter(os.Stdout, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, "STATE\tTOKEN\tID")
	for _, p := range line {
		state := "waiting"
		if p.Holding {
			state = "holding"
		}
		fmt.Fprintf(table, "%s\t%d\t%s\n", state, p.Token, escape(p.ID, ""))
	}
	return table.Flush()
}

func printLineJSON(line []coord.Participant) error {
	type participant struct {
		ID      string `json:"id"`
		Token   uint64 `json:"token"`
		Holding bool   `json:"holding"`
	}
	list := make([]participant, len(line))
	for i, p := range line {
		list[i] = participant{p.ID, p.Token, p.Holding}
	}
	return printJSON(list)
}

// quietWait is how long a wait lasts before it is worth a word.
const quietWait = time.Second

// showWait tells a person at a terminal who is ahead, until stop is called.
func (c *contender) showWait(ctx context.Context, s coord.Session) (stop func()) {
	if !isTerminal(os.Stderr) {
		return func() {}
	}
	return inBackground(ctx, func(ctx context.Context) {
		select {
		case <-time.After(quietWait):
		case <-ctx.Done():
			return
		}
		var last string
		for line, err := range s.Mutex(c.path).Observe(ctx) {
			if err != nil {
				return // The wait itself reports it.
			}
			if ahead := describeAhead(line, c.id); ahead != last && ahead != "" {
				notef("waiting for %s behind %s", c.path, ahead)
				last = ahead
			}
		}
	})
}

// describeAhead names the first few participants ahead of the last that has the id.
func describeAhead(line []coord.Participant, id string) string {
	const most = 3
	for i, p := range slices.Backward(line) {
		if p.ID == id {
			line = line[:i]
			break
		}
	}
	var ahead []string
	for _, p := range line[:min(len(line), most)] {
		name := fmt.Sprintf("%q", p.ID)
		if p.Holding {
			name += " (holding)"
		}
		ahead = append(ahead, name)
	}
	if len(line) > most {
		ahead = append(ahead, fmt.Sprintf("and %d more", len(line)-most))
	}
	return strings.Join(ahead, ", ")
}

// inBackground runs f until stop, which cancels its context and waits for it.
func inBackground(ctx context.Context, f func(context.Context)) (stop func()) {
	ctx, cancel := context.WithCancel(ctx)
	var running sync.WaitGroup
	running.Go(func() { f(ctx) })
	return func() {
		cancel()
		running.Wait()
	}
}
