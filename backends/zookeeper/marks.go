package zookeeper

import (
	"context"
	"errors"
	"slices"

	"github.com/go-zookeeper/zk"

	"github.com/coord/coord/driver"
)

// The server does not say which nodes are containers, or which client made a node. So we say
// it in the node's ACL, with an entry that gives no rights. That is written with the node, and
// costs no request. The scheme is ip, since a server can be set to refuse digest.
var (
	// ownMark is on our nodes and entries, none of which is a container.
	ownMark = zk.ACL{Scheme: "ip", ID: "0.0.0.0"}
	// containerMark is on our containers.
	containerMark = zk.ACL{Scheme: "ip", ID: "0.0.0.1"}
)

func unmarked(acl []zk.ACL) []zk.ACL {
	return slices.DeleteFunc(slices.Clone(acl), func(a zk.ACL) bool { return a == ownMark || a == containerMark })
}

func marked(acl []zk.ACL, mark zk.ACL) []zk.ACL { return append(unmarked(acl), mark) }

// ownACL returns the ACL of a new node or entry.
func (c *conn) ownACL() []zk.ACL { return marked(c.acl(), ownMark) }

// markPersistent raises the ACL version of a new, empty node. That tells it from a lock's
// container in a listing, which shows no ACL. If it fails, the node may be taken for one.
func (l *lease) markPersistent(ctx context.Context, path string) {
	l.raiseACLVersion(ctx, path, l.ownACL())
}

func (l *lease) raiseACLVersion(ctx context.Context, path string, acl []zk.ACL) {
	_ = l.do(ctx, small, nil, func() error {
		_, err := l.client.SetACL(path, acl, 0)
		return err
	})
}

// isUntouchedContainer reports whether coord made a node as a container, and nobody has changed its data or its ACL.
func (o outline) isUntouchedContainer() bool {
	return o.has(containerMark) && o.Version == 0 && o.Aversion == 0 && o.DataLength == 0
}

func isMarked(stat *zk.Stat) bool { return stat.Aversion == 1 }

// wasMadePersistent is isMarked for a node whose ACL may have been edited since, as in a rotation.
func (l *lease) wasMadePersistent(ctx context.Context, full string, stat *zk.Stat) (bool, error) {
	if stat.Aversion <= 1 {
		return isMarked(stat), nil
	}
	node, err := l.readOutline(ctx, full)
	return node.has(ownMark), err
}

// mayHaveMarked tells markPersistent from another client's change of a container's ACL, which
// leaves the same version. The former keeps the ACL that the node was made with. A node that
// has never had a child gets the benefit of the doubt, since operators prepare nodes in this way.
func (c *conn) mayHaveMarked(node outline) bool {
	return isMarked(node.Stat) && (node.Cversion == 0 || c.isSteadyACL(node.acl) || slices.Equal(node.acl, zk.WorldACL(zk.PermAll)))
}

// isSteadyACL reports whether the session would give an ACL to a node outside a rotation. One that
// names several passwords is the operator's work, who edits the ACLs of containers too.
func (c *conn) isSteadyACL(acl []zk.ACL) bool {
	if !c.private {
		return slices.Equal(acl, c.acl())
	}
	return len(acl) > 0 && slices.Contains(c.keys.owners(), acl[0]) && slices.Equal(acl[1:], c.fixedACL)
}

// An outline is all of a node but its data and its children.
type outline struct {
	*zk.Stat
	acl []zk.ACL
}

func (o outline) has(mark zk.ACL) bool { return slices.Contains(o.acl, mark) }

// readOutline leaves out an ACL that it may not read.
func (l *lease) readOutline(ctx context.Context, full string) (outline, error) {
	var o outline
	err := l.do(ctx, small, nil, l.getACL(full, &o.acl, &o.Stat))
	if errors.Is(err, driver.ErrDenied) {
		err = l.do(ctx, small, nil, l.stat(full, &o.Stat))
	}
	if err != nil {
		return outline{}, err
	}
	return o, nil
}
