package consul

import (
	"testing"

	"github.com/hashicorp/consul/api"

	"github.com/coord/coord"
	"github.com/coord/coord/rig/fixture"
	"github.com/coord/coord/rig/secured"
	"github.com/coord/coord/rig/testserver"
)

func TestConsulSpellingsWithTheDocumentedRights(t *testing.T) {
	t.Parallel()
	s := secured.New(t, secured.Shared(t, testserver.Consul))
	admin := s.URLOf(secured.Account{Secret: s.Server.Credentials().Token})
	admin.Path = ""
	outer := s.Connect(admin).Mutex(s.Namespace + secured.Path)

	hold := s.LockAsHolder(s.Connect(s.URLOf(s.NewAccount())), secured.Path)
	s.WantErr(fixture.ErrOf(outer.Lock(s.Ctx)), coord.ErrRefused)
	s.Must(hold.Release())

	s.Must(fixture.ErrOf(outer.Lock(s.Ctx)))
	a := s.ConsulAccount(secured.ConsulSessionRule + `key_prefix "_coord/lines` + s.Namespace + `/" { policy = "read" }` + "\n")
	s.WantErr(s.FirstError(s.URLOf(a)), coord.ErrRefused)
}

// Consul asks for the right to write a key before it checks that the key is absent.
func TestConsulLockOnAKeyThatMayNotBeWritten(t *testing.T) {
	t.Parallel()
	s := secured.New(t, secured.Shared(t, testserver.Consul))
	s.Connect(s.URLOf(s.NewAccount())) // It registers the node.
	withJobs := func(policy string) coord.Session {
		return s.Connect(s.URLOf(s.ConsulAccount(secured.ConsulSessionRule + aclRule(s, "key_prefix", "/jobs/", policy))))
	}
	for _, policy := range []string{"deny", "read"} {
		s.Must(s.LockAsHolder(withJobs(policy), secured.Path).Release())
	}

	admin := s.ConsulClient()
	stock, err := admin.LockOpts(&api.LockOptions{Key: s.Namespace[1:] + secured.Path})
	s.Must(err)
	s.Must(fixture.ErrOf(stock.Lock(s.Ctx.Done())))
	s.WantErr(fixture.ErrOf(withJobs("read").Mutex(secured.Path).Lock(s.Ctx)), coord.ErrRefused)
	s.Must(stock.Unlock())
}

func TestConsulAgentNamedCoordThatTheTokenMayNotSee(t *testing.T) {
	t.Parallel()
	s := secured.New(t, testserver.New(t, testserver.Consul, testserver.Options{Secure: true, Args: []string{"-node=coord"}}))
	s.WantErr(fixture.ErrOf(s.TryConnect(s.URLOf(s.ConsulAccount(secured.ConsulSessionRule)))), coord.ErrRefused)
}
