package follower

import (
	"testing"
	"testing/synctest"
	"time"

	"replicate.example/replicate/internal/kafka/meta"
)

func managerWithoutStore(t *testing.T) *Manager {
	m, err := New(nil, Config{Topics: []string{"t"}})
	if err != nil {
		t.Fatal(err)
	}
	return m
}

func TestPace(t *testing.T) {
	const (
		asked      = 1 << 20
		lagUnknown = -1
	)
	steps := []struct {
		lag, replyBytes int64
		wantReserved    int64
		wantBacklog     bool
	}{
		{lag: lagUnknown, replyBytes: 0, wantReserved: 12 << 20},
		{lag: 0, replyBytes: 8 << 20}, // A live partition's batch is no backlog, however large.
		{lag: 0, replyBytes: asked},
		{lag: 5, replyBytes: asked}, // Nor is being behind for a moment.
		{lag: 0, replyBytes: asked},
		{lag: 5, replyBytes: asked},
		{lag: 5, replyBytes: 8 << 20, wantBacklog: true},
		{lag: 5, replyBytes: 200 << 20, wantReserved: 8 << 20, wantBacklog: true},
		{lag: 5, replyBytes: asked, wantReserved: 96 << 20, wantBacklog: true},
		{lag: 5, replyBytes: 1000, wantReserved: 96 << 20},
		{lag: 0, replyBytes: 1000},
	}

	f := &fetcher{manager: managerWithoutStore(t)}
	for i, step := range steps {
		lastSeen := map[meta.TopicPartition]leaderBounds{}
		if step.lag != lagUnknown {
			lastSeen[meta.TopicPartition{}] = leaderBounds{highWatermark: step.lag}
		}
		f.pace.update([]pendingRequest{{partition: &partition{}}}, lastSeen)

		reserved := f.memoryToReserve()
		backlog := f.recordReplySize(step.replyBytes, asked)
		if reserved != step.wantReserved || backlog != step.wantBacklog {
			t.Errorf("step %d, %+v: %d bytes are reserved, and backlog is %t", i, step, reserved, backlog)
		}
	}
}

func TestReservedMemoryWaitsForTheDiskButNotForASilentBroker(t *testing.T) {
	const slowDisk = time.Minute
	for brokerAnswers, want := range map[bool]time.Duration{true: slowDisk, false: reservationTimeout} {
		synctest.Test(t, func(t *testing.T) {
			m := managerWithoutStore(t)
			started := time.Now()

			replyArrived, release, _ := m.reserveMemory(t.Context(), m.config.Memory)
			time.AfterFunc(slowDisk, release)
			if brokerAnswers {
				replyArrived()
			}

			if _, _, err := m.reserveMemory(t.Context(), 1); err != nil || time.Since(started) != want {
				t.Errorf("waited %s, want %s: %v", time.Since(started), want, err)
			}
		})
	}
}
