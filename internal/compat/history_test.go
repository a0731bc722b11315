package compat

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"replicate.example/replicate/checkpoint"
	"replicate.example/replicate/internal/archive/uploader"
	"replicate.example/replicate/internal/testing/batchtest"
	"replicate.example/replicate/internal/testing/excerpttest"
	"replicate.example/replicate/store"
)

const clusterID = "release-cluster"

// The history's times count from here, so that nothing printed about it depends on the day.
var origin = time.Date(2026, 1, 1, 0, 0, 0, 0, time.UTC)

// writeHistory writes a set in three runs, each with another compression and its own manifests.
// Whatever a release can newly write belongs here before it is sealed.
func writeHistory(t *testing.T, dir string, recipients []string) {
	w := &writer{t: t, dir: dir, recipients: recipients}
	orders := store.Topic{
		Name: "orders", ID: checkpoint.TopicID{1}, Partitions: 2, ReplicationFactor: 3,
		CleanupPolicy: "delete", DeleteRetention: 24 * time.Hour, Config: map[string]string{"retention.ms": "-1"},
	}
	payments := store.Topic{
		Name: "payments", ID: checkpoint.TopicID{2}, Partitions: 1, ReplicationFactor: 1,
		CleanupPolicy: "compact", DeleteRetention: time.Hour, Config: map[string]string{"cleanup.policy": "compact", "delete.retention.ms": "3600000"},
	}

	w.open(store.CompressionZstd)
	check(t, w.SetClusterID(clusterID))
	check(t, w.SetRetention(store.Retention{Bytes: 1 << 40, PruneCompacted: true}))
	transactions, formats, replaced := w.create(orders, 0, 1, 0), w.create(orders, 1, 1, 0), w.create(payments, 0, 1, 0)
	w.append(formats, store.Append{Batches: batchtest.Message(0, 0, batchtest.Record{Value: []byte("pruned")})})
	w.append(formats, store.Append{Batches: everyFormat(t), Backlog: true})
	w.add(transactions, data(0, 0, 2, "plain"), data(0, 3, 4, "committed").In(1), marker(0, 5, 1, true),
		data(0, 6, 7, "aborted").In(2), marker(0, 8, 2, false), data(0, 9, 10, "undecided").In(3))
	try(w.RestartAt(transactions, 20)).in(t)
	w.add(transactions, data(1, 20, 22, "after-gap"), data(2, 23, 25, "set-aside"))
	w.add(replaced, data(0, 0, 1, "first-generation"))
	w.commitOffset(transactions, "billing", 3, 1)
	w.commitOffset(transactions, "billing", 6, 2)
	w.commitOffset(replaced, "audit", 1, 1)
	check(t, w.Prune(t.Context(), []store.Removal{w.planBefore(formats, 1)}))
	w.close()

	w.open(store.CompressionFast)
	try(w.Truncate(transactions, 23, store.ReasonEpochDiverged)).in(t)
	w.add(transactions, data(3, 23, 24, "after-cut"))
	payments.ID = checkpoint.TopicID{3}
	compacted := w.create(payments, 0, 2, replaced)
	w.add(compacted, data(0, 0, 1, "second-generation"))
	w.commitOffset(transactions, "billing", 21, 3)
	check(t, w.ReportLosses(func([]store.Event) error { return nil }))
	w.close()

	w.open(store.CompressionNone)
	w.add(transactions, data(3, 25, 26, "open").In(4), data(3, 27, 27, "last"))
	w.append(compacted, store.Append{Batches: data(1, 5, 6, "after-cleaning").Bytes(), CompactionGap: true})
	w.commitOffset(transactions, "billing", 24, 4)
	w.commitOffset(formats, "audit", 4, 4)
	w.upload()
	copyFiles(t, filepath.Join(dir, crashedStore), w.Dir())
	check(t, w.Close())

	logs := try(filepath.Glob(filepath.Join(dir, crashedStore, "db", "*.log"))).in(t)
	if !slices.ContainsFunc(logs, func(name string) bool {
		return strings.Contains(string(try(os.ReadFile(name)).in(t)), "after-cleaning")
	}) {
		t.Fatal("the crashed store's last batch is not in its write-ahead log")
	}
}

