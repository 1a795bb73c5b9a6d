package address_test

import (
	"slices"
	"testing"

	"github.com/coord/coord/internal/address"
)

func TestKeywordsCanBeASideOfAMove(t *testing.T) {
	sides := []string{"host=a password='x to zk://b'", `password=up\ to\ host=b host=a`, "host=a dbname=to", "host=a to = b", "zk://me:pw@a:2181/app"}
	for _, from := range sides {
		if got, err := address.Split(from); err != nil || !slices.Equal(got, []string{from}) {
			t.Errorf("%q is taken as %q, with the error %v", from, got, err)
		}
		for _, to := range sides {
			if got, err := address.Split(from + " to " + to); err != nil || !slices.Equal(got, []string{from, to}) {
				t.Errorf("%q to %q is taken as %q, with the error %v", from, to, got, err)
			}
		}
	}
	if got, err := address.Split("zk://me:up to host=b@a/app"); err != nil || len(got) != 1 {
		t.Errorf("a password is taken as %q, with the error %v", got, err)
	}
}
