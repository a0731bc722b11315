package progress

import (
	"bytes"
	"testing"
	"time"
)

func TestDescribe(t *testing.T) {
	start := time.Now()
	old := timedSample{Sample{Left: 400, Partitions: 2}, start}
	for want, now := range map[string]Sample{
		"connecting": {},
		"20 MiB at 2.0 MiB/s, 25%, 300 offsets and 30s left":             {Bytes: 20 << 20, Done: 100, Left: 300, Partitions: 2},
		"20 MiB at 2.0 MiB/s, 500 offsets behind":                        {Bytes: 20 << 20, Done: 100, Left: 500, Partitions: 2},
		"20 MiB at 2.0 MiB/s, caught up":                                 {Bytes: 20 << 20, Done: 400, Partitions: 2},
		"1 of 2 partitions in trouble, 20 MiB at 2.0 MiB/s, lag unknown": {Bytes: 20 << 20, Done: 400, Partitions: 2, Troubled: 1},
	} {
		if got := describe(old, timedSample{now, start.Add(10 * time.Second)}); got != want {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}

func TestLogLinesGoAboveTheStatus(t *testing.T) {
	var screen bytes.Buffer
	line := NewLine(&screen)
	line.show("50%")
	_, _ = line.Write([]byte("news\n"))
	line.show("")
	if want := erase + "50%" + erase + "news\n50%" + erase; screen.String() != want {
		t.Errorf("got %q, want %q", &screen, want)
	}
}
