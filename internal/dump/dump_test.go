package dump

import (
	"bytes"
	"slices"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kmsg"

	"replicate.example/replicate/checkpoint"
	"replicate.example/replicate/internal/kafka/batch"
	"replicate.example/replicate/internal/logstore"
	"replicate.example/replicate/internal/testing/batchtest"
)

func TestARefusedBatchCostsOnlyItself(t *testing.T) {
	s, err := logstore.Open(t.TempDir(), logstore.Options{})
	if err != nil {
		t.Fatal(err)
	}
	defer s.Close()
	log, _ := s.Create(logstore.LogSpec{Identity: checkpoint.Identity{Topic: "t", Generation: 1}})
	huge := batchtest.Seal(kmsg.RecordBatch{FirstOffset: 1, Magic: 2, NumRecords: batch.MaxRecords + 1})
	batches := slices.Concat(batchtest.Data(0, 0, 0, "v").Bytes(), huge, batchtest.Data(0, 2, 2, "v").Bytes())
	if _, err := s.Append(log.ID, logstore.Append{Batches: batches}); err != nil || s.Sync() != nil {
		t.Fatal(err)
	}
	view, _ := s.View()
	defer view.Close()
	var out, notes bytes.Buffer
	d, _ := New(&out, &notes, Options{})
	err = d.Write(t.Context(), view, s.Logs())
	if err == nil || out.String() != "v0\nv2\n" || !strings.Contains(notes.String(), "t-0: offsets 1 to 1: batch holds more than the limit of 256 MiB") {
		t.Errorf("it wrote %q and %q, and returned %v", &out, &notes, err)
	}
}
