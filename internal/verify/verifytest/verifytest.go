// Package verifytest gives the tests of verify, source and repair a real store beside a model of its source cluster.
//
// Start at [New]. A test produces to the model, copies to the store, changes or damages one of the two, and checks.
package verifytest

import (
	"bytes"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"replicate.example/replicate/checkpoint"
	"replicate.example/replicate/internal/logread"
	"replicate.example/replicate/internal/logstore"
	"replicate.example/replicate/internal/replica"
	"replicate.example/replicate/internal/testing/fakecluster"
	"replicate.example/replicate/internal/verify"
)

// Topic is the name of the one topic, which has one partition.
const Topic = "orders"

// Backup is a store with one log, and the cluster that the log is copied from.
type Backup struct {
	Source *Source
	Leader *fakecluster.Log // The partition in the source.
	Store  *logstore.Store  // Copy and Damage replace it.
	LogID  replica.LogID

	t   *testing.T
	dir string
}

// New returns an empty backup of an empty topic. The cleanup policy is the one that the store has saved for the topic,
// and "" means that the mirror could not read it.
func New(t *testing.T, version fakecluster.Version, cleanupPolicy string) *Backup {
	model := fakecluster.New(version)
	topic := model.Create(Topic, 1)
	b := &Backup{Source: &Source{Cluster: model, t: t}, Leader: topic.Logs[0], t: t, dir: t.TempDir()}

	b.open()
	t.Cleanup(func() { _ = b.Store.Close() })

	identity := checkpoint.Identity{Topic: Topic, Generation: 1, TopicID: topic.ID, ClusterID: model.ID}
	log, err := b.Store.Create(logstore.LogSpec{Identity: identity})
	b.must(err)
	b.LogID = log.ID
	b.must(b.Store.SetTopic(replica.Topic{Name: Topic, ID: topic.ID, Partitions: 1, CleanupPolicy: cleanupPolicy}))
	return b
}

func (b *Backup) must(err error) {
	b.t.Helper()
	if err != nil {
		b.t.Fatal(err)
	}
}

func (b *Backup) open() {
	// Without compression, Damage can find a batch in the store's files.
	store, err := logstore.Open(b.dir, logstore.Options{Repair: true, Compression: logstore.CompressionNone})
	b.must(err)
	b.Store = store
}

// Produce appends so many batches to the leader's log, each with two records where the message format has batches.
func (b *Backup) Produce(batches int) {
	for range batches {
		b.Leader.Produce(2, 0)
	}
}

// Copy appends to the store what the leader has beyond the store's log end, as a mirror would. Each call writes a
// table of its own.
func (b *Backup) Copy() {
	b.t.Helper()
	log, err := b.Store.Log(b.LogID)
	b.must(err)
	if b.Leader.Start > log.LogEnd {
		_, err = b.Store.RestartAt(b.LogID, b.Leader.Start)
		b.must(err)
	}

	var batches []byte
	for _, batch := range b.Leader.Batches {
		if batch.Spec.Base >= log.LogEnd {
			batches = append(batches, batch.Data...)
		}
	}
	_, err = b.Store.Append(b.LogID, logstore.Append{Batches: batches})
	b.must(err)

	b.must(b.Store.Close())
	b.open()
}

// Damage flips a bit of a batch on disk, which makes unreadable all that the same call of Copy has stored.
func (b *Backup) Damage(batch fakecluster.Batch) {
	b.t.Helper()
	b.must(b.Store.Close())
	defer b.open()

	tables, err := filepath.Glob(filepath.Join(b.dir, "db", "*.sst"))
	b.must(err)
	for _, table := range tables {
		contents, err := os.ReadFile(table)
		b.must(err)
		if position := bytes.Index(contents, batch.Data); position >= 0 {
			contents[position] ^= 1
			b.must(os.WriteFile(table, contents, 0o600))
			return
		}
	}
	b.t.Fatal("no table holds the batch")
}

// Read returns a Reader of the store as it is now, and the log.
func (b *Backup) Read() (logread.Reader, replica.Log) {
	b.t.Helper()
	b.must(b.Store.Sync())
	view, err := logstore.OpenView(b.dir)
	b.must(err)
	b.t.Cleanup(func() { _ = view.Close() })

	log, err := view.Log(b.LogID)
	b.must(err)
	return view, log
}

// Describe writes findings as "damaged 0-4, ok 4-6". The ends are exclusive.
func Describe(findings []verify.Finding) string {
	var parts []string
	for _, finding := range findings {
		parts = append(parts, fmt.Sprintf("%s %d-%d", finding.Result, finding.StartOffset, finding.EndOffset))
	}
	return strings.Join(parts, ", ")
}
