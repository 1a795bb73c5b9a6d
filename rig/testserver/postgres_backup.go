package testserver

import (
	"context"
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

// Upgrade stops the server, and starts it again on the files that pg_upgrade makes. The version stays the same.
func (s *Server) Upgrade() error {
	m := s.primary()
	p := m.server.product.(*postgres)
	bin, upgraded := filepath.Dir(p.binary), m.file("backup")
	// pg_upgrade starts both servers itself, with the settings in their own directories.
	if err := errors.Join(m.Stop(), writeLines(filepath.Join(m.dataDir(), "pg_hba.conf"), "local all all trust"), p.initdb(m, upgraded, "--auth=trust")); err != nil {
		return err
	}
	if err := p.run(m, "pg_upgrade", "--username="+superuser, "--old-bindir="+bin, "--new-bindir="+bin, "--old-datadir="+m.dataDir(), "--new-datadir="+upgraded); err != nil {
		return err
	}
	return m.restoreBackup()
}

func (m *Member) restoreBackup() error {
	if err := errors.Join(m.Kill(), os.RemoveAll(m.dataDir()), os.Rename(m.file("backup"), m.dataDir())); err != nil {
		return err
	}
	return m.Start()
}

// Dump saves the database [Account] with pg_dump, and returns a function that loads it into a new database.
func (s *Server) Dump(options ...string) (load func(database string) error, err error) {
	file, err := s.DumpFile(Account, options...)
	return func(database string) error {
		if err := s.SQL(context.Background(), superuser, fmt.Sprintf("CREATE DATABASE %s OWNER %s", database, Account)); err != nil {
			return err
		}
		return s.RunTool("pg_restore", "--exit-on-error", "--dbname="+s.AdminURL(database), file)
	}, err
}

// DumpFile saves a database for pg_restore, in a file that its next dump overwrites.
func (s *Server) DumpFile(database string, options ...string) (file string, err error) {
	file = s.primary().file(database + ".dump")
	return file, s.RunTool("pg_dump", append(options, "--format=custom", "--file="+file, s.AdminURL(database))...)
}

// RunTool runs one of the programs that come with PostgreSQL.
func (s *Server) RunTool(name string, args ...string) error {
	m := s.primary()
	return m.server.product.(*postgres).run(m, name, args...)
}
