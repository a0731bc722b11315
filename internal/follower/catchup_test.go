package follower

import (
	"errors"
	"testing"
	"testing/synctest"
	"time"

	"replicate.example/replicate/internal/kafka/meta"
	"replicate.example/replicate/internal/replica"
)

// catchingUp returns a ready manager with one partition that has yet to be fetched.
func catchingUp(t *testing.T) (*Manager, *partition) {
	m := managerWithoutStore(t)
	m.bounded = true
	tp := meta.TopicPartition{Topic: "t"}
	m.track(tp, replica.Log{}, true)
	m.markReady()
	m.recordProgress(time.Now())
	return m, m.partitions[tp]
}

func TestCatchUpTimesOutAfterItsLastProgress(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		m, _ := catchingUp(t)
		started := time.Now()
		time.AfterFunc(20*time.Second, func() { m.recordProgress(time.Now()) })

		err := m.awaitTargets(t.Context(), 30*time.Second)
		const want = "no progress for 30s: 1 of 1 partitions are incomplete; t-0: the leader sends nothing at offset 0"
		if err == nil || err.Error() != want || time.Since(started) != 50*time.Second {
			t.Errorf("after %s it gave %v", time.Since(started), err)
		}
	})
}

func TestCatchUpWithoutATimeoutEndsAsSoonAsWaitingCannotHelp(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		m, p := catchingUp(t)
		started := time.Now()
		time.AfterFunc(time.Hour, func() {
			p.mu.Lock()
			defer p.mu.Unlock()
			p.fail(&replica.DamageError{Cause: errors.New("bad block")})
		})

		err := m.awaitTargets(t.Context(), 0)
		if !errors.Is(err, ErrRepairNeeded) || time.Since(started) != time.Hour {
			t.Errorf("after %s it gave %v", time.Since(started), err)
		}
	})
}
