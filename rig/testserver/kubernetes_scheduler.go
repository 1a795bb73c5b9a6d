package testserver

import (
	"context"
	"crypto/rand"
	"net/http"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"time"
)

// A Scheduler is a kube-scheduler, and so a real contender in client-go's election.
type Scheduler struct {
	process *process
	logFile string
}

// StartScheduler starts one that contends for a Lease in the sessions' Kubernetes namespace.
// The caller must kill it.
func (s *Server) StartScheduler(lease string, args ...string) (*Scheduler, error) {
	binary, err := KubeScheduler.Find()
	if err != nil {
		return nil, err
	}
	cmd := exec.Command(binary, append([]string{
		"--kubeconfig=" + s.Kubeconfig(), "--secure-port=0", "--vmodule=leaderelection=4",
		"--leader-elect-resource-namespace=" + Account, "--leader-elect-resource-name=" + lease,
	}, args...)...)
	k := &Scheduler{logFile: s.members[0].file("scheduler-" + rand.Text() + ".log")}
	k.process, err = startProcess(cmd, k.logFile)
	return k, err
}

// Stop has it release the Lease, and waits until it has ended.
func (k *Scheduler) Stop() error { return k.process.end(syscall.SIGTERM) }

// Kill ends it with no release. It is safe to repeat.
func (k *Scheduler) Kill() error { return k.process.end(os.Kill) }

// Refusals returns how often it has found the Lease taken.
func (k *Scheduler) Refusals() int { return k.count("lock is held by") }

// HasLed reports whether it has ever acquired the Lease.
func (k *Scheduler) HasLed() bool { return k.count("successfully acquired lease") > 0 }

func (k *Scheduler) count(phrase string) int {
	log, _ := os.ReadFile(k.logFile) // A test that waits for it fails.
	return strings.Count(strings.ToLower(string(log)), phrase)
}

// A LeaseSpec is what client-go's election keeps in a Lease.
type LeaseSpec struct {
	HolderIdentity         string
	AcquireTime, RenewTime time.Time
}

// Lease reads one in the sessions' Kubernetes namespace. An absent one is the zero value.
func (s *Server) Lease(ctx context.Context, name string) (LeaseSpec, error) {
	var lease struct{ Spec LeaseSpec }
	err := s.API(ctx, http.MethodGet, LeasesPath(Account)+"/"+name, nil, &lease)
	return lease.Spec, unlessMissing(err)
}
