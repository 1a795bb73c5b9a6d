package testserver

import (
	"encoding/binary"
	"fmt"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
)

const canIsolate = true

func dieWithParent(cmd *exec.Cmd) {
	if cmd.SysProcAttr == nil {
		cmd.SysProcAttr = new(syscall.SysProcAttr)
	}
	// A change of user would clear this, but Go sets it afterwards.
	cmd.SysProcAttr.Pdeathsig = syscall.SIGKILL
}

// holdForks keeps this process from starting another until resume is called. A new process has a copy
// of each open socket until it runs its program, so a port could stay taken after its listener is closed.
func holdForks() (resume func()) {
	syscall.ForkLock.RLock()
	return syscall.ForkLock.RUnlock
}

// memoryDir returns a directory in memory if one has room; containers often get only 64 MiB.
func memoryDir() string {
	const dir, room = "/dev/shm", 1 << 30
	var stat syscall.Statfs_t
	if syscall.Statfs(dir, &stat) != nil || float64(stat.Bavail)*float64(stat.Bsize) < room {
		return os.TempDir()
	}
	return dir
}

// dialer returns the candidate whose process has the TCP connection from one address to another, if any.
func dialer(candidates []*Member, from, to netip.AddrPort) *Member {
	socket := socketName(from, to)
	for _, m := range candidates {
		descriptors, _ := filepath.Glob(fmt.Sprintf("/proc/%d/fd/*", m.PID()))
		for _, descriptor := range descriptors {
			if target, err := os.Readlink(descriptor); err == nil && target == socket {
				return m
			}
		}
	}
	return nil
}

// socketName returns a loopback connection's name as the links under /proc/PID/fd
// spell it. It asks for that one socket (see sock_diag(7)): reading /proc/net/tcp
// takes so long that the members which are not cut off miss their heartbeats.
func socketName(from, to netip.AddrPort) string {
	const sockDiagByFamily, inodeAt = 20, syscall.SizeofNlMsghdr + 68
	fd, err := syscall.Socket(syscall.AF_NETLINK, syscall.SOCK_DGRAM|syscall.SOCK_CLOEXEC, syscall.NETLINK_INET_DIAG)
	if err != nil {
		return ""
	}
	defer syscall.Close(fd)

	query := struct {
		syscall.NlMsghdr
		Family, Protocol uint8
		_                [6]byte
		Ports            [2][2]byte
		Addrs            [2][16]byte
		_                uint32
		NoCookie         int64
	}{Family: syscall.AF_INET, Protocol: syscall.IPPROTO_TCP, NoCookie: -1}
	query.NlMsghdr = syscall.NlMsghdr{Len: uint32(binary.Size(query)), Type: sockDiagByFamily, Flags: syscall.NLM_F_REQUEST}
	for i, end := range []netip.AddrPort{from, to} {
		binary.BigEndian.PutUint16(query.Ports[i][:], end.Port())
		copy(query.Addrs[i][:], end.Addr().Unmap().AsSlice())
	}
	request, _ := binary.Append(nil, binary.NativeEndian, query)
	if _, err := syscall.Write(fd, request); err != nil {
		return ""
	}
	reply := make([]byte, 512)
	if size, _ := syscall.Read(fd, reply); size < inodeAt+4 || binary.NativeEndian.Uint16(reply[4:]) != sockDiagByFamily {
		return ""
	}
	return fmt.Sprintf("socket:[%d]", binary.NativeEndian.Uint32(reply[inodeAt:]))
}
