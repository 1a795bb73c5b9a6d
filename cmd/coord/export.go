package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"

	"github.com/spf13/cobra"

	"github.com/coord/coord"
	"github.com/coord/coord/internal/subtree"
)

func (a *app) exportCommand() *cobra.Command {
	var allowChanges bool
	cmd := &cobra.Command{
		Use:   "export PATH",
		Short: "Write a subtree to standard output",
		Long: `Write the node at PATH and all below it to standard output, as JSON Lines with
paths relative to PATH. Locks and ephemeral nodes are left out.

The export shows the subtree at one moment, and fails if the subtree changes too
often for that. Its first line has the total of its nodes, so import notices when
lines are missing.`,
		Example: `  coord export /config > config.jsonl`,
		Args:    pathAndNoFile(">"),
		RunE: func(_ *cobra.Command, args []string) error {
			read := subtree.Snapshot
			if allowChanges {
				read = subtree.List
			}
			var nodes []subtree.Node
			var illegal []error
			err := a.withSession(func(ctx context.Context, s coord.Session) (err error) {
				defer showProgress(ctx, func() string { return "reading the nodes" })()
				nodes, illegal, err = subtree.Export(ctx, s, pathIn(args), read)
				return err
			})
			if errors.Is(err, subtree.ErrChanging) {
				return fmt.Errorf("%w; stop the writers, export a smaller subtree, or give --allow-changes if the nodes need not be of one moment", err)
			}
			file := &countingWriter{Writer: os.Stdout}
			if err == nil {
				err = subtree.Write(file, nodes, len(illegal))
			}
			if err != nil {
				return err
			}
			if isTerminal(os.Stderr) {
				notef("exported %s", count(len(nodes), "node"))
			}
			if len(illegal) > 0 {
				return fmt.Errorf("the export lacks %s that coord cannot name, so import will need --partial:\n%w", count(len(illegal), "node"), errors.Join(illegal...))
			}
			return checkImportable(nodes, file.written)
		},
	}
	cmd.Flags().BoolVar(&allowChanges, "allow-changes", false, "read once, though the nodes may then be of different moments")
	return cmd
}

type countingWriter struct {
	io.Writer
	written int
}

func (w *countingWriter) Write(p []byte) (int, error) {
	n, err := w.Writer.Write(p)
	w.written += n
	return n, err
}

// checkImportable says now what would otherwise come out only when the file is needed.
func checkImportable(nodes []subtree.Node, fileSize int) error {
	const whole = "the export is whole, but import will refuse it"
	if len(nodes) > subtree.MaxNodes || fileSize > subtree.MaxFileSize {
		return fmt.Errorf("%s: it has over %d nodes or %d MiB; export smaller subtrees", whole, subtree.MaxNodes, subtree.MaxFileSize>>20)
	}
	for _, node := range nodes {
		if len(node.Data) > coord.MaxDataSize {
			return fmt.Errorf("%s: %q has %d bytes, and the limit is %d", whole, node.Path, len(node.Data), coord.MaxDataSize)
		}
	}
	return nil
}

// pathAndNoFile accepts a path, and tells whoever adds a file how to redirect.
func pathAndNoFile(redirect string) cobra.PositionalArgs {
	return func(cmd *cobra.Command, args []string) error {
		if len(args) == 2 {
			return fmt.Errorf("too many arguments: give the file as in %s PATH %s FILE", cmd.CommandPath(), redirect)
		}
		return pathAnd(0)(cmd, args)
	}
}
