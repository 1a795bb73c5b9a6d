package queue

import (
	"bytes"
	"testing"
	"time"
)

func FuzzDecode(f *testing.F) {
	whole := encode([]byte("hi"), nil, []byte("\x02"))
	for n := range len(whole) + 1 {
		f.Add(whole[:n])
	}
	f.Add([]byte(header + "\x01\xff\xff\xff\xff\x02"))
	f.Add([]byte(header + "\x02\x02"))
	f.Fuzz(func(t *testing.T, data []byte) {
		items, err := decode(data)
		if err == nil && !bytes.Equal(encode(items...), data) {
			t.Errorf("%q decodes to %q", data, items)
		}
		if items, err = decode(encode(data)); err != nil || len(items) != 1 || !bytes.Equal(items[0], data) {
			t.Errorf("%q came back as %q, with the error %v", data, items, err)
		}
	})
}

func TestDueTimeIsRoundedUp(t *testing.T) {
	for nanos, want := range map[int64]int64{5e6: 5, 5e6 + 1: 6, 0: 1, -5e6: 1} {
		if got := dueOf(prefix + dueTag(time.Unix(0, nanos)) + "0000000000"); got != want {
			t.Errorf("%d ns is due at %d ms, want %d", nanos, got, want)
		}
	}
}
