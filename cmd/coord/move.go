package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"sync/atomic"
	"text/tabwriter"
	"time"

	"github.com/spf13/cobra"

	"github.com/coord/coord/move"
)

func (a *app) moveCommand() *cobra.Command {
	cmd := groupCommand("move", "Move a running fleet to another backend",
		a.moveStartCommand(), a.moveStatusCommand(), a.moveSwitchCommand(), a.moveAbortCommand())
	cmd.Long = `Move a running fleet to another backend, or another cluster of the same kind.
Each step takes the URL "FROM to TO", and can be run again after any failure.

  1. coord move start
  2. Roll out the URL "FROM to TO", until "coord move status" shows all ready.
  3. coord move switch
  4. Shut FROM down, and roll out the plain URL of TO.`
	cmd.Example = `  export COORD_URL='zk://a,b,c/app to etcd://d,e,f/app'
  coord move start`
	return cmd
}

// groupCommand returns a command that has only subcommands. Cobra's own would answer an
// unknown one with help and success.
func groupCommand(name, short string, subcommands ...*cobra.Command) *cobra.Command {
	cmd := &cobra.Command{
		Use:   name + " COMMAND",
		Short: short,
		Args:  cobra.NoArgs,
		RunE:  func(*cobra.Command, []string) error { return usagef("COMMAND is missing") },
	}
	cmd.AddCommand(subcommands...)
	return cmd
}

// withMove runs a step of the URL's move, until a signal or --timeout interrupts it.
func (a *app) withMove(step func(context.Context, *move.Move) error) error {
	return a.withURL(func(ctx context.Context) error {
		m, err := move.Parse(a.url)
		if err != nil {
			return err
		}
		return withMoveRemedy(step(ctx, m))
	})
}

// withMoveRemedy adds to a step's error the flag that gets past it.
func withMoveRemedy(err error) error {
	if far, ok := errors.AsType[*move.SequenceError](err); ok {
		return fmt.Errorf("%w. Give start and switch --max-skip %d or more to wait for that, or --leave-sequences if the order does not matter", err, far.Sequence)
	}
	if _, ok := errors.AsType[*move.RootError](err); ok {
		return fmt.Errorf("%w; give --allow-root if that is meant", err)
	}
	if _, ok := errors.AsType[*move.StragglerError](err); ok {
		return codedError{err, exitBusy}
	}
	return err
}

func addSequenceFlags(cmd *cobra.Command, opts *move.Options) {
	opts.MaxSkip = move.DefaultMaxSkip
	cmd.Flags().Var(decimal[int64]{&opts.MaxSkip}, "max-skip", "on a ZooKeeper TO, count a node's sequence up to at most `N`")
	cmd.Flags().BoolVar(&opts.LeaveSequences, "leave-sequences", false, "leave alone the sequences that --max-skip does not cover, and go on")
	cmd.PreRunE = func(*cobra.Command, []string) error {
		if opts.MaxSkip < 1 {
			return usagef("--max-skip must be above zero")
		}
		return nil
	}
}

func (a *app) moveStartCommand() *cobra.Command {
	var opts move.Options
	cmd := &cobra.Command{
		Use:   "start",
		Short: "Check both sides, and record the move",
		Args:  cobra.NoArgs,
		RunE: func(*cobra.Command, []string) error {
			return a.withMove(func(ctx context.Context, m *move.Move) error {
				if err := m.Start(ctx, opts); err != nil {
					return err
				}
				_, err := fmt.Println(`started: roll out this URL, and follow that with "coord move status"`)
				return err
			})
		},
	}
	cmd.Flags().BoolVar(&opts.AllowRoot, "allow-root", false, "accept a side that has no namespace")
	addSequenceFlags(cmd, &opts)
	return cmd
}

func (a *app) moveSwitchCommand() *cobra.Command {
	var opts move.Options
	maxPause := duration{move.DefaultMaxPause, true}
	cmd := &cobra.Command{
		Use:   "switch",
		Short: "Pause the fleet, copy the nodes, and send the fleet on to TO",
		Long: `Pause the fleet, copy the nodes, and send the fleet on to TO.

It first gives every session about ten seconds to learn of the switch, while the
fleet is still at work.

A session that is not ready stops the switch, and so does a lock or an ephemeral
node of any other client. They are named, and the exit code is 75.`,
		Args: cobra.NoArgs,
		RunE: func(*cobra.Command, []string) error {
			if opts.MaxPause = maxPause.value; opts.MaxPause == 0 {
				return usagef("--max-pause must be above zero")
			}
			return a.withMove(func(ctx context.Context, m *move.Move) error {
				result, err := switchWithProgress(ctx, m, opts)
				if err != nil {
					return err
				}
				return printSwitch(result)
			})
		},
	}
	cmd.Flags().Var(&maxPause, "max-pause", "go back to FROM if the fleet has been paused for this long")
	addSequenceFlags(cmd, &opts)
	return cmd
}

