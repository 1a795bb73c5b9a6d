package zookeeper

import (
	"context"
	"slices"
	"strings"

	"github.com/go-zookeeper/zk"

	"github.com/coord/coord/driver"
)

// pinName comes after every entry, for Curator and for zk.Lock, which fails on a
// child that has no number.
const pinName = "_coord_keep__2147483647"

var errPinName = refused("the name " + pinName + " is reserved")

// createPin lets everyone read the pin, since Curator reads every child of a latch.
func createPin(path string) *zk.CreateRequest {
	return &zk.CreateRequest{Path: path + "/" + pinName, Data: []byte{}, Acl: zk.WorldACL(zk.PermRead)}
}

func deletePin(path string) *zk.DeleteRequest {
	return &zk.DeleteRequest{Path: path + "/" + pinName, Version: -1}
}

// maxRemakeBytes bounds the operations that bring a new node up to the old one's version and sequence.
const maxRemakeBytes = 512 << 10

// remakeOperations replace a childless node with a persistent one, in one transaction.
// That has the same ACL, version and sequence, which can only be counted up to.
func remakeOperations(path string, old outline, data []byte) ([]any, error) {
	isMasked := func(a zk.ACL) bool {
		return a.Scheme == "digest" && a.Perms != 0 && strings.HasSuffix(a.ID, ":x") // as shown without the admin right
	}
	if len(old.acl) == 0 || slices.ContainsFunc(old.acl, isMasked) {
		return nil, denied("making it persistent takes the admin right on it")
	}
	version, sequence := versionIn(old.Stat), sequenceIn(old.Stat)
	room := int64(maxRemakeBytes / (len(path) + 64))
	if version+2*sequence > room && old.has(containerMark) && old.NumChildren == 0 {
		sequence = 0 // The server was about to start it again anyway.
	}
	if version+2*sequence > room {
		return nil, refused("it has had too many writes or children to be made persistent")
	}
	create := &zk.CreateRequest{Path: path, Data: []byte{}, Acl: marked(old.acl, ownMark)}
	ops := []any{&zk.DeleteRequest{Path: path, Version: old.Version}, create}
	ops = append(ops, slices.Repeat([]any{createPin(path), deletePin(path)}, int(sequence))...)
	if version == 0 {
		create.Data = notNull(data)
		return ops, nil
	}
	ops = append(ops, slices.Repeat([]any{&zk.SetDataRequest{Path: path, Data: []byte{}, Version: -1}}, int(version-1))...)
	return append(ops, &zk.SetDataRequest{Path: path, Data: notNull(data), Version: -1}), nil
}

// shedPin remakes a node whose only child is its pin. If that fails, the pin goes on keeping it.
func (l *lease) shedPin(ctx context.Context, path string) {
	old, err := l.readOutline(ctx, path)
	if err != nil || old.NumChildren != 1 {
		return
	}
	var data []byte
	var stat *zk.Stat
	err = l.do(ctx, largeReply, nil, func() (err error) {
		data, stat, err = l.client.Get(path)
		return err
	})
	if err != nil || stat.Czxid != old.Czxid || stat.Version != old.Version {
		return
	}
	ops, err := remakeOperations(path, old, data)
	if err != nil {
		return
	}
	l.examined.forget(path)
	_, err = l.guarded(ctx, bulk(len(data)), driver.Condition{}, append([]any{deletePin(path)}, ops...)...)
	if err == nil && len(data) == 0 {
		l.raiseACLVersion(ctx, path, marked(old.acl, ownMark))
	}
}

// leaveLatch deletes a latch's entry. Curator would take a pin that is left behind for the
// leader, so the last entry sheds it. The look for a pin travels with the delete.
func (l *lease) leaveLatch(ctx context.Context, dir, name string) error {
	pinned := l.start(ctx, small, nil, l.stat(dir+"/"+pinName, new(*zk.Stat)))
	err := l.deleteEntry(ctx, dir+"/"+name)
	if err == nil && pinned.wait(ctx) == nil {
		l.shedPin(ctx, dir)
	}
	return err
}
