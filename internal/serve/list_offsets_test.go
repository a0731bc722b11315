package serve

import (
	"fmt"
	"testing"

	"github.com/twmb/franz-go/pkg/kmsg"
)

func TestListOffsets(t *testing.T) {
	// Each record's timestamp equals its offset, except that the record at offset 13 has the timestamp 500.
	second := data(2, 10, 19, "b")
	second.Records[3].Timestamp = 500
	f := newFixture(t, data(1, 0, 9, "a"), second)

	type offsetByTimestamp map[int64]int64
	for selected, wanted := range map[string]offsetByTimestamp{
		"":      {listEarliest: 0, listLatest: 20, listMaxTimestamp: 13, 0: 0, 12: 12, 14: 13, 501: -1},
		"5:13":  {listEarliest: 5, listLatest: 13, listMaxTimestamp: 12, 0: 5, 12: 12, 14: -1},
		"14":    {listEarliest: 14, listMaxTimestamp: 19, 0: 14, 100: -1},
		"20:20": {listEarliest: 20, listLatest: 20, listMaxTimestamp: -1, 0: -1},
	} {
		client := f.serveFixed(selected).dial()
		for timestamp, want := range wanted {
			what := fmt.Sprintf("range %q, timestamp %d", selected, timestamp)
			equal(t, what, client.listOffset(timestamp, readUncommitted), want)
		}
	}
}

func TestOffsetsForLeaderEpoch(t *testing.T) {
	f := newFixture(t, data(1, 0, 9, "a"), data(4, 10, 19, "b"))

	// Each answer is an epoch and its end offset.
	type answerByEpoch map[int32]string
	for selected, wanted := range map[string]answerByEpoch{
		"":    {-1: "-1 -1", 0: "0 0", 1: "1 10", 3: "1 10", 4: "4 20", 9: "4 20"},
		"0:5": {1: "1 5", 4: "4 5"},
	} {
		client := f.serveFixed(selected).dial()
		for epoch, want := range wanted {
			got := ask[*kmsg.OffsetForLeaderEpochResponse](client, leaderEpochRequest(epoch)).Topics[0].Partitions[0]
			equal(t, fmt.Sprintf("range %q, epoch %d", selected, epoch), fmt.Sprint(got.LeaderEpoch, got.EndOffset), want)
		}
	}
}
