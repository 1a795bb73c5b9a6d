package failover

import (
	"testing"
	"time"

	"github.com/coord/coord/rig/testserver"
)

// tick is ZooKeeper's. The short sessions here last two, the least that it grants.
const tick = time.Second

// services are the kinds whose members elect a leader, and take any client.
var services = append(testserver.Kinds(), testserver.Etcd34)

// eachCluster runs a test on a new cluster of each kind, one at a time.
func eachCluster(t *testing.T, kinds []testserver.Kind, test func(*testing.T, *testserver.Server)) {
	for _, kind := range kinds {
		t.Run(kind.String(), func(t *testing.T) {
			test(t, testserver.New(t, kind, testserver.Options{Cluster: true, RaiseLimits: true, Tick: tick}))
		})
	}
}

// runner returns a function that runs a case on the cluster.
func runner(t *testing.T, cluster *testserver.Server) func(string, func(*scene)) {
	return func(name string, test func(*scene)) {
		t.Run(name, func(t *testing.T) { test(newScene(t, cluster)) })
	}
}

func TestCluster(t *testing.T) {
	eachCluster(t, services, func(t *testing.T, cluster *testserver.Server) {
		run := runner(t, cluster)
		run("CutOff/Follower", func(s *scene) { holdersAreCutOff(s, s.follower()) })
		run("CutOff/Leader", func(s *scene) { holdersAreCutOff(s, s.leader()) })
		run("CutOff/Return", leaseReturnsToADeposedLeader)
		run("CutOff/Signpost", deposedLeaderShowsNoSignpost)
		run("LeaderKilled", leaderIsKilled)
		run("RollingRestart", membersRestartInTurn)
		run("Failover/Addresses", addressesFail)
		run("Failover/MemberCutOff", sessionLeavesACutOffMember)
		if cluster.Kind() == testserver.Consul {
			run("AgentRestart", agentRestarts)
		}
	})
}
