package security

import (
	"crypto/rand"
	"fmt"
	"strings"

	"github.com/go-zookeeper/zk"
	"github.com/hashicorp/consul/api"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/coord/coord/rig/testserver"
)

// An account is a user and password, or a Consul token.
type account struct {
	user, secret string
	// limit changes what the account may do with the keys of its namespace.
	limit func(access)
}

type access int

const (
	readWrite access = iota
	readOnly
	noAccess
)

// newAccount has the administrator make an account with the least rights for the scene's namespace.
func (s scene) newAccount() account {
	s.Helper()
	if s.kind() == testserver.Consul {
		return s.consulAccount(consulSessionRule + consulNodeRule)
	}
	// The password has characters that a URL must escape.
	a := account{user: "app" + strings.ToLower(rand.Text()[:8]), secret: rand.Text() + " @/?:%é"}
	if s.kind() == testserver.ZooKeeper {
		a.limit = s.zooKeeperUser(a)
	} else {
		a.limit = s.etcdUser(a)
	}
	a.limit(readWrite)
	return a
}

func (s scene) zooKeeperAdmin() *zk.Conn {
	admin, err := s.Server.ZooKeeperClient(s.Ctx)
	s.Must(err)
	s.Cleanup(admin.Close)
	return admin
}

func (s scene) zooKeeperUser(a account) func(access) {
	admin := s.zooKeeperAdmin()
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
	return func(to access) {
		rights := map[access]int32{readWrite: zk.PermCreate | zk.PermDelete | zk.PermRead, readOnly: zk.PermRead}
		setTree(s.Namespace, zk.DigestACL(rights[to], a.user, a.secret))
	}
}

func (s scene) etcdUser(a account) func(access) {
	admin, err := s.Server.EtcdClient()
	s.Must(err)
	s.Cleanup(func() { _ = admin.Close() })
	_, err = admin.RoleAdd(s.Ctx, a.user)
	s.Must(err)
	_, err = admin.UserAdd(s.Ctx, a.user, a.secret)
	s.Must(err)
	_, err = admin.UserGrantRole(s.Ctx, a.user, a.user)
	s.Must(err)
	return func(to access) {
		from := s.Namespace + "/"
		end := clientv3.GetPrefixRangeEnd(from)
		switch to {
		case readWrite:
			_, err = admin.RoleGrantPermission(s.Ctx, a.user, from, end, clientv3.PermissionType(clientv3.PermReadWrite))
		case readOnly:
			_, err = admin.RoleGrantPermission(s.Ctx, a.user, from, end, clientv3.PermissionType(clientv3.PermRead))
		case noAccess:
			_, err = admin.RoleRevokePermission(s.Ctx, a.user, from, end)
		}
		s.Must(err)
	}
}

const (
	consulSessionRule = `session "coord" { policy = "write" }` + "\n"
	consulNodeRule    = `node "coord" { policy = "write" }` + "\n"
)

// consulAccount makes a token with some rules, and one for the namespace's keys.
func (s scene) consulAccount(rules string) account {
	admin, err := s.Server.ConsulClient()
	s.Must(err)
	policy, _, err := admin.ACL().PolicyCreate(&api.ACLPolicy{Name: rand.Text()}, nil)
	s.Must(err)
	token, _, err := admin.ACL().TokenCreate(&api.ACLToken{Policies: []*api.ACLTokenPolicyLink{{ID: policy.ID}}}, nil)
	s.Must(err)
	a := account{secret: token.SecretID, limit: func(to access) {
		policy.Rules = rules
		if right, ok := map[access]string{readWrite: "write", readOnly: "read"}[to]; ok {
			policy.Rules += fmt.Sprintf("key_prefix %q { policy = %q }", s.Namespace[1:]+"/", right)
		}
		_, _, err := admin.ACL().PolicyUpdate(policy, nil)
		s.Must(err)
	}}
	a.limit(readWrite)
	return a
}
