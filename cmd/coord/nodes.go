package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"
	"unicode/utf8"

	"github.com/spf13/cobra"

	"github.com/coord/coord"
)

func (a *app) getCommand() *cobra.Command {
	var asJSON bool
	cmd := &cobra.Command{
		Use:   "get PATH",
		Short: "Print a node's value",
		Long: `Print a node's value. A pipe or a file gets its exact bytes. A terminal gets it
with control characters escaped.`,
		Args: pathAnd(0),
		RunE: func(_ *cobra.Command, args []string) error {
			return a.withSession(func(ctx context.Context, s coord.Session) error {
				node, err := s.Nodes().Get(ctx, args[0])
				switch {
				case err != nil:
				case asJSON:
					err = printNodeJSON(node)
				case isTerminal(os.Stdout):
					_, err = fmt.Println(escape(strings.TrimSuffix(string(node.Data), "\n"), "\n\t"))
				default:
					_, err = os.Stdout.Write(node.Data)
				}
				return err
			})
		},
	}
	cmd.Flags().BoolVar(&asJSON, "json", false, "print the value and its version as JSON")
	return cmd
}

func printNodeJSON(node coord.Node) error {
	out := struct {
		Text      *string `json:"value,omitempty"`
		Bytes     []byte  `json:"value_base64,omitempty"`
		Version   int64   `json:"version"`
		Ephemeral bool    `json:"ephemeral"`
	}{Version: node.Version, Ephemeral: node.Ephemeral}
	if utf8.Valid(node.Data) {
		out.Text = new(string(node.Data))
	} else {
		out.Bytes = node.Data
	}
	return printJSON(out)
}

func (a *app) setCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "set PATH [VALUE]",
		Short: "Write a node's value",
		Long: `Write a node's value, of up to 256 KiB, and create the node and its parents if
need be. Without VALUE, read the value from standard input.`,
		Example: `  coord set /config/rate 42
  coord set /config/offset -- -1
  coord set /config/rules < rules.json`,
		Args: pathAnd(1),
	}
	cmd.SetFlagErrorFunc(func(cmd *cobra.Command, err error) error {
		if cmd.Flags().NArg() == 1 {
			return fmt.Errorf(`%w (put "--" before a VALUE that starts with a dash)`, err)
		}
		return err
	})
	conditions := versionFlag(cmd)
	cmd.RunE = func(_ *cobra.Command, args []string) error {
		value, err := readValue(args[1:])
		if err != nil {
			return err
		}
		return a.withSession(func(ctx context.Context, s coord.Session) error {
			for {
				_, err := s.Nodes().Set(ctx, args[0], value, conditions()...)
				if !errors.Is(err, coord.ErrNoNode) || conditions() != nil {
					return err
				}
				if _, err = s.Nodes().Create(ctx, args[0], value, coord.CreateParents); !errors.Is(err, coord.ErrExists) {
					return err
				}
			}
		})
	}
	return cmd
}

func readValue(args []string) ([]byte, error) {
	if len(args) > 0 {
		return []byte(args[0]), nil
	}
	if isTerminal(os.Stdin) {
		return nil, usagef("VALUE is missing, and standard input is a terminal")
	}
	value, err := io.ReadAll(io.LimitReader(os.Stdin, coord.MaxDataSize+1))
	if len(value) > coord.MaxDataSize {
		return nil, usagef("the value is over the limit of %d bytes", coord.MaxDataSize)
	}
	return value, err
}

// versionFlag adds --if-version to cmd, and returns the source of its condition.
func versionFlag(cmd *cobra.Command) func() []coord.Condition {
	const name = "if-version"
	version := cmd.Flags().Int64(name, 0, "fail unless the node is at version `N`, as \"get --json\" shows it")
	return func() []coord.Condition {
		if !cmd.Flags().Changed(name) {
			return nil
		}
		return []coord.Condition{coord.IfVersion(*version)}
	}
}

func (a *app) lsCommand() *cobra.Command {
	var asJSON bool
	cmd := &cobra.Command{
		Use:   "ls [PATH]",
		Short: "List a node's children",
		Long:  `List the children of a node, "/" by default. To see a lock, use status.`,
		Args: func(cmd *cobra.Command, args []string) error {
			if len(args) == 0 {
				return nil
			}
			return pathAnd(0)(cmd, args)
		},
		RunE: func(_ *cobra.Command, args []string) error {
			path := append(args, "/")[0]
			return a.withSession(func(ctx context.Context, s coord.Session) error {
				children, err := s.Nodes().Children(ctx, path)
				if err != nil {
					return err
				}
				if asJSON {
					return printJSON(append([]string{}, children...)) // never null
				}
				var list strings.Builder
				for _, name := range children {
					list.WriteString(escape(name, "") + "\n")
				}
				_, err = fmt.Print(list.String())
				return err
			})
		},
	}
	cmd.Flags().BoolVar(&asJSON, "json", false, "print the names as a JSON array")
	return cmd
}

func (a *app) rmCommand() *cobra.Command {
	var recursive bool
	cmd := &cobra.Command{
		Use:   "rm PATH",
		Short: "Delete a node",
		Args:  pathAnd(0),
	}
	cmd.Flags().BoolVarP(&recursive, "recursive", "r", false, "delete everything below it too")
	conditions := versionFlag(cmd)
	cmd.RunE = func(_ *cobra.Command, args []string) error {
		return a.withSession(func(ctx context.Context, s coord.Session) error {
			if recursive {
				return s.Nodes().DeleteTree(ctx, args[0], conditions()...)
			}
			return s.Nodes().Delete(ctx, args[0], conditions()...)
		})
	}
	return cmd
}