type writer struct {
	*store.Store
	t          *testing.T
	dir        string
	recipients []string
}

func (w *writer) open(compression store.Compression) {
	w.Store = openStore(w.t, filepath.Join(w.dir, closedStore), compression)
}

func (w *writer) upload() {
	upload(w.t, w.Store, uploader.Config{URL: fileURL(filepath.Join(w.dir, archiveDir)), Recipients: w.recipients})
}

func (w *writer) close() {
	w.upload()
	check(w.t, w.Close())
}

func (w *writer) create(topic store.Topic, partition, generation int32, supersedes store.LogID) store.LogID {
	check(w.t, w.SetTopic(topic))
	identity := checkpoint.Identity{Topic: topic.Name, Partition: partition, Generation: generation, TopicID: topic.ID, ClusterID: clusterID}
	return try(w.Create(store.LogSpec{Identity: identity, Supersedes: supersedes, Reason: store.ReasonTopicRecreated})).in(w.t).ID
}

func (w *writer) add(id store.LogID, specs ...batchtest.Spec) {
	w.append(id, store.Append{Batches: batchtest.Join(specs...)})
}

func (w *writer) append(id store.LogID, a store.Append) {
	log := try(w.Append(id, a)).in(w.t)
	check(w.t, w.SetStatus(id, checkpoint.Status{
		State: checkpoint.Fetching, SourceHighWatermark: log.LogEnd, ContactedAt: origin.Add(time.Hour), CaughtUpAt: origin,
	}))
	check(w.t, w.Sync())
}

// commitOffset puts two months between turns, because a pull thins old history to one offset in 30 days.
func (w *writer) commitOffset(id store.LogID, group string, offset int64, turn int) {
	saved := store.GroupOffset{Group: group, Offset: offset, Metadata: "by " + group, At: origin.AddDate(-1, 2*turn, 0)}
	check(w.t, w.SaveGroupOffsets(map[store.LogID][]store.GroupOffset{id: {saved}}))
}

func (w *writer) planBefore(id store.LogID, offset int64) store.Removal {
	view := try(w.View()).in(w.t)
	defer view.Close()
	return try(view.PlanBefore(try(view.Log(id)).in(w.t), offset)).in(w.t)
}

func stamped(s batchtest.Spec) batchtest.Spec {
	for i, r := range s.Records {
		s.Records[i].Timestamp = origin.UnixMilli() + 1000*r.Offset
	}
	return s
}

func data(epoch int32, base, last int64, tag string) batchtest.Spec {
	return stamped(batchtest.Data(epoch, base, last, tag+"-"))
}

func marker(epoch int32, offset, producer int64, commit bool) batchtest.Spec {
	return stamped(batchtest.Marker(epoch, offset, producer, commit))
}

// everyFormat returns the offsets 1 to 7: both old message formats, each codec, LogAppendTime, and a
// record with headers, nulls and bytes that are not text.
func everyFormat(t *testing.T) []byte {
	batches := slices.Concat(
		batchtest.Message(0, 0, batchtest.Record{Offset: 1, Value: []byte(strings.Repeat("format-0 ", 30))}),
		batchtest.Message(1, 0, batchtest.Record{Offset: 2, Timestamp: origin.UnixMilli(), Key: []byte("key"), Value: []byte("format-1")}),
	)
	for i, codec := range []string{"gzip", "snappy", "lz4", "zstd"} {
		encoded, _ := excerpttest.Encode(data(0, int64(3+i), int64(3+i), codec), int8(1+i), codec == "zstd")
		batches = append(batches, encoded...)
	}
	var b kmsg.RecordBatch
	check(t, b.ReadFrom(data(0, 7, 7, "").Bytes()))
	r := kmsg.Record{TimestampDelta64: b.MaxTimestamp, Key: []byte{0xff, 0}, Headers: []kmsg.Header{
		{Key: "text", Value: []byte("é")}, {Key: "null"}, {Key: "\xff", Value: []byte{0x80}},
	}}
	r.Length = int32(len(r.AppendTo(nil)) - 1)
	b.Records = r.AppendTo(nil)
	return append(batches, batchtest.Seal(b)...)
}
