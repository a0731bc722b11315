package excerpttest

import (
	"bytes"
	"fmt"
	"testing"

	"replicate.example/replicate/internal/testing/batchtest"
)

// Same fails the test unless the records are the same. A null key or value differs from an empty one.
func Same(tb testing.TB, what string, got, want []batchtest.Record) {
	tb.Helper()
	for i := range min(len(got), len(want)) {
		if !sameRecord(got[i], want[i]) {
			tb.Fatalf("%s: record %d is %s, want %s", what, i, abbreviate(got[i]), abbreviate(want[i]))
		}
	}
	if len(got) != len(want) {
		tb.Fatalf("%s: %d records, want %d", what, len(got), len(want))
	}
}

func sameRecord(a, b batchtest.Record) bool {
	return a.Offset == b.Offset && a.Timestamp == b.Timestamp && sameBytes(a.Key, b.Key) && sameBytes(a.Value, b.Value)
}

func sameBytes(a, b []byte) bool {
	return (a == nil) == (b == nil) && bytes.Equal(a, b)
}

// abbreviate keeps a record of megabytes from flooding the test's output.
func abbreviate(record batchtest.Record) string {
	return fmt.Sprintf("%.300s", fmt.Sprintf("%#v", record))
}

// Packed returns the records under consecutive offsets, as a restore that renumbers writes them.
func Packed(firstOffset int64, records []batchtest.Record) []batchtest.Record {
	var packed []batchtest.Record
	for i, record := range records {
		record.Offset = firstOffset + int64(i)
		packed = append(packed, record)
	}
	return packed
}
