package postgres

import (
	"fmt"
	"reflect"
	"testing"
)

func FuzzParseChange(f *testing.F) {
	f.Add("left 31381234869137 2f6a6f62")
	f.Add("left 31381234869137 2f6a6f62 31381234869138,31381234869140 00ff")
	f.Add("posted 0 ")
	f.Add("")
	f.Fuzz(func(t *testing.T, payload string) {
		c, err := parseChange(payload)
		if err != nil {
			return
		}
		text := fmt.Sprintf("%s %d %x", c.Event, c.Token, c.Key)
		if c.Text != "" {
			text = c.Text + " " + c.Signature
		}
		if c.signedWith([]byte("salt")) {
			t.Errorf("%q counts as signed", payload)
		}
		again, err := parseChange(text)
		if err != nil || !reflect.DeepEqual(again, c) || len(c.channels(nil)) == 0 {
			t.Errorf("%q is %+v, and then %+v with the error %v", payload, c, again, err)
		}
	})
}
