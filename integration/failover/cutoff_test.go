package failover

import (
	"slices"
	"strings"
	"time"

	"github.com/coord/coord/rig/testserver"
)

// holdersAreCutOff leaves holders talking to a member that has lost its peers,
// and that may go on answering them.
//
// One cut meets each holder at another moment after its renewal, because their
// timeouts differ and so do their periods. The timeouts span one ZooKeeper tick,
// since that server rounds an expiry up to a tick and would hide a holder that
// is late by less.
func holdersAreCutOff(s *scene, member *testserver.Member) {
	const holders = 24
	rivals := s.open(lasting, s.without(member)...)
	var contests []*contest
	for i := range holders {
		timeout := brief + tick*time.Duration(i)/holders
		contests = append(contests, s.contest(s.open(timeout, member.Addr()), rivals))
	}
	// The youngest lease, too, must rest on a renewal rather than on its creation.
	contests[holders-1].requireKept(time.Now())
	if s.Server.Kind() == testserver.ZooKeeper {
		// A follower reports its sessions' renewals every half tick. The worst
		// cut comes just before a report.
		awaitExtension(s, holders/4)
		time.Sleep(tick * 2 / 5)
	}

	s.isolate(member)
	for _, c := range contests {
		if err := c.hold.Err(); err != nil {
			s.Errorf("the hold on %s ended before the cut: %v", c.path, err)
		}
	}
	var spare []time.Duration
	for _, c := range contests {
		spare = append(spare, c.requireToldFirst().Round(time.Millisecond))
	}
	s.Logf("rivals acquired %v to %v after the holders' deadlines", slices.Min(spare), slices.Max(spare))

	s.Must(member.Heal())
	for _, c := range contests {
		_, err := c.holder.Mutex(c.path + "/again").Lock(s.Ctx)
		s.Must(err)
		s.Must(c.won.Err())
	}
}

// awaitExtension returns just after ZooKeeper's leader has put off the expiry of
// that many sessions.
func awaitExtension(s *scene, sessions int) {
	leader := s.leader()
	before := expiries(s, leader)
	s.Eventually("the leader to extend sessions", func() bool {
		extended := 0
		for id, at := range expiries(s, leader) {
			if at != before[id] {
				extended++
			}
		}
		return extended >= sessions
	})
}

// expiries returns when each session is due to expire, in the leader's words.
func expiries(s *scene, leader *testserver.Member) map[string]string {
	dump, err := leader.FourLetterWord(s.Ctx, "dump")
	s.Must(err)
	dump, _, _ = strings.Cut(dump, "ephemeral nodes dump")
	due, at := map[string]string{}, ""
	for line := range strings.Lines(dump) {
		if _, when, ok := strings.Cut(line, " expire at "); ok {
			at = when
		} else if strings.HasPrefix(line, "\t0x") {
			due[line] = at
		}
	}
	return due
}
