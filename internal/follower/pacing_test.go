package follower

import (
	"testing"
	"testing/synctest"
	"time"
)

func pacedFetcher(t *testing.T) *fetcher {
	m, err := New(nil, Config{Topics: []string{"t"}})
	if err != nil {
		t.Fatal(err)
	}
	return &fetcher{manager: m}
}

func TestPace(t *testing.T) {
	const asked, untold = 1 << 20, -1
	f := pacedFetcher(t)
	for i, step := range []struct {
		lag, room, reply int64
		backlog          bool
	}{
		{untold, 12 << 20, 0, false},
		{0, 0, 8 << 20, false}, // A live partition's batch, however large.
		{0, 0, asked, false},
		{5, 0, asked, false}, // Behind for a moment.
		{0, 0, asked, false},
		{5, 0, asked, false},
		{5, 0, 8 << 20, true},
		{5, 8 << 20, 200 << 20, true},
		{5, 96 << 20, asked, true},
		{5, 96 << 20, 1000, false},
		{0, 0, 1000, false},
	} {
		told := map[topicPartition]bounds{}
		if step.lag != untold {
			told[topicPartition{}] = bounds{highWatermark: step.lag}
		}
		f.pace.look([]errand{{partition: &partition{}}}, told)
		if room, backlog := f.roomNeeded(), f.noteReply(step.reply, asked); room != step.room || backlog != step.backlog {
			t.Errorf("step %d, %+v: the room is %d, and the backlog %t", i, step, room, backlog)
		}
	}
}

func TestRoomWaitsForTheDiskButNotForASilentBroker(t *testing.T) {
	for answers, want := range map[bool]time.Duration{true: time.Minute, false: roomPatience} {
		synctest.Test(t, func(t *testing.T) {
			m, started := pacedFetcher(t).manager, time.Now()
			answered, stored, _ := m.takeRoom(t.Context(), m.config.Memory)
			if time.AfterFunc(time.Minute, stored); answers {
				answered()
			}
			if _, _, err := m.takeRoom(t.Context(), 1); err != nil || time.Since(started) != want {
				t.Errorf("waited %s, want %s: %v", time.Since(started), want, err)
			}
		})
	}
}
