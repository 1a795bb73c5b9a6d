package testserver

import "os"

// BackUpZooKeeper copies a single ZooKeeper's data into dir, which must be empty.
// Restore restarts the server with that copy.
func (s *Server) BackUpZooKeeper(dir string) (restore func() error, err error) {
	m := s.members[0]
	return func() error {
		if err := m.Kill(); err != nil {
			return err
		}
		if err := os.RemoveAll(m.dataDir()); err != nil {
			return err
		}
		if err := os.CopyFS(m.dataDir(), os.DirFS(dir)); err != nil {
			return err
		}
		return m.Start()
	}, os.CopyFS(dir, os.DirFS(m.dataDir()))
}
