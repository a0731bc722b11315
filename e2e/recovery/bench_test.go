//go:build kafka

package recovery

import (
	"crypto/rand"
	"flag"
	"fmt"
	"regexp"
	"strconv"
	"testing"
	"time"

	"replicate.example/replicate/internal/logstore"
	"replicate.example/replicate/internal/testing/batchtest"
	"replicate.example/replicate/internal/testing/clitest"
	"replicate.example/replicate/internal/testing/excerpttest"
	"replicate.example/replicate/internal/testing/kafkatest"
)

var bulkRecords = flag.Int("bulk-records", 2<<20, "how many records of 1 KiB BenchmarkBulk writes")

const (
	bulkPartitions = 16
	bulkValue      = 1024
	bulkPerBatch   = 15 // As many as fit a Java producer's default batch of 16 KiB.
)

var perfTestRate = regexp.MustCompile(`([0-9.]+) records/sec`)

// BenchmarkBulk writes the same workload by restore and by kafka-producer-perf-test in turn, both
// idempotently and with acks=all. Restore is timed from start to exit, its reading of the whole store
// for the plan included. The other is taken at its own figure, which leaves out the start of its JVM.
func BenchmarkBulk(b *testing.B) {
	perPartition := max(1, *bulkRecords/bulkPartitions/bulkPerBatch) * bulkPerBatch
	records := perPartition * bulkPartitions
	dir := bulkStore(b, int64(perPartition))
	c := start(b, kafkatest.Options{FullJIT: true})
	round := 0
	timed := func(write func(topic string) float64) float64 {
		round++
		topic := fmt.Sprint("bulk", round)
		seconds, written := write(topic), int64(0)
		for i := range int32(bulkPartitions) {
			written += c.end(b, topic, i)
		}
		if written != int64(records) {
			b.Fatalf("%s holds %d records, want %d", topic, written, records)
		}
		must(b, c.DeleteTopic(b.Context(), topic))
		return seconds
	}
	restore := func(topic string) float64 {
		began := time.Now()
		clitest.Run(b, 0, c.restore(dir, "--rename", "bulk="+topic)...)
		return time.Since(began).Seconds()
	}
	perfTest := func(topic string) float64 {
		must(b, c.CreateTopic(b.Context(), topic, bulkPartitions, nil))
		out, err := c.Tool("producer-perf-test", "--topic", topic, "--num-records", strconv.Itoa(records), "--record-size", strconv.Itoa(bulkValue),
			"--throughput", "-1", "--producer-props", "bootstrap.servers="+c.Bootstrap(), "acks=all").CombinedOutput()
		rates := perfTestRate.FindAllSubmatch(out, -1)
		if err != nil || rates == nil {
			b.Fatalf("kafka-producer-perf-test: %v\n%s", err, out)
		}
		rate, err := strconv.ParseFloat(string(rates[len(rates)-1][1]), 64)
		must(b, err)
		return float64(records) / rate
	}
	timed(restore) // These two warm the broker.
	timed(perfTest)
	var ours, theirs float64
	for b.Loop() {
		ours, theirs = ours+timed(restore), theirs+timed(perfTest)
	}
	mebibytes := float64(b.N) * float64(records) * bulkValue / (1 << 20)
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(mebibytes/ours, "restore-MiB/s")
	b.ReportMetric(mebibytes/theirs, "perf-test-MiB/s")
	b.ReportMetric(theirs/ours, "ratio")
}

func bulkStore(b *testing.B, perPartition int64) string {
	dir := excerpttest.Store(b, kept("bulk"), make([]excerpttest.Log, bulkPartitions)...)
	now := time.Now().UnixMilli()
	excerpttest.Edit(b, dir, func(s *logstore.Store) {
		for _, log := range s.Logs() {
			var data []byte
			for base := int64(0); base < perPartition; base += bulkPerBatch {
				spec := batchtest.Data(0, base, base+bulkPerBatch-1, "")
				for i := range spec.Records {
					spec.Records[i].Timestamp, spec.Records[i].Value = now, make([]byte, bulkValue)
					rand.Read(spec.Records[i].Value)
				}
				if data = append(data, spec.Bytes()...); len(data) >= 1<<20 || spec.Last+1 == perPartition {
					_, err := s.Append(log.ID, logstore.Append{Batches: data, Backlog: true})
					must(b, err)
					data = nil
				}
			}
		}
	})
	return dir
}
