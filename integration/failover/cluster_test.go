package failover

import (
	"os"
	"testing"
	"time"

	"github.com/coord/coord/conformance"
	"github.com/coord/coord/rig/harness"
	"github.com/coord/coord/rig/testserver"
)

// tick is ZooKeeper's. The short sessions here last two, the least that it grants.
const tick = time.Second

// services are the kinds whose members elect a leader, and take any client.
var services = append(testserver.Kinds(), testserver.Etcd34)

// eachCluster runs a test on a new cluster of each kind, one at a time, if the
// environment variable is set.
func eachCluster(t *testing.T, variable string, kinds []testserver.Kind, test func(*testing.T, *testserver.Server)) {
	if os.Getenv(variable) == "" {
		t.Skipf("set %s=1 to run it", variable)
	}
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
	eachCluster(t, "COORD_CLUSTER", services, func(t *testing.T, cluster *testserver.Server) {
		run := runner(t, cluster)
		t.Run("Conformance", func(t *testing.T) { conformance.Run(t, harness.Server(cluster)) })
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
