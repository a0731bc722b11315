package progress

import (
	"bytes"
	"testing"
	"time"
)

func TestDescribe(t *testing.T) {
	start := time.Now()
	first := timedSample{Sample: Sample{Left: 400, Partitions: 2}, at: start}

	for _, c := range []struct {
		tenSecondsLater Sample
		want            string
	}{
		{
			tenSecondsLater: Sample{},
			want:            "connecting",
		},
		{
			tenSecondsLater: Sample{Bytes: 20 << 20, Done: 100, Left: 300, Partitions: 2},
			want:            "20 MiB at 2.0 MiB/s, 25%, 300 offsets and 30s left",
		},
		{
			tenSecondsLater: Sample{Bytes: 20 << 20, Done: 100, Left: 500, Partitions: 2},
			want:            "20 MiB at 2.0 MiB/s, 500 offsets behind",
		},
		{
			tenSecondsLater: Sample{Bytes: 20 << 20, Done: 400, Partitions: 2},
			want:            "20 MiB at 2.0 MiB/s, caught up",
		},
		{
			tenSecondsLater: Sample{Bytes: 20 << 20, Done: 400, Partitions: 2, Troubled: 1},
			want:            "1 of 2 partitions in trouble, 20 MiB at 2.0 MiB/s, lag unknown",
		},
	} {
		last := timedSample{Sample: c.tenSecondsLater, at: start.Add(10 * time.Second)}
		if got := (period{first: first, last: last}).describe(); got != c.want {
			t.Errorf("got %q, want %q", got, c.want)
		}
	}
}

func TestLogLinesGoAboveTheStatus(t *testing.T) {
	var screen bytes.Buffer
	line := NewLine(&screen)

	line.show("50%")
	_, _ = line.Write([]byte("news\n"))
	line.show("")

	const want = eraseLine + "50%" + eraseLine + "news\n50%" + eraseLine
	if screen.String() != want {
		t.Errorf("got %q, want %q", &screen, want)
	}
}
