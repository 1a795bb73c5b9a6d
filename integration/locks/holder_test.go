//go:build unix

package locks

import (
	"bufio"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"strconv"
	"testing"

	"github.com/coord/coord"
	"github.com/coord/coord/rig/fixture"
	"github.com/coord/coord/rig/testserver"
)

const (
	lockPath = "/billing"
	nodePath = "/invoice"

	// With these set, the test binary is a holder.
	urlVariable      = "COORD_TEST_HOLDER_URL"
	resourceVariable = "COORD_TEST_HOLDER_RESOURCE"
)

func TestMain(m *testing.M) {
	url := os.Getenv(urlVariable)
	if url == "" {
		fixture.Main(m)
	}
	if err := holdAndWork(url, os.Getenv(resourceVariable)); err != nil {
		fmt.Fprintln(os.Stderr, "holder:", err)
		os.Exit(1)
	}
}

// An outcome is what came of a holder's piece of work. Each error is "ok",
// "lost" for ErrLost, or its text.
type outcome struct {
	Token    uint64
	Err      string // the hold's, before anything else
	Write    string // of a write with IfHeld
	Accepted bool   // by the fenced resource
}

func describe(err error) string {
	switch {
	case err == nil:
		return "ok"
	case errors.Is(err, coord.ErrLost):
		return "lost"
	}
	return err.Error()
}

// work writes whatever Err says, as a holder does that was paused just after asking.
func work(ctx context.Context, session coord.Session, hold coord.Hold, resource string) (outcome, error) {
	o := outcome{Err: describe(hold.Err()), Token: hold.Token()}
	token := strconv.FormatUint(o.Token, 10)
	_, err := session.Nodes().Set(ctx, nodePath, []byte(token), coord.IfHeld(hold))
	o.Write = describe(err)
	reply, err := http.Post(resource+"/"+token, "", nil)
	if err != nil {
		return o, err
	}
	o.Accepted = reply.StatusCode == http.StatusOK
	return o, reply.Body.Close()
}

// holdAndWork takes the lock, and works once for each line of its input.
func holdAndWork(url, resource string) error {
	ctx := context.Background()
	session, err := coord.Open(ctx, url)
	if err != nil {
		return err
	}
	defer session.Close()
	hold, err := session.Mutex(lockPath).Lock(ctx)
	if err != nil {
		return err
	}
	for lines := bufio.NewScanner(os.Stdin); lines.Scan(); {
		o, err := work(ctx, session, hold, resource)
		if err = errors.Join(err, json.NewEncoder(os.Stdout).Encode(o)); err != nil {
			return err
		}
	}
	return nil
}

// A holder is a process that runs holdAndWork.
type holder struct {
	*os.Process
	orders   io.Writer
	outcomes *json.Decoder
}

// startHolder starts a process that is killed when the test ends.
func startHolder(f *fixture.Fixture, url, resource string) *holder {
	self, err := os.Executable()
	f.Must(err)
	cmd := exec.CommandContext(f.Ctx, self)
	cmd.Env = append(testserver.CleanEnv(), urlVariable+"="+url, resourceVariable+"="+resource)
	cmd.Stderr = f.Output()
	orders, err := cmd.StdinPipe()
	f.Must(err)
	outcomes, err := cmd.StdoutPipe()
	f.Must(err)
	f.Must(cmd.Start())
	f.Cleanup(func() { _ = cmd.Wait() }) // It always ends by a signal.
	return &holder{cmd.Process, orders, json.NewDecoder(outcomes)}
}

func (h *holder) order(f *fixture.Fixture) {
	_, err := fmt.Fprintln(h.orders)
	f.Must(err)
}

func (h *holder) outcome(f *fixture.Fixture) (o outcome) {
	f.Must(h.outcomes.Decode(&o))
	return o
}
