package history

import (
	"context"
	"slices"

	"github.com/coord/coord/internal/wait"
	"github.com/coord/coord/rig/testserver"
)

func (s *saboteur) kill(ctx context.Context)          { s.killOne(ctx, s.member()) }
func (s *saboteur) killAPIServer(ctx context.Context) { s.killOne(ctx, s.apiServer()) }

func (s *saboteur) killOne(ctx context.Context, m *testserver.Member) {
	if m != nil && s.must(m.Kill()) {
		_ = wait.Sleep(ctx, s.upTo(timeout/2))
		s.must(s.server.StartAll())
	}
}

func (s *saboteur) freeze(ctx context.Context)          { s.freezeOne(ctx, s.member()) }
func (s *saboteur) freezeAPIServer(ctx context.Context) { s.freezeOne(ctx, s.apiServer()) }

func (s *saboteur) freezeOne(ctx context.Context, m *testserver.Member) {
	if m != nil && s.must(m.Freeze()) {
		_ = wait.Sleep(ctx, s.upTo(2*timeout))
		s.must(m.Thaw())
	}
}

func (s *saboteur) isolate(ctx context.Context) {
	if m := s.member(); m != nil && s.must(m.Isolate()) {
		_ = wait.Sleep(ctx, timeout/2+s.upTo(2*timeout))
		s.must(m.Heal())
	}
}

// failOver promotes a standby of PostgreSQL, and brings the old primary back as one.
func (s *saboteur) failOver(ctx context.Context) {
	if _, err := s.server.Failover(); s.must(err) && s.must(s.server.StartAll()) {
		s.must(s.server.EndWait(context.WithoutCancel(ctx)))
	}
}

// isolateAndFailOver first lets the primary commit what no standby will ever have.
// Others can read such a commit as soon as its wait for a standby is cancelled.
func (s *saboteur) isolateAndFailOver(ctx context.Context) {
	if primary, err := s.server.Leader(); s.must(err) && s.must(primary.Isolate()) {
		_ = wait.Sleep(ctx, s.upTo(timeout))
		s.failOver(ctx)
	}
}

// member picks one of those that keep the data: the leader half of the time.
func (s *saboteur) member() *testserver.Member {
	store := s.server.Store()
	leader, err := store.Leader()
	if !s.must(err) || s.oneIn(2) {
		return leader
	}
	followers := slices.DeleteFunc(store.Members(), func(m *testserver.Member) bool { return m == leader })
	return followers[s.dice.IntN(len(followers))]
}

func (s *saboteur) apiServer() *testserver.Member {
	members := s.server.Members()
	return members[s.dice.IntN(len(members))]
}
