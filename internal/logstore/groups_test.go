package logstore_test

import (
	"context"
	"errors"
	"slices"
	"testing"
	"time"

	"replicate.example/replicate/checkpoint"
	"replicate.example/replicate/internal/logstore"
	"replicate.example/replicate/internal/replica"
)

// groupStore is a store with one log, whose groups are saved at minutes after groupEpoch.
type groupStore struct {
	*logstore.Store
	t   *testing.T
	log replica.Log
}

var groupEpoch = time.Date(2024, 1, 1, 0, 0, 0, 0, time.UTC)

func groupMinute(n int) time.Time { return groupEpoch.Add(time.Duration(n) * time.Minute) }

func newGroupStore(t *testing.T, options logstore.Options) groupStore {
	t.Helper()
	s, err := logstore.Open(t.TempDir(), options)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = s.Close() })
	log, err := s.Create(logstore.LogSpec{Identity: checkpoint.Identity{Topic: "orders", Generation: 1}})
	if err := errors.Join(err, s.Sync()); err != nil {
		t.Fatal(err)
	}
	return groupStore{Store: s, t: t, log: log}
}

func (s groupStore) save(offsets ...replica.GroupOffset) {
	s.t.Helper()
	if err := s.SaveGroupOffsets(map[replica.LogID][]replica.GroupOffset{s.log.ID: offsets}); err != nil {
		s.t.Fatal(err)
	}
}

func (s groupStore) at(at time.Time) []replica.GroupOffset {
	s.t.Helper()
	view, err := s.View()
	if err != nil {
		s.t.Fatal(err)
	}
	defer view.Close()
	offsets, err := view.GroupOffsets(s.log, at)
	if err != nil {
		s.t.Fatal(err)
	}
	return offsets
}

func (s groupStore) want(at time.Time, want ...replica.GroupOffset) {
	s.t.Helper()
	if got := s.at(at); !slices.Equal(got, want) {
		s.t.Errorf("at %s: got %+v, want %+v", at, got, want)
	}
}

func TestGroupOffsetsAtATime(t *testing.T) {
	s := newGroupStore(t, logstore.Options{})
	first := replica.GroupOffset{Group: "a", Offset: 5, At: groupMinute(1)}
	noted := replica.GroupOffset{Group: "a", Offset: 5, Metadata: "note", At: groupMinute(2)}
	rewound := replica.GroupOffset{Group: "a", Offset: 2, At: groupMinute(3)}
	other := replica.GroupOffset{Group: "a\x00", Offset: 9, At: groupMinute(2)}
	s.save(first)
	s.save(other, noted)
	s.save(rewound)
	s.save()

	s.want(time.Unix(-5, 0))
	s.want(groupMinute(1).Add(-time.Millisecond))
	s.want(groupMinute(1), first)
	s.want(groupMinute(2).Add(time.Second), noted, other)
	s.want(time.Time{}, rewound, other)
}

func TestGroupOffsetsThatStandStillAreNotWritten(t *testing.T) {
	commits := make(chan struct{}, 100)
	s := newGroupStore(t, logstore.Options{OnCommit: func(time.Duration) { commits <- struct{}{} }})
	first := replica.GroupOffset{Group: "a", Offset: 5, At: groupMinute(1)}
	s.save(first)
	before := len(commits)
	s.save(replica.GroupOffset{Group: "a", Offset: 5, At: groupMinute(2)})
	if n := len(commits) - before; n != 0 {
		t.Errorf("%d commits", n)
	}
	s.want(time.Time{}, first)
}

func TestGroupOffsetsOutliveAClockSetBack(t *testing.T) {
	s := newGroupStore(t, logstore.Options{})
	first := replica.GroupOffset{Group: "a", Offset: 5, At: groupMinute(10)}
	s.save(first)
	s.save(replica.GroupOffset{Group: "a", Offset: 6, At: groupMinute(1)})
	s.want(groupMinute(10), first)
	s.want(time.Time{}, replica.GroupOffset{Group: "a", Offset: 6, At: groupMinute(10).Add(time.Millisecond)})
}

func TestGroupOffsetsStayWithTheirGeneration(t *testing.T) {
	s := newGroupStore(t, logstore.Options{})
	first := replica.GroupOffset{Group: "a", Offset: 5, At: groupMinute(1)}
	s.save(first)
	next := logstore.LogSpec{
		Identity:   checkpoint.Identity{Topic: "orders", Generation: 2},
		Supersedes: s.log.ID,
		Reason:     replica.ReasonTopicRecreated,
	}
	if _, err := s.Create(next); err != nil {
		t.Fatal(err)
	}
	s.save(replica.GroupOffset{Group: "a", Offset: 1, At: groupMinute(2)})
	s.want(time.Time{}, first)

	if err := s.Prune(context.Background(), []logstore.Removal{logstore.PlanWhole(s.log)}); err != nil {
		t.Fatal(err)
	}
	s.save(first)
	s.want(time.Time{})
}

func TestGroupHistoryIsThinned(t *testing.T) {
	s := newGroupStore(t, logstore.Options{})
	// The offset is the minute. Saves come closer together towards the end, as the kept periods do.
	const hour, day, end = 60, 24 * 60, 200 * 24 * 60
	var saved []int
	for minute := 0; minute <= end; minute += max(1, (end-minute)/100) {
		s.save(replica.GroupOffset{Group: "a", Offset: int64(minute), At: groupMinute(minute)})
		saved = append(saved, minute)
	}
	kept := map[int64]bool{}
	for _, minute := range saved {
		got := s.at(groupMinute(minute))
		if len(got) != 1 || got[0].Offset > int64(minute) {
			t.Fatalf("at minute %d: %+v", minute, got)
		}
		kept[got[0].Offset] = true
		slack := 30 * day
		for _, tier := range []struct{ age, slack int }{
			{age: 90 * day, slack: day}, {age: 7 * day, slack: hour}, {age: day, slack: 10}, {age: 3 * hour, slack: 0},
		} {
			if end-minute < tier.age {
				slack = tier.slack
			}
		}
		if behind := minute - int(got[0].Offset); behind > 2*slack {
			t.Errorf("minute %d is answered by minute %d", minute, got[0].Offset)
		}
	}
	if len(kept) > 560 || len(saved) < 900 {
		t.Errorf("kept %d of %d", len(kept), len(saved))
	}
}
