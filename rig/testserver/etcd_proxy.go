package testserver

import (
	"context"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	clientv3 "go.etcd.io/etcd/client/v3"
	"go.uber.org/zap"
)

// NewEtcdProxy starts `etcd grpc-proxy` of a kind in front of some plain addresses,
// and returns its own once it serves. It ends with the test.
func NewEtcdProxy(tb testing.TB, kind Kind, endpoints ...string) string {
	tb.Helper()
	binary := map[Kind]Program{Etcd: EtcdBinary, Etcd34: Etcd34Binary}[kind].Need(tb)
	ports, err := claimPorts()
	skipOrFail(tb, err)
	tb.Cleanup(func() { _ = ports.release() })
	port, err := ports.take(1)
	skipOrFail(tb, err)

	addr, dir := local(port), tb.TempDir()
	logFile := filepath.Join(dir, "log")
	proxy, err := startProcess(exec.Command(binary, "grpc-proxy", "start", "--data-dir="+dir,
		"--listen-addr="+addr, "--advertise-client-url="+addr, "--endpoints="+strings.Join(endpoints, ",")), logFile)
	skipOrFail(tb, err)
	tb.Cleanup(func() {
		if !proxy.alive() {
			log, _ := os.ReadFile(logFile)
			tb.Errorf("the proxy has ended:\n%s", log[max(0, len(log)-4000):])
		}
		if err := proxy.end(os.Kill); err != nil {
			tb.Error(err)
		}
	})

	skipOrFail(tb, await(func(ctx context.Context) error {
		if !proxy.alive() {
			return errExited
		}
		client, err := clientv3.New(clientv3.Config{Endpoints: []string{addr}, Logger: zap.NewNop()})
		if err != nil {
			return err
		}
		defer client.Close()
		_, err = pb.NewKVClient(client.ActiveConnection()).Range(ctx, &pb.RangeRequest{Key: []byte("ready")}) // Get would wait to connect.
		return err
	}))
	return addr
}
