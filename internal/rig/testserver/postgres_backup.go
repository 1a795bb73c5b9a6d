package testserver

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
)

// BaseBackUp saves a running PostgreSQL with pg_basebackup, and returns a function that restores it once.
// With fromArchive the server then recovers as to a point in time, and so begins a new timeline.
func (s *Server) BaseBackUp(fromArchive bool) (restore func() error, err error) {
	m := s.primary()
	p := m.server.product.(*postgres)
	err = p.run(m, "pg_basebackup", "--dbname="+replicationURL(m.Addr()), "--pgdata="+m.file("backup"), "--checkpoint=fast", "--no-sync", "--no-manifest")
	if err == nil && fromArchive {
		err = errors.Join(
			os.WriteFile(filepath.Join(m.file("backup"), "recovery.signal"), nil, 0o644),
			os.WriteFile(filepath.Join(m.file("backup"), "postgresql.auto.conf"), []byte("restore_command = 'false'\nrecovery_target = immediate\nhot_standby = off\n"+
				"recovery_target_action = promote\n"), 0o644))
	}
	return m.restoreBackup, err
}

// Snapshot is like [Server.BaseBackUp] with a copy of the disk, for which it kills the server and starts it again.
func (s *Server) Snapshot() (restore func() error, err error) {
	m := s.primary()
	if err := m.Kill(); err != nil {
		return nil, err
	}
	// PostgreSQL insists on its files' owner and modes.
	if output, err := exec.Command("cp", "-Rp", m.dataDir(), m.file("backup")).CombinedOutput(); err != nil {
		return nil, fmt.Errorf("cp: %w\n%s", err, output)
	}
	return m.restoreBackup, m.Start()
}

func (m *Member) restoreBackup() error {
	if err := errors.Join(m.Kill(), os.RemoveAll(m.dataDir()), os.Rename(m.file("backup"), m.dataDir())); err != nil {
		return err
	}
	return m.Start()
}

// Dump saves the database [Account] with pg_dump, and returns a function that loads it into a new database.
func (s *Server) Dump(options ...string) (load func(database string) error, err error) {
	m := s.primary()
	p := m.server.product.(*postgres)
	load = func(database string) error {
		if err := p.run(m, "createdb", "--maintenance-db="+m.AdminURL(superuser), "--owner="+Account, database); err != nil {
			return err
		}
		return p.run(m, "pg_restore", "--exit-on-error", "--dbname="+m.AdminURL(database), m.file("dump"))
	}
	return load, p.run(m, "pg_dump", append(options, "--format=custom", "--file="+m.file("dump"), m.AdminURL(Account))...)
}
