package testserver

import (
	"bytes"
	"io"
	"os"
	"path/filepath"
)

// BackUp saves the server's state, sessions included, and returns a function that
// restores it. Consul does both while it runs. The others are stopped for a copy of
// their data directories.
func (s *Server) BackUp() (restore func() error, err error) {
	if s.kind == Consul {
		return s.snapshotConsul()
	}
	backup := func(m *Member) string { return filepath.Join(m.dir, "backup") }
	restore = func() error { return s.copyWhileStopped(backup, (*Member).dataDir) }
	return restore, s.copyWhileStopped((*Member).dataDir, backup)
}

func (s *Server) copyWhileStopped(from, to func(*Member) string) error {
	if err := s.KillAll(); err != nil {
		return err
	}
	for _, m := range s.members {
		if err := os.RemoveAll(to(m)); err != nil {
			return err
		}
		if err := os.CopyFS(to(m), os.DirFS(from(m))); err != nil {
			return err
		}
	}
	return s.StartAll()
}

func (s *Server) snapshotConsul() (restore func() error, err error) {
	client, err := s.ConsulClient()
	if err != nil {
		return nil, err
	}
	stream, _, err := client.Snapshot().Save(nil)
	if err != nil {
		return nil, err
	}
	defer stream.Close()
	snapshot, err := io.ReadAll(stream)
	return func() error { return client.Snapshot().Restore(nil, bytes.NewReader(snapshot)) }, err
}
