package signpost_test

import (
	"errors"
	"slices"
	"testing"

	"github.com/coord/coord/driver"
	"github.com/coord/coord/internal/signpost"
)

const storedNote = `{"format":1,"inside":["/app","/team/app"],"serial":1}`

// A command that knows nothing of notes finds one among the signposts inside its namespace.
func TestANoteIsStoredAsAnIdleSignpost(t *testing.T) {
	stored := signpost.Note{Inside: []string{"/app", "/team/app"}, Version: 1}.Stored()
	if post, err := signpost.Parse(stored); string(stored.Data) != storedNote || err != nil || !post.Idle() {
		t.Errorf("%s is read as %+v, with the error %v", stored.Data, post, err)
	}
}

func TestADamagedNoteIsRefused(t *testing.T) {
	for _, data := range []string{``, `{}`, `{"format":2}`, `{"format":1,"inside":["/"]}`, `{"format":1,"inside":["app"]}`, `{"format":1,"inside":["/app/"]}`} {
		if note, err := signpost.ParseNote(driver.Signpost{Data: []byte(data), Version: 1}); !errors.Is(err, driver.ErrRefused) {
			t.Errorf("%s is read as %+v, with the error %v", data, note, err)
		}
	}
}

func FuzzParseNote(f *testing.F) {
	f.Add([]byte(storedNote))
	f.Fuzz(func(t *testing.T, data []byte) {
		note, err := signpost.ParseNote(driver.Signpost{Data: data, Version: 1})
		if err != nil {
			return
		}
		if again, err := signpost.ParseNote(note.Stored()); err != nil || !slices.Equal(again.Inside, note.Inside) || again.Serial == note.Serial {
			t.Fatalf("%q was read as %+v, and then as %+v with the error %v", data, note, again, err)
		}
	})
}
