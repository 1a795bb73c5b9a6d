package zookeeper

import (
	"context"
	"errors"
	"strings"
	"testing"

	"github.com/coord/coord"
	"github.com/coord/coord/rig/fixture"
	"github.com/coord/coord/rig/testserver"
)

func TestCuratorMutex(t *testing.T) {
	t.Parallel()
	s := newScene(t, unreaped(t))
	s.ExcludeEachOther(path, s.curator().party("lock", path, "mutex"), s.Ours(s.OpenWith().Mutex(path).Lock))
}

// Our neighbours on one session hand over without asking the server, and must not pass Curator by.
func TestCuratorKeepsItsPlaceAmongOurs(t *testing.T) {
	t.Parallel()
	s := newScene(t, unreaped(t))
	ours, theirs := s.Ours(s.OpenWith().Mutex(path).Lock), s.curator().party("lock", path, "mutex")
	var line []*fixture.Attempt
	for _, p := range []fixture.Party{ours, ours, theirs, ours} {
		line = append(line, s.Start(p))
		s.AwaitEntries(path, len(line))
	}
	for i, holder := range line {
		holder.MustSucceed()
		for _, waiter := range line[i+1:] {
			waiter.MustWait()
		}
		holder.MustRelease()
	}
	s.Compete(1, ours, ours, theirs)
}

func TestCuratorHandsOverWhenItsSessionEnds(t *testing.T) {
	t.Parallel()
	s := newScene(t, unreaped(t))
	java, mutex := s.curator(), s.OpenWith().Mutex(path)
	java.do("lock", path, "mutex")
	if _, err := mutex.TryLock(s.Ctx); !errors.Is(err, coord.ErrLocked) {
		t.Fatalf("TryLock: %v, want ErrLocked", err)
	}
	s.AwaitEntries(path, 1)
	waiter := s.Start(s.Ours(mutex.Lock))
	s.AwaitEntries(path, 2)
	java.do("close")
	waiter.MustSucceed()
}

// path has a parent, which whoever comes first must make.
const path = "/jobs/billing"

// unreaped returns a shared server that keeps empty parents. Curator can fail when one is reaped under it.
func unreaped(t *testing.T) *testserver.Server {
	return testserver.SharedWith(t, testserver.ZooKeeper, testserver.Options{Args: []string{"-Dznode.container.checkIntervalMs=3600000"}})
}

const ourID, theirID = "go 東京", "java Zürich"

func (s scene) latch(session coord.Session) fixture.Party {
	return func() (func() error, error) {
		latch, err := coord.NewLeaderLatch(session, path, coord.LatchConfig{ID: ourID})
		if err != nil {
			return nil, err
		}
		_, err = latch.Await(s.Ctx)
		return latch.Close, err
	}
}

func (s scene) selector(session coord.Session) fixture.Party {
	return func() (func() error, error) {
		leading := make(chan struct{})
		selector, err := coord.NewLeaderSelector(session, path, coord.SelectorConfig{
			ID:   ourID,
			Lead: func(ctx context.Context, _ coord.Hold) { close(leading); <-ctx.Done() },
		})
		if err != nil {
			return nil, err
		}
		select {
		case <-leading:
			return selector.Close, nil
		case <-s.Ctx.Done():
			return nil, s.Ctx.Err()
		}
	}
}

func (s scene) participants(election coord.Election) string {
	s.Helper()
	participants, err := election.Participants(s.Ctx)
	s.Must(err)
	var ids []string
	for _, p := range participants {
		ids = append(ids, p.ID)
	}
	return strings.Join(ids, ",")
}

func TestCuratorElections(t *testing.T) {
	t.Parallel()
	campaign := func(opts ...coord.ElectionOption) func(scene, coord.Session) fixture.Party {
		return func(s scene, session coord.Session) fixture.Party {
			return s.Candidate(session.Election(path, opts...), ourID)
		}
	}
	for _, test := range []struct {
		name, recipe string
		ours         func(scene, coord.Session) fixture.Party
	}{
		{"LeaderLatch", "latch", scene.latch},
		{"LeaderSelector", "selector", scene.selector},
		{"Campaign", "latch", campaign()},
		{"CampaignWithLockMarker", "selector", campaign(coord.WithLockMarker())},
	} {
		t.Run(test.name, func(t *testing.T) {
			t.Parallel()
			s := newScene(t, unreaped(t))
			session, reader := s.OpenWith(), s.curator()
			ours, theirs := test.ours(s, session), s.curator().party(test.recipe, path, theirID)
			s.ExcludeEachOther(path, theirs, ours)

			bothSee := func(first, second string) {
				t.Helper()
				s.AwaitEntries(path, 2)
				fixture.Equal(t, "the leader, to us", s.Leader(session.Election(path)), first)
				fixture.Equal(t, "the leader, to Curator", reader.do(test.recipe+".leader", path), first)
				fixture.Equal(t, "the candidates, to us", s.participants(session.Election(path)), first+","+second)
				fixture.Equal(t, "the candidates, to Curator", reader.do(test.recipe+".participants", path), first+","+second)
			}
			leader := s.Start(ours).MustSucceed()
			follower := s.Start(theirs)
			bothSee(ourID, theirID)
			leader.MustRelease()
			follower.MustSucceed()
			s.Start(ours)
			bothSee(theirID, ourID)
		})
	}
}

// Curator's getLeader throws on a node whose data is null rather than empty.
func TestCuratorReadsAnEmptyID(t *testing.T) {
	t.Parallel()
	s := newScene(t, unreaped(t))
	s.Start(s.Candidate(s.OpenWith().Election(path), "")).MustSucceed()
	fixture.Equal(t, "the leader", s.curator().do("latch.leader", path), "")
}
