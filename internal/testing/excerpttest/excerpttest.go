// Package excerpttest builds stores for the tests of restore and export, with a model of what a
// consumer should find in them.
//
// Start at [Store], which stores logs from [Of] or [Random]. After a restore, [Consume] reads a cluster,
// and [Same] compares what it found with [Log.Committed].
package excerpttest

import (
	"path/filepath"
	"testing"

	"replicate.example/replicate/checkpoint"
	"replicate.example/replicate/internal/logread"
	"replicate.example/replicate/internal/logstore"
	"replicate.example/replicate/internal/replica"
	"replicate.example/replicate/internal/testing/batchtest"
)

// Log is a partition to store.
type Log struct {
	Start   int64
	Appends []logstore.Append
	Groups  []replica.GroupOffset

	records []modelRecord // Only Random keeps a model.
}

// Of returns a log that starts at an offset and has the given batches.
func Of(start int64, specs ...batchtest.Spec) Log {
	return Log{Start: start, Appends: []logstore.Append{{Batches: batchtest.Join(specs...)}}}
}

// Must fails the test on an error.
func Must(tb testing.TB, err error) {
	tb.Helper()
	if err != nil {
		tb.Fatal(err)
	}
}

// Store makes a store of one topic, whose partitions are the logs, and returns its directory.
// The topic's id and its cluster's id are fixed, and are those of no real target.
func Store(tb testing.TB, topic replica.Topic, logs ...Log) string {
	tb.Helper()
	topic.ID = checkpoint.TopicID{1}
	topic.Partitions = max(topic.Partitions, int32(len(logs)))

	dir := filepath.Join(tb.TempDir(), "store")
	Edit(tb, dir, func(s *logstore.Store) {
		Must(tb, s.SetTopic(topic))
		for partition, log := range logs {
			identity := checkpoint.Identity{
				Topic:      topic.Name,
				Partition:  int32(partition),
				Generation: 1,
				TopicID:    topic.ID,
				ClusterID:  "source",
			}
			storeLog(tb, s, identity, log)
		}
	})
	return dir
}

func storeLog(tb testing.TB, s *logstore.Store, identity checkpoint.Identity, log Log) {
	tb.Helper()
	created, err := s.Create(logstore.LogSpec{Identity: identity, Start: log.Start})
	Must(tb, err)

	for _, next := range log.Appends {
		_, err := s.Append(created.ID, next)
		Must(tb, err)
	}
	Must(tb, s.SaveGroupOffsets(map[replica.LogID][]replica.GroupOffset{created.ID: log.Groups}))
}

// Edit opens a store for writing for the length of a call.
func Edit(tb testing.TB, dir string, edit func(*logstore.Store)) {
	tb.Helper()
	s, err := logstore.Open(dir, logstore.Options{Memory: 16 << 20, MinFree: 1})
	Must(tb, err)
	defer func() { Must(tb, s.Close()) }()

	edit(s)
}

// Open returns a reader that lasts as long as the test, and its logs.
func Open(tb testing.TB, dir string) (logread.Reader, []replica.Log) {
	tb.Helper()
	view, err := logstore.OpenView(dir)
	Must(tb, err)
	tb.Cleanup(func() { Must(tb, view.Close()) })

	logs, err := view.Logs()
	Must(tb, err)
	return view, logs
}
