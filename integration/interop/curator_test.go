package interop

import (
	"context"
	"errors"
	"strings"
	"testing"

	"github.com/coord/coord"
	"github.com/coord/coord/rig/testserver"
)

func TestCuratorMutex(t *testing.T) {
	s := newScene(t, testserver.ZooKeeper)
	s.excludeEachOther(s.curator().party("lock", path, "mutex"), s.ours(s.open().Mutex(path).Lock))
}

// Our neighbours on one session hand over without asking the server, and must not pass Curator by.
func TestCuratorKeepsItsPlaceAmongOurs(t *testing.T) {
	s := newScene(t, testserver.ZooKeeper)
	ours, theirs := s.ours(s.open().Mutex(path).Lock), s.curator().party("lock", path, "mutex")
	var line []*attempt
	for _, p := range []party{ours, ours, theirs, ours} {
		line = append(line, s.start(p))
		s.awaitEntries(path, len(line))
	}
	for i, holder := range line {
		holder.mustSucceed()
		for _, waiter := range line[i+1:] {
			waiter.mustWait()
		}
		holder.mustRelease()
	}
	s.compete(1, ours, ours, theirs)
}

func TestCuratorHandsOverWhenItsSessionEnds(t *testing.T) {
	s := newScene(t, testserver.ZooKeeper)
	java, mutex := s.curator(), s.open().Mutex(path)
	java.do("lock", path, "mutex")
	if _, err := mutex.TryLock(s.Ctx); !errors.Is(err, coord.ErrLocked) {
		t.Fatalf("TryLock: %v, want ErrLocked", err)
	}
	s.awaitEntries(path, 1)
	waiter := s.start(s.ours(mutex.Lock))
	s.awaitEntries(path, 2)
	java.do("close")
	waiter.mustSucceed()
}

const ourID, theirID = "go 東京", "java Zürich"

func (s scene) latch(session coord.Session) party {
	return func() (func() error, error) {
		latch, err := coord.NewLeaderLatch(session, path, coord.LatchConfig{ID: ourID})
		if err != nil {
			return nil, err
		}
		_, err = latch.Await(s.Ctx)
		return latch.Close, err
	}
}

func (s scene) selector(session coord.Session) party {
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

func (s scene) leader(election coord.Election) string {
	s.Helper()
	leader, err := election.Leader(s.Ctx)
	s.Must(err)
	return leader.ID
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
	campaign := func(opts ...coord.ElectionOption) func(scene, coord.Session) party {
		return func(s scene, session coord.Session) party { return s.candidate(session.Election(path, opts...), ourID) }
	}
	for _, test := range []struct {
		name, recipe string
		ours         func(scene, coord.Session) party
	}{
		{"LeaderLatch", "latch", scene.latch},
		{"LeaderSelector", "selector", scene.selector},
		{"Campaign", "latch", campaign()},
		{"CampaignWithLockMarker", "selector", campaign(coord.WithLockMarker())},
	} {
		t.Run(test.name, func(t *testing.T) {
			s := newScene(t, testserver.ZooKeeper)
			session, reader := s.open(), s.curator()
			ours, theirs := test.ours(s, session), s.curator().party(test.recipe, path, theirID)
			s.excludeEachOther(theirs, ours)

			bothSee := func(first, second string) {
				t.Helper()
				s.awaitEntries(path, 2)
				equal(t, "the leader, to us", s.leader(session.Election(path)), first)
				equal(t, "the leader, to Curator", reader.do(test.recipe+".leader", path), first)
				equal(t, "the candidates, to us", s.participants(session.Election(path)), first+","+second)
				equal(t, "the candidates, to Curator", reader.do(test.recipe+".participants", path), first+","+second)
			}
			leader := s.start(ours).mustSucceed()
			follower := s.start(theirs)
			bothSee(ourID, theirID)
			leader.mustRelease()
			follower.mustSucceed()
			s.start(ours)
			bothSee(theirID, ourID)
		})
	}
}

// Curator's getLeader throws on a node whose data is null rather than empty.
func TestCuratorReadsAnEmptyID(t *testing.T) {
	s := newScene(t, testserver.ZooKeeper)
	s.start(s.candidate(s.open().Election(path), "")).mustSucceed()
	equal(t, "the leader", s.curator().do("latch.leader", path), "")
}
