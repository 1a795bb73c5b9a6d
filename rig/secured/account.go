package secured

import (
	"crypto/rand"
	"fmt"
	"strings"

	"github.com/go-zookeeper/zk"
	"github.com/hashicorp/consul/api"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/coord/coord/rig/testserver"
)

// An Account is a user and password, or a Consul token.
type Account struct {
	User, Secret string
	// Limit changes what the account may do with the keys of its namespace.
	Limit func(Access)
}

// Access is what an account may do with the keys of its namespace.
type Access int

// The kinds of access.
const (
	ReadWrite Access = iota
	ReadOnly
	NoAccess
)

// NewAccount has the administrator make an account with the least rights for the scene's namespace.
func (s Scene) NewAccount() Account {
	s.Helper()
	if s.Server.Kind() == testserver.Consul {
		return s.ConsulAccount(ConsulSessionRule + ConsulNodeRule)
	}
	// The password has characters that a URL must escape.
	a := Account{User: "app" + strings.ToLower(rand.Text()[:8]), Secret: rand.Text() + " @/?:%é"}
	if s.Server.Kind() == testserver.ZooKeeper {
		a.Limit = s.zooKeeperUser(a)
	} else {
		a.Limit = s.etcdUser(a)
	}
	a.Limit(ReadWrite)
	return a
}

func (s Scene) zooKeeperUser(a Account) func(Access) {
	admin := s.ZooKeeperClient()
	_, err := admin.Create(s.Namespace, nil, zk.FlagPersistent, zk.AuthACL(zk.PermAll))
	s.Must(err)
	var setTree func(string, []zk.ACL) // ACLs are not inherited
	setTree = func(path string, acl []zk.ACL) {
		_, err := admin.SetACL(path, acl, -1)
		s.Must(err)
		children, _, err := admin.Children(path)
		s.Must(err)
		for _, child := range children {
			setTree(path+"/"+child, acl)
		}
	}
	return func(to Access) {
		rights := map[Access]int32{ReadWrite: zk.PermCreate | zk.PermDelete | zk.PermRead, ReadOnly: zk.PermRead}
		setTree(s.Namespace, zk.DigestACL(rights[to], a.User, a.Secret))
	}
}

func (s Scene) etcdUser(a Account) func(Access) {
	admin, err := s.Server.EtcdClient()
	s.Must(err)
	s.Cleanup(func() { _ = admin.Close() })
	_, err = admin.RoleAdd(s.Ctx, a.User)
	s.Must(err)
	_, err = admin.UserAdd(s.Ctx, a.User, a.Secret)
	s.Must(err)
	_, err = admin.UserGrantRole(s.Ctx, a.User, a.User)
	s.Must(err)
	return func(to Access) {
		from := s.Namespace + "/"
		end := clientv3.GetPrefixRangeEnd(from)
		switch to {
		case ReadWrite:
			_, err = admin.RoleGrantPermission(s.Ctx, a.User, from, end, clientv3.PermissionType(clientv3.PermReadWrite))
		case ReadOnly:
			_, err = admin.RoleGrantPermission(s.Ctx, a.User, from, end, clientv3.PermissionType(clientv3.PermRead))
		case NoAccess:
			_, err = admin.RoleRevokePermission(s.Ctx, a.User, from, end)
		}
		s.Must(err)
	}
}

// Rules of a Consul policy, which let a token make sessions and register their node.
const (
	ConsulSessionRule = `session "coord" { policy = "write" }` + "\n"
	ConsulNodeRule    = `node "coord" { policy = "write" }` + "\n"
)

// ConsulAccount makes a token with some rules, and one for the namespace's keys.
func (s Scene) ConsulAccount(rules string) Account {
	admin := s.ConsulClient()
	policy, _, err := admin.ACL().PolicyCreate(&api.ACLPolicy{Name: rand.Text()}, nil)
	s.Must(err)
	token, _, err := admin.ACL().TokenCreate(&api.ACLToken{Policies: []*api.ACLTokenPolicyLink{{ID: policy.ID}}}, nil)
	s.Must(err)
	a := Account{Secret: token.SecretID, Limit: func(to Access) {
		policy.Rules = rules
		if right, ok := map[Access]string{ReadWrite: "write", ReadOnly: "read"}[to]; ok {
			policy.Rules += fmt.Sprintf("key_prefix %q { policy = %q }", s.Namespace[1:]+"/", right)
		}
		_, _, err := admin.ACL().PolicyUpdate(policy, nil)
		s.Must(err)
	}}
	a.Limit(ReadWrite)
	return a
}
