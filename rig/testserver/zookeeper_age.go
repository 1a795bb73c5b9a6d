package testserver

import (
	"encoding/binary"
	"hash/adler32"
	"os"
	"path/filepath"
)

// ZooKeeperUndigested is the argument that [Server.AgeZooKeeper] needs in [Options].
const ZooKeeperUndigested = "-Dzookeeper.digest.enabled=false"

// AgeZooKeeper restarts a single ZooKeeper as if it had served billions of writes. Numbers has
// full paths. A node that has been set gets its number as its version. The create of any other
// node takes its parent's sequence to that number. Writes in transactions are passed over.
func (s *Server) AgeZooKeeper(numbers map[string]uint32) error {
	m := s.members[0]
	if err := m.Kill(); err != nil {
		return err
	}
	logs, err := filepath.Glob(filepath.Join(m.dataDir(), "version-2", "log.*"))
	if err != nil {
		return err
	}
	for _, file := range logs {
		content, err := os.ReadFile(file)
		if err != nil {
			return err
		}
		renumber(content, numbers)
		if err := os.WriteFile(file, content, 0o600); err != nil {
			return err
		}
	}
	return m.Start()
}

// renumber edits a transaction log. A record has a checksum, a length, a transaction and
// one more byte. Without a digest, a create and a set each end in the number to replace.
func renumber(log []byte, numbers map[string]uint32) {
	const fileHeader, recordHeader, kindAt, pathAt, create, set = 16, 12, 28, 36, 1, 5
	latest := map[string][]byte{}
	for rest := log[fileHeader:]; len(rest) > recordHeader; {
		size := binary.BigEndian.Uint32(rest[8:])
		if size == 0 {
			break
		}
		record, txn := rest[:recordHeader+size], rest[recordHeader:][:size]
		if kind := binary.BigEndian.Uint32(txn[kindAt:]); kind == create || kind == set {
			latest[string(txn[pathAt:][:binary.BigEndian.Uint32(txn[pathAt-4:])])] = record
		}
		rest = rest[len(record)+1:]
	}
	for path, number := range numbers {
		if record := latest[path]; record != nil {
			binary.BigEndian.PutUint32(record[len(record)-4:], number)
			binary.BigEndian.PutUint64(record, uint64(adler32.Checksum(record[recordHeader:])))
		}
	}
}
