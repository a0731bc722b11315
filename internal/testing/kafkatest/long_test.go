//go:build kafka && long

package kafkatest

import "testing"

func TestEveryVersion(t *testing.T) {
	for _, version := range Versions() {
		t.Run(version, func(t *testing.T) { recreateTopic(t, Start(t, Options{Version: version})) })
	}
}

func TestLeaderFollowsFaults(t *testing.T) {
	for _, version := range []string{DefaultVersion, "2.8.2"} {
		t.Run(version, func(t *testing.T) {
			ctx, c := t.Context(), Start(t, Options{Version: version, Brokers: 2})
			must(t, c.CreateAssignedTopic(ctx, "orders", [][]int32{{1, 2}}, nil))
			produce(t, c, 1, "at first")

			must(t, c.MoveLeader(ctx, "orders", 0, 2))
			produce(t, c, 2, "after the move")

			must(t, c.Pause(2))
			must(t, c.AwaitLeader(ctx, "orders", 0, 1))
			must(t, c.AwaitISR(ctx, "orders", 0, 1))
			must(t, c.Resume(2))
			must(t, c.AwaitISR(ctx, "orders", 0, 1, 2))

			must(t, c.Kill(1))
			must(t, c.Restart(1))
			must(t, c.AwaitLeader(ctx, "orders", 0, 2))
			must(t, c.AwaitISR(ctx, "orders", 0, 1, 2))

			must(t, c.Stop(2))
			must(t, c.AwaitLeader(ctx, "orders", 0, 1))
			produce(t, c, 1, "after the stop")
		})
	}
}
