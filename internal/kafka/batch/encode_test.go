package batch_test

import (
	"bytes"
	"compress/gzip"
	"math"
	"reflect"
	"testing"

	"github.com/twmb/franz-go/pkg/kmsg"

	"replicate.example/replicate/internal/kafka/batch"
	"replicate.example/replicate/internal/testing/batchtest"
)

func TestBuilderKeepsEveryTimestampUnderEveryCodec(t *testing.T) {
	var want []batch.Entry
	for i, timestamp := range []int64{1e12, 0, -1, math.MaxInt64, 1e12 - 5} {
		want = append(want, batch.NewEntry(int64(10+2*i), timestamp, nil, bytes.Repeat([]byte("x"), 100)))
	}
	var builder batch.Builder
	for codec := range int8(5) {
		for _, e := range want {
			builder.Add(e)
		}
		b := builder.Finish(codec)
		got, err := b.Entries(0, 100)
		rightHeader := b.Check() == nil && b.Codec() == codec && b.MaxTimestamp() == math.MaxInt64
		if err != nil || !rightHeader || !reflect.DeepEqual(got, want) {
			t.Errorf("codec %d: got %v (%v, %v)", codec, got, err, b.Check())
		}
	}
}

func TestStampLeavesTheRecordsAlone(t *testing.T) {
	original := batchtest.Data(7, 100, 104, "a").In(3).Bytes()
	original[22] |= 0x40 // The delete horizon.
	b := batch.Batch(bytes.Clone(original))
	b.Stamp(batch.Producer{ID: 9, Epoch: 2, Sequence: batch.Sequence(1<<31 + 5)})
	var got kmsg.RecordBatch
	err := got.ReadFrom(b)
	cleared := got.FirstOffset == 0 && got.Attributes == 0
	stamped := got.ProducerID == 9 && got.ProducerEpoch == 2 && got.FirstSequence == 5
	if err != nil || b.Check() != nil || !cleared || !stamped || !bytes.HasSuffix(original, got.Records) {
		t.Errorf("got %+v (%v)", got, err)
	}
}

func TestClipConvertsACompressedOldMessage(t *testing.T) {
	var inner []byte
	for i := range int64(3) { // Format 1 counts inner offsets from 0.
		record := batchtest.Record{Offset: i, Timestamp: 50 + i, Value: []byte{byte(i)}}
		inner = append(inner, batchtest.Message(1, 0, record)...)
	}
	var packed bytes.Buffer
	w := gzip.NewWriter(&packed)
	_, _ = w.Write(inner)
	_ = w.Close()

	message := batchtest.Message(1, 1, batchtest.Record{Offset: 12, Timestamp: 52, Value: packed.Bytes()})
	clipped, err := batch.Batch(message).Clip(11, 12)
	if err != nil {
		t.Fatal(err)
	}
	want := []batch.Entry{batch.NewEntry(11, 51, nil, []byte{1})}
	if got, err := clipped.Entries(0, 100); clipped.Magic() != 2 || !reflect.DeepEqual(got, want) {
		t.Errorf("got %v (%v)", got, err)
	}
}

func FuzzClip(f *testing.F) {
	f.Add(batchtest.Data(0, 5, 9, "a").In(2).Bytes(), int64(6))
	f.Add(batchtest.Message(1, 0, batchtest.Record{Offset: 3, Value: []byte("v")}), int64(0))
	f.Fuzz(func(t *testing.T, data []byte, from int64) {
		b, _ := batch.Next(data)
		if b == nil {
			return
		}
		want, _ := b.Entries(from, b.End())
		clipped, err := b.Clip(from, b.End())
		if err != nil || clipped == nil {
			return
		}
		if got, err := clipped.Entries(from, b.End()); clipped.Check() != nil || !reflect.DeepEqual(got, want) {
			t.Errorf("got %v (%v), want %v", got, err, want)
		}
	})
}
