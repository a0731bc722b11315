package excerpt

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"replicate.example/replicate/checkpoint"
	"replicate.example/replicate/internal/logread/selection"
	"replicate.example/replicate/internal/replica"
)

func TestOneGenerationDropsNothingUnasked(t *testing.T) {
	var all []replica.Log
	for i, id := range []checkpoint.Identity{
		{Topic: "once", Generation: 1},
		{Topic: "recreated", Generation: 1}, {Topic: "recreated", Generation: 2, TopicID: checkpoint.TopicID{2}}, {Topic: "recreated", Partition: 1, Generation: 1},
		{Topic: "replaced", Generation: 1}, {Topic: "replaced", Generation: 2}, {Topic: "replaced", Partition: 1, Generation: 1},
	} {
		all = append(all, replica.Log{ID: replica.LogID(int(id.Generation)*10 + i), Identity: id})
	}
	for _, c := range []struct {
		filter selection.Filter
		want   string
	}{
		{selection.Filter{}, "recreated-0 has several generations"},
		{selection.Filter{Generation: selection.NewestGeneration}, "[10 22 25 16]"},
		{selection.Filter{Generation: 1}, "[10 11 13 14 16]"},
		{selection.Filter{Generation: 2}, "once-0 has no generation 2"},
		{selection.Filter{Generation: 2, Topics: []string{"recreated", "once"}}, `-t names "once"`},
		{selection.Filter{Generation: 2, Topics: []string{"recreated"}}, "[22]"},
		{selection.Filter{Generation: 2, Topics: []string{"replaced"}}, "replaced-1 has no generation 2"},
		{selection.Filter{Generation: 2, Topics: []string{"replaced"}, Partitions: []int32{0}}, "[25]"},
		{selection.Filter{Topics: []string{"once"}, Partitions: []int32{0, 7}}, "-p names 7,"},
	} {
		logs, err := OneGeneration(c.filter, all)
		var ids []replica.LogID
		for _, log := range logs {
			ids = append(ids, log.ID)
		}
		got := fmt.Sprint(ids)
		if err != nil {
			got = err.Error()
		}
		if !strings.HasPrefix(got, c.want) {
			t.Errorf("%+v gives %q, want %q", c.filter, got, c.want)
		}
	}
}

func TestShortfalls(t *testing.T) {
	log := replica.Log{Identity: checkpoint.Identity{Topic: "t", Partition: 1, Generation: 1}, Checkpoint: checkpoint.Checkpoint{
		LogStart: 5, LogEnd: 10, Status: checkpoint.Status{SourceHighWatermark: 30, ContactedAt: time.Unix(0, 0)},
	}}
	const behind = "t-1 is incomplete: at 1970-01-01T00:00:00Z the source had 20 more offsets from 10 on, which new producers will use again"
	for _, c := range []struct {
		offsets    string
		from, to   int64
		partitions int32
		want       []string
	}{
		{"", 5, 10, 0, []string{behind}},
		{"6:8", 6, 8, 0, nil},
		{"6:6", 6, 6, 0, []string{"nothing is selected of t-1, which has the offsets 5:10"}},
		{"50:", 10, 10, 0, []string{"-o starts outside t-1, which has the offsets 5:10", behind}},
		{"6:8", 6, 8, 4, []string{"t had 4 partitions, and nothing goes into 0,2-3: not selected, or not in the store"}},
	} {
		r, err := selection.ParseRange(c.offsets, "", time.Now())
		got := Shortfalls(replica.Topic{Name: "t", Partitions: c.partitions}, []Excerpt{{log, c.from, c.to}}, r)
		if !slices.Equal(got, c.want) || err != nil {
			t.Errorf("-o %q gives %q, %v; want %q", c.offsets, got, err, c.want)
		}
	}
}
