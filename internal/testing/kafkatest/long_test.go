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
			ctx := t.Context()
			c := Start(t, Options{Version: version, Brokers: 2})
			require(t, c.CreateAssignedTopic(ctx, "orders", [][]int32{{1, 2}}, nil))
			produce(t, c, 1, "at first")

			require(t, c.MoveLeader(ctx, "orders", 0, 2))
			produce(t, c, 2, "after the move")

			require(t, c.Pause(2))
			require(t, c.AwaitLeader(ctx, "orders", 0, 1))
			require(t, c.AwaitISR(ctx, "orders", 0, 1))
			require(t, c.Resume(2))
			require(t, c.AwaitISR(ctx, "orders", 0, 1, 2))

			require(t, c.Kill(1))
			require(t, c.Restart(1))
			require(t, c.AwaitLeader(ctx, "orders", 0, 2))
			require(t, c.AwaitISR(ctx, "orders", 0, 1, 2))

			require(t, c.Stop(2))
			require(t, c.AwaitLeader(ctx, "orders", 0, 1))
			produce(t, c, 1, "after the stop")
		})
	}
}
