package proto

import (
	"strings"
	"testing"
	"time"
)

func TestParseTime(t *testing.T) {
	now := time.Date(2026, 3, 1, 10, 20, 30, 0, time.FixedZone("", 2*60*60))
	for text, want := range map[string]string{
		"2h": "03-01 08:20:30", " 1d 2h ago": "02-28 08:20:30", "-90s": "03-01 10:19:00",
		"2 hours ago": "03-01 08:20:30", "1 day ago": "02-28 10:20:30", "10min": "03-01 10:10:30", "now": "03-01 10:20:30",
		"today": "03-01 00:00:00", "Yesterday": "02-28 00:00:00", "yesterday 14:30": "02-28 14:30:00",
		"9:05": "03-01 09:05:00", "2026-02-03": "02-03 00:00:00", "2026-02-03  04:05:06": "02-03 04:05:06",
		"2026-02-03t04:05:06.5z": "02-03 06:05:06", "2026-02-03 04:05:06+01:00": "02-03 05:05:06",
	} {
		if got, err := ParseTime(text, now); err != nil || got.In(now.Location()).Format("01-02 15:04:05") != want {
			t.Errorf("%q is %v (%v), want %s", text, got, err, want)
		}
	}
	for _, text := range []string{"", "2026", "1700000000", "03/01/2026", "2026-02-30", "soon", "1 month ago"} {
		if _, err := ParseTime(text, now); err == nil || !strings.Contains(err.Error(), "write 2h") {
			t.Errorf("%q gives the error %v, want one with examples", text, err)
		}
	}
}
