//go:build kafka

package serve

import (
	"crypto/rand"
	"flag"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"replicate.example/replicate/internal/testing/kafkatest"
)

var mebibytes = flag.Int("serve.mebibytes", 1024, "how much BenchmarkAgainstABroker reads in each pass")

// BenchmarkAgainstABroker has one consumer read the same topic from a broker and from serve, by turns.
// The topic has 16 partitions of 1 KiB random records in 16 KiB batches.
func BenchmarkAgainstABroker(b *testing.B) {
	const partitions, recordSize, warmUps = 16, 1 << 10, 3
	count := *mebibytes << 20 / recordSize
	cluster := kafkatest.Start(b, kafkatest.Options{FullJIT: true})
	bulk := newSource(b, cluster, "bulk", partitions, nil)
	producer := bulk.producer(kgo.ProducerBatchMaxBytes(16<<10), kgo.ProducerBatchCompression(kgo.NoCompression()))
	var promise kgo.FirstErrPromise
	for i := range count {
		value := make([]byte, recordSize)
		_, _ = rand.Read(value)
		producer.Produce(b.Context(), &kgo.Record{Partition: int32(i % partitions), Value: value}, promise.Promise())
	}
	must(b, promise.Err())
	served, _ := serving(b, "serve", "-d", mirrorOnce(b, bulk.address, "-t", "bulk"), "--listen", anyPort)

	franzGo := func(b *testing.B, address string) time.Duration {
		started, client := time.Now(), newClient(b, address, kgo.ConsumeTopics("bulk"), kgo.FetchMaxWait(10*time.Millisecond))
		defer client.Close()
		for read := 0; read < count; {
			fetches := client.PollFetches(b.Context())
			must(b, fetches.Err())
			read += fetches.NumRecords()
		}
		return time.Since(started)
	}
	java := func(b *testing.B, address string) time.Duration {
		command := cluster.Tool("org.apache.kafka.tools.ConsumerPerformance", "--bootstrap-server", address, "--topic", "bulk", "--num-records", fmt.Sprint(count), "--hide-header")
		// The harness starts tools without the optimising compiler, which would make the consumer the limit.
		command.Args = slices.DeleteFunc(command.Args, func(arg string) bool { return strings.HasPrefix(arg, "-XX:TieredStopAtLevel") })
		report := output(b, command)
		const recordsColumn, fetchTimeColumn = 4, 7 // The time leaves out joining the group.
		columns := strings.Split(report, ", ")
		if len(columns) <= fetchTimeColumn || columns[recordsColumn] != fmt.Sprint(count) {
			b.Fatalf("the consumer reports %s", report)
		}
		milliseconds, err := strconv.Atoi(columns[fetchTimeColumn])
		must(b, err)
		return time.Duration(milliseconds) * time.Millisecond
	}
	for range warmUps {
		franzGo(b, bulk.address)
		franzGo(b, served)
	}
	compare := func(consume func(*testing.B, string) time.Duration) func(*testing.B) {
		return func(b *testing.B) {
			var broker, ours []time.Duration
			for b.Loop() {
				broker, ours = append(broker, consume(b, bulk.address)), append(ours, consume(b, served))
			}
			rate := func(passes []time.Duration) float64 {
				slices.Sort(passes)
				return float64(*mebibytes) / passes[len(passes)/2].Seconds()
			}
			b.ReportMetric(0, "ns/op")
			b.ReportMetric(rate(broker), "broker-MiB/s")
			b.ReportMetric(rate(ours), "serve-MiB/s")
			b.ReportMetric(rate(ours)/rate(broker), "ratio")
		}
	}
	b.Run("franz-go", compare(franzGo))
	b.Run("java", compare(java))
}
