package testserver

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
)

func (p *postgres) primary(s *Server) *Member { return cmp.Or(p.promoted.Load(), s.members[0]) }

// primary returns PostgreSQL's, whether it runs or not.
func (s *Server) primary() *Member {
	store := s.Store()
	return store.product.(*postgres).primary(store)
}

// route gives each peer a proxy of its own, since it is a child of the peer that dials.
func (p *postgres) route(m *Member, peers *peerNetwork) error {
	if p.routes == nil {
		p.routes = map[[2]*Member]string{}
	}
	for _, peer := range m.server.members {
		addr, err := peers.proxy(peerRoute{to: m, only: peer, listen: local(0), target: m.Addr()})
		if err != nil {
			return err
		}
		p.routes[[2]*Member{peer, m}] = addr
	}
	return nil
}

func replicationURL(addr string) string {
	return fmt.Sprintf("postgres://%s:%s@%s", superuser, PostgresPassword, addr)
}

func (p *postgres) replication(m *Member) []string {
	primary := p.primary(m.server)
	config := []string{
		fmt.Sprintf("cluster_name = '%s'", m.name()),
		fmt.Sprintf("primary_conninfo = '%s'", replicationURL(cmp.Or(p.routes[[2]*Member{m, primary}], primary.Addr()))),
		"wal_retrieve_retry_interval = 100ms",
		"wal_keep_size = 256MB",
	}
	if !m.server.options.Asynchronous {
		config = append(config, "synchronous_standby_names = 'ANY 1 (*)'")
	}
	return config
}

func (m *Member) standbyMark() string { return filepath.Join(m.dataDir(), "standby.signal") }

// makeStandby replaces the member's data with a copy of the primary's, unless it is a standby already.
func (p *postgres) makeStandby(m, primary *Member) error {
	if exists(m.standbyMark()) {
		return nil
	}
	if err := primary.launch(); err != nil {
		return err
	}
	if err := await(func(ctx context.Context) error { return primary.scan(ctx, superuser, "SELECT") }); err != nil {
		return err
	}
	if err := os.RemoveAll(m.dataDir()); err != nil {
		return err
	}
	err := p.run(m, "pg_basebackup", "--dbname="+replicationURL(primary.Addr()), "--pgdata="+m.dataDir(), "--checkpoint=fast", "--no-sync", "--no-manifest")
	if err != nil {
		return err
	}
	return os.WriteFile(m.standbyMark(), nil, 0o644)
}

// Failover kills PostgreSQL's primary, and promotes the standby that has received the
// most. That loses no confirmed commit, unless the cluster is asynchronous or lacks
// a standby. It returns the old primary, which [Member.Start] makes a standby.
func (s *Server) Failover() (deposed *Member, err error) {
	return s.replacePrimary(func(received map[*Member]int64) *Member {
		return slices.MaxFunc(s.connected(), func(a, b *Member) int { return cmp.Compare(received[a], received[b]) })
	})
}

// EndWait does what an administrator may who knows that a failover has lost no commit:
// it lets sessions be granted at once.
func (s *Server) EndWait(ctx context.Context) error {
	return s.SQL(ctx, Account, "CALL coord.close_lease('forgotten')")
}

// Promote is like [Server.Failover] to this standby, however far behind [Member.Isolate]
// has held it, and heals it. A standby that is ahead of it is killed too, and
// gets a new copy of the data when it starts.
func (m *Member) Promote() error {
	if !exists(m.standbyMark()) || !m.Running() {
		return fmt.Errorf("%s is not a running standby", m)
	}
	_, err := m.server.replacePrimary(func(map[*Member]int64) *Member { return m })
	return err
}

// PromoteBeside makes this standby a second primary, and leaves the first as it is.
func (m *Member) PromoteBeside() error {
	return await(func(ctx context.Context) error { return m.scan(ctx, superuser, "SELECT FROM pg_promote()") })
}

func (s *Server) replacePrimary(choose func(received map[*Member]int64) *Member) (*Member, error) {
	p, ok := s.product.(*postgres)
	if !ok || !s.options.Cluster {
		return nil, fmt.Errorf("failing over: only in a cluster of PostgreSQL: %w", errors.ErrUnsupported)
	}
	deposed := p.primary(s)
	if err := deposed.Kill(); err != nil {
		return nil, err
	}
	if len(s.connected()) == 0 {
		return nil, errors.New("failing over: every standby is down or cut off")
	}
	received := map[*Member]int64{}
	for _, m := range s.members {
		if m.Running() && !m.frozen.Load() {
			if err := await(func(ctx context.Context) (err error) { received[m], err = m.received(ctx); return err }); err != nil {
				return nil, err
			}
		}
	}
	heir := choose(received)
	if err := p.promote(heir); err != nil {
		return nil, err
	}
	s.peers.heal(heir)
	defer s.peers.heal(deposed) // only once no standby would take what it sent last
	var errs []error
	for _, m := range s.members {
		if position, known := received[m]; !known || position > received[heir] {
			errs = append(errs, m.Kill(), os.RemoveAll(m.dataDir()))
		} else if m != heir {
			errs = append(errs, m.Restart())
		}
	}
	return deposed, errors.Join(errs...)
}

// received returns how far a standby's log goes, once no more of it can arrive.
func (m *Member) received(ctx context.Context) (position int64, err error) {
	const query = `SELECT EXISTS (SELECT FROM pg_stat_wal_receiver WHERE status = 'streaming'),
		(greatest(pg_last_wal_receive_lsn(), pg_last_wal_replay_lsn()) - '0/0')::bigint`
	var streams bool
	if err = m.scan(ctx, superuser, query, &streams, &position); err == nil && streams && !m.isolated() && !m.server.primary().isolated() {
		err = fmt.Errorf("%s still streams", m)
	}
	return position, err
}

func (p *postgres) promote(m *Member) error {
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	var promoted bool
	if err := m.scan(ctx, superuser, "SELECT pg_promote()", &promoted); err != nil || !promoted {
		return errors.Join(fmt.Errorf("%s was not promoted", m), err)
	}
	p.promoted.Store(m)
	return nil
}
