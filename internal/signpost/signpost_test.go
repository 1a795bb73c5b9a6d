package signpost_test

import (
	"bytes"
	"errors"
	"reflect"
	"testing"

	"github.com/coord/coord/driver"
	"github.com/coord/coord/internal/address"
	"github.com/coord/coord/internal/port"
	"github.com/coord/coord/internal/signpost"
)

// stored is a signpost as servers have it. Every later release must read it so.
const stored = `{"format":1,"numbering":{"base":443,"mark":36,"offset":8},` +
	`"arrival":{"id":"A","stage":"prepared","from":{"scheme":"zk","hosts":["a","b:2181"],"namespace":"/app"},"to":{},"began":7,"attempt":9,"numbering":{"base":1}},` +
	`"departure":{"id":"B","stage":"moved","from":{},"to":{}}}`

func TestTheStoredFormat(t *testing.T) {
	want := signpost.Post{
		Format: 1, Version: 5, Numbering: port.Numbering{Base: 443, Mark: 36, Offset: 8},
		Arrival: signpost.Move{
			ID: "A", Stage: signpost.Prepared, From: signpost.Place{Scheme: "zk", Hosts: []string{"a", "b:2181"}, Namespace: "/app"},
			Began: 7, Attempt: 9, Numbering: port.Numbering{Base: 1},
		},
		Departure: signpost.Move{ID: "B", Stage: signpost.Moved},
	}
	got, err := signpost.Parse(driver.Signpost{Data: []byte(stored), Version: 5})
	if err != nil || !reflect.DeepEqual(got, want) || string(want.Stored().Data) != stored {
		t.Errorf("it is read as %+v with the error %v, and written as %s", got, err, want.Stored().Data)
	}
	const pass, check = `{"owner":"host:1 (app)","moving":true}`, `{"pass":3,"move":"A","trouble":"why"}`
	if got := signpost.Decode[signpost.Pass]([]byte(pass)).Data(); string(got) != pass {
		t.Errorf("a pass comes back as %s", got)
	}
	if got := signpost.Decode[signpost.Check]([]byte(check)).Data(); string(got) != check {
		t.Errorf("a check comes back as %s", got)
	}
}

func TestWhatIsNotUnderstoodIsRefused(t *testing.T) {
	for _, data := range []string{
		``, `null`, `{}`, `{"format":2}`, `{"format":1,"departure":{"stage":"later"}}`, `{"format":1,"arrival":{"stage":"moved"}}`,
		`{"format":1,"numbering":{"offset":-1}}`, `{"format":1,"numbering":{"base":18446744073709551615}}`, stored[:100],
	} {
		if post, err := signpost.Parse(driver.Signpost{Data: []byte(data), Version: 1}); !errors.Is(err, driver.ErrRefused) {
			t.Errorf("%s is read as %+v, with the error %v", data, post, err)
		}
	}
}

func TestAPlaceIsItsOwnURL(t *testing.T) {
	for _, namespace := range []string{"", "/app", "/a to b", "/50%", "/a?b#c@d", "/app,b/app"} {
		place := signpost.Place{Scheme: "zk", Hosts: []string{"a", "[::1]:2181"}, Namespace: namespace}
		if u, err := address.Parse(place.String()); err != nil || u.Namespace != namespace || !reflect.DeepEqual(u.Hosts, place.Hosts) {
			t.Errorf("%s is read as %+v, with the error %v", place, u, err)
		}
	}
}

// FuzzParse checks that what is accepted is written again as it was understood.
func FuzzParse(f *testing.F) {
	f.Add([]byte(stored))
	f.Fuzz(func(t *testing.T, data []byte) {
		post, err := signpost.Parse(driver.Signpost{Data: data, Version: 1})
		if err != nil {
			return
		}
		again, err := signpost.Parse(post.Stored())
		if err != nil || !bytes.Equal(again.Stored().Data, post.Stored().Data) {
			t.Fatalf("%q was read as %+v, and then as %+v with the error %v", data, post, again, err)
		}
	})
}
