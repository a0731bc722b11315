// Package excerpttest builds stores for the tests of restore and export, with a model of what a
// consumer should find in them.
package excerpttest

import (
	"bytes"
	"fmt"
	"math/rand/v2"
	"path/filepath"
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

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

	records []modelRecord
}

type modelRecord struct {
	batchtest.Record
	visibleFrom *int64 // The end of its commit marker, or -1. Nil outside a transaction.
}

// Of returns a log of the batches.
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
func Store(tb testing.TB, topic replica.Topic, logs ...Log) string {
	tb.Helper()
	dir := filepath.Join(tb.TempDir(), "store")
	topic.ID, topic.Partitions = checkpoint.TopicID{1}, max(topic.Partitions, int32(len(logs)))
	Edit(tb, dir, func(s *logstore.Store) {
		Must(tb, s.SetTopic(topic))
		for i, l := range logs {
			identity := checkpoint.Identity{Topic: topic.Name, Partition: int32(i), Generation: 1, TopicID: topic.ID, ClusterID: "source"}
			log, err := s.Create(logstore.LogSpec{Identity: identity, Start: l.Start})
			Must(tb, err)
			for _, a := range l.Appends {
				_, err = s.Append(log.ID, a)
				Must(tb, err)
			}
			Must(tb, s.SaveGroupOffsets(map[replica.LogID][]replica.GroupOffset{log.ID: l.Groups}))
		}
	})
	return dir
}

// Edit opens a store for writing for the length of a call.
func Edit(tb testing.TB, dir string, edit func(*logstore.Store)) {
	tb.Helper()
	s, err := logstore.Open(dir, logstore.Options{Memory: 16 << 20, MinFree: 1})
	Must(tb, err)
	defer func() { Must(tb, s.Close()) }()
	edit(s)
}

// Open returns a view that lasts as long as the test, and its logs.
func Open(tb testing.TB, dir string) (logread.Reader, []replica.Log) {
	tb.Helper()
	view, err := logstore.OpenView(dir)
	Must(tb, err)
	tb.Cleanup(func() { Must(tb, view.Close()) })
	logs, err := view.Logs()
	Must(tb, err)
	return view, logs
}

// Committed returns the records that a selection of a Random log must bring back.
func (l Log) Committed(from, to int64) (records []batchtest.Record) {
	for _, r := range l.records {
		if r.Offset >= max(from, l.Start) && r.Offset < to && (r.visibleFrom == nil || *r.visibleFrom >= 0 && *r.visibleFrom <= to) {
			records = append(records, r.Record)
		}
	}
	return records
}

// Random returns a log with a bit of everything: a start inside a batch, holes, thinned and empty
// batches, each codec, old formats, LogAppendTime, and transactions of every outcome.
func Random(seed uint64, steps int, epochMillis int64) (l Log) {
	random := rand.New(rand.NewPCG(seed, 0))
	next, open := random.Int64N(3)*150, map[int64]*int64{}
	l.Start = next + random.Int64N(3)
	add := func(data []byte) { l.Appends = append(l.Appends, logstore.Append{Batches: data}) }
	record := func(offset int64) batchtest.Record {
		fields := [][]byte{nil, {}, {0xff, 0, 0x80}, bytes.Repeat(fmt.Appendf(nil, "%d.", offset), 9)}
		return batchtest.Record{Offset: offset, Timestamp: epochMillis + random.Int64N(1000), Key: fields[random.IntN(4)], Value: fields[random.IntN(4)]}
	}
	for step := range steps {
		epoch, producer, kind := int32(3+step/10), random.Int64N(4), random.IntN(12)
		switch {
		case step == 0 || kind > 5:
			spec := batchtest.Spec{Base: next, Last: next + 2 + random.Int64N(5), Epoch: epoch, Producer: producer}
			if producer > 0 && open[producer] == nil {
				open[producer] = new(int64(-1))
			}
			for thinned := random.IntN(3) == 0; next <= spec.Last; next++ {
				if !thinned || random.IntN(3) == 0 {
					spec.Records = append(spec.Records, record(next))
				}
			}
			data, appendTime := Encode(spec, int8(random.IntN(5)), random.IntN(6) == 0)
			for _, r := range spec.Records {
				if appendTime >= 0 {
					r.Timestamp = appendTime
				}
				l.records = append(l.records, modelRecord{r, open[producer]})
			}
			add(data)
		case kind == 0:
			next += random.Int64N(20)
		case kind == 1:
			r, magic := record(next), int8(random.IntN(2))
			if next++; magic == 0 {
				r.Timestamp = -1
			}
			l.records = append(l.records, modelRecord{Record: r})
			add(batchtest.Message(magic, 0, r))
		case kind == 2:
			l.Appends = append(l.Appends, logstore.Append{Undecided: []int64{producer}})
			delete(open, producer)
		case producer > 0:
			commit := kind > 3
			add(batchtest.Marker(epoch, next, producer, commit).Bytes())
			if next++; commit && open[producer] != nil {
				*open[producer] = next
			}
			delete(open, producer)
		}
	}
	return l
}

// Encode compresses a batch by a codec from 0 to 4. With logAppendTime it also returns the time that
// then stands for every record, and otherwise -1.
func Encode(spec batchtest.Spec, codec int8, logAppendTime bool) (data []byte, appendTime int64) {
	var b kmsg.RecordBatch
	_ = b.ReadFrom(spec.Bytes()) // It was only just encoded.
	if codec > 0 && len(spec.Records) > 0 {
		b.Records, _ = compressors[codec-1].Compress(new(bytes.Buffer), b.Records)
		b.Attributes |= int16(codec)
	}
	if appendTime = -1; logAppendTime {
		b.Attributes, appendTime = b.Attributes|0x08, b.MaxTimestamp
	}
	return batchtest.Seal(b), appendTime
}

var compressors = func() (all []kgo.Compressor) {
	for _, codec := range []kgo.CompressionCodec{kgo.GzipCompression(), kgo.SnappyCompression(), kgo.Lz4Compression(), kgo.ZstdCompression()} {
		compressor, _ := kgo.DefaultCompressor(codec)
		all = append(all, compressor)
	}
	return all
}()

// Same fails the test unless the records are the same, in which null differs from empty.
func Same(tb testing.TB, what string, got, want []batchtest.Record) {
	tb.Helper()
	for i := range min(len(got), len(want)) {
		if g, w := got[i], want[i]; g.Offset != w.Offset || g.Timestamp != w.Timestamp || !same(g.Key, w.Key) || !same(g.Value, w.Value) {
			tb.Fatalf("%s: record %d is %.300s, want %.300s", what, i, fmt.Sprintf("%#v", g), fmt.Sprintf("%#v", w))
		}
	}
	if len(got) != len(want) {
		tb.Fatalf("%s: %d records, want %d", what, len(got), len(want))
	}
}

func same(a, b []byte) bool { return (a == nil) == (b == nil) && bytes.Equal(a, b) }

// Packed returns the records under consecutive offsets.
func Packed(first int64, records []batchtest.Record) (packed []batchtest.Record) {
	for i, r := range records {
		r.Offset = first + int64(i)
		packed = append(packed, r)
	}
	return packed
}