// switchWithProgress gives a log one line for each phase, and a terminal one that changes.
func switchWithProgress(ctx context.Context, m *move.Move, opts move.Options) (move.Result, error) {
	var latest atomic.Pointer[move.Progress]
	latest.Store(new(move.Progress))
	opts.Progress = func(p move.Progress) {
		if latest.Swap(&p).Phase != p.Phase && !isTerminal(os.Stderr) {
			notef("%s", p.Phase)
		}
	}
	defer showProgress(ctx, func() string {
		p := latest.Load()
		if p.Total == 0 {
			return string(p.Phase)
		}
		return fmt.Sprintf("%s: %d of %d", p.Phase, p.Done, p.Total)
	})()
	return m.Switch(ctx, opts)
}

func printSwitch(result move.Result) (err error) {
	for _, parent := range result.Behind {
		notef("the sequence of %s was left alone: new sequential nodes there may come before the copied ones", parent)
	}
	for _, namespace := range result.Untold {
		notef("this account may not write in the namespace %s, so its sessions do not know of the move; if it has any, switch again with an account that may", namespace)
	}
	if result.Pause == 0 {
		_, err = fmt.Println("switched already: the fleet is on TO")
		return err
	}
	_, err = fmt.Printf("switched: %s and %s are on TO; the fleet paused for %v\n",
		count(result.Sessions, "session"), count(result.Nodes, "node"), result.Pause.Round(time.Millisecond))
	return err
}

func (a *app) moveAbortCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "abort",
		Short: "Call the move off, unless it has been switched",
		Args:  cobra.NoArgs,
		RunE: func(*cobra.Command, []string) error {
			return a.withMove(func(ctx context.Context, m *move.Move) error {
				if err := m.Abort(ctx); err != nil {
					return err
				}
				_, err := fmt.Println("aborted: the fleet stays on FROM")
				return err
			})
		},
	}
}

func (a *app) moveStatusCommand() *cobra.Command {
	var asJSON bool
	cmd := &cobra.Command{
		Use:   "status",
		Short: "Show the stage of the move, and which sessions are ready",
		Long: `Show the stage of the move, and which sessions are ready.

A session that was opened before the start shows within a few seconds. It cannot
show sessions that may only read, those of other namespaces, or other clients.`,
		Args: cobra.NoArgs,
		RunE: func(*cobra.Command, []string) error {
			return a.withMove(func(ctx context.Context, m *move.Move) error {
				status, err := m.Status(ctx)
				if err != nil {
					return err
				}
				if status.ToErr != nil {
					warn(status.ToErr)
				}
				if asJSON {
					return printMoveJSON(status)
				}
				return printMove(status)
			})
		},
	}
	cmd.Flags().BoolVar(&asJSON, "json", false, "print one line of JSON")
	return cmd
}

func printMove(status move.Status) error {
	out := tabwriter.NewWriter(os.Stdout, 0, 0, 2, ' ', 0)
	fmt.Fprintf(out, "stage: %s\n", status.Stage)
	if status.From != "" {
		fmt.Fprintf(out, "from:  %s\nto:    %s\n", escape(status.From, ""), escape(status.To, ""))
	}
	ready := 0
	for i, s := range status.Sessions {
		if i == 0 {
			fmt.Fprint(out, "\nSESSION\tSTATE\n")
		}
		state := "not ready: " + escape(s.Trouble, "")
		if s.Ready {
			state = "ready"
			ready++
		}
		fmt.Fprintf(out, "%s\t%s\n", escape(s.Owner, ""), state)
	}
	if status.Stage == move.Started || status.Stage == move.Paused {
		fmt.Fprintf(out, "\n%d of %s ready\n", ready, count(len(status.Sessions), "session"))
		if len(status.Sessions) == 0 && status.Stage == move.Started {
			fmt.Fprintln(out, "A session that was opened before the start takes a few seconds to show.")
		}
	}
	return out.Flush()
}

func printMoveJSON(status move.Status) error {
	type session struct {
		Owner   string `json:"owner"`
		Plain   bool   `json:"plain"`
		Ready   bool   `json:"ready"`
		Trouble string `json:"trouble,omitempty"`
	}
	sessions := make([]session, len(status.Sessions))
	for i, s := range status.Sessions {
		sessions[i] = session(s)
	}
	return printJSON(struct {
		Stage    move.Stage `json:"stage"`
		From     string     `json:"from,omitempty"`
		To       string     `json:"to,omitempty"`
		Sessions []session  `json:"sessions"`
	}{status.Stage, status.From, status.To, sessions})
}
