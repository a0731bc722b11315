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

// The benchmark's topic holds random records, which are not compressed.
const (
	bulkTopic       = "bulk"
	bulkPartitions  = 16
	bulkRecordBytes = 1 << 10
	bulkBatchBytes  = 16 << 10

	warmUpPasses = 3
)

// BenchmarkAgainstABroker has one consumer read the same topic from a broker and from serve, by turns.
func BenchmarkAgainstABroker(b *testing.B) {
	cluster := kafkatest.Start(b, kafkatest.Options{FullJIT: true})
	bulk := newSourceTopic(b, cluster, bulkTopic, bulkPartitions, nil)
	bench := throughputBenchmark{
		cluster:       cluster,
		brokerAddress: bulk.address,
		records:       (*mebibytes << 20) / bulkRecordBytes,
	}
	bench.fill(b, bulk)
	bench.servedAddress, _ = serveStore(b, mirrorOnce(b, bulk.address, bulkTopic))

	for range warmUpPasses {
		bench.consumeWithFranzGo(b, bench.brokerAddress)
		bench.consumeWithFranzGo(b, bench.servedAddress)
	}
	b.Run("franz-go", func(b *testing.B) { bench.compare(b, bench.consumeWithFranzGo) })
	b.Run("java", func(b *testing.B) { bench.compare(b, bench.consumeWithJava) })
}

type throughputBenchmark struct {
	cluster       *kafkatest.Cluster
	brokerAddress string
	servedAddress string
	records       int
}

func (t *throughputBenchmark) fill(b *testing.B, bulk sourceTopic) {
	producer := bulk.producer(
		kgo.ProducerBatchMaxBytes(bulkBatchBytes),
		kgo.ProducerBatchCompression(kgo.NoCompression()))
	var produced kgo.FirstErrPromise
	for i := range t.records {
		value := make([]byte, bulkRecordBytes)
		_, _ = rand.Read(value)
		producer.Produce(b.Context(), &kgo.Record{Partition: int32(i % bulkPartitions), Value: value}, produced.Promise())
	}
	must(b, produced.Err())
}

// compare reports the median rate of each side. The function consume reads the whole topic, and returns the time taken.
func (t *throughputBenchmark) compare(b *testing.B, consume func(b *testing.B, address string) time.Duration) {
	var brokerPasses, servedPasses []time.Duration
	for b.Loop() {
		brokerPasses = append(brokerPasses, consume(b, t.brokerAddress))
		servedPasses = append(servedPasses, consume(b, t.servedAddress))
	}

	brokerRate := medianMiBPerSecond(brokerPasses)
	servedRate := medianMiBPerSecond(servedPasses)
	b.ReportMetric(0, "ns/op") // This hides the time of a pair of passes, which means nothing.
	b.ReportMetric(brokerRate, "broker-MiB/s")
	b.ReportMetric(servedRate, "serve-MiB/s")
	b.ReportMetric(servedRate/brokerRate, "ratio")
}

func medianMiBPerSecond(passes []time.Duration) float64 {
	slices.Sort(passes)
	return float64(*mebibytes) / passes[len(passes)/2].Seconds()
}

func (t *throughputBenchmark) consumeWithFranzGo(b *testing.B, address string) time.Duration {
	started := time.Now()
	consumer := newClient(b, address, kgo.ConsumeTopics(bulkTopic), kgo.FetchMaxWait(10*time.Millisecond))
	defer consumer.Close()

	consumed := 0
	for consumed < t.records {
		fetches := consumer.PollFetches(b.Context())
		must(b, fetches.Err())
		consumed += fetches.NumRecords()
	}
	return time.Since(started)
}

func (t *throughputBenchmark) consumeWithJava(b *testing.B, address string) time.Duration {
	command := t.cluster.Tool("org.apache.kafka.tools.ConsumerPerformance",
		"--bootstrap-server", address, "--topic", bulkTopic, "--num-records", fmt.Sprint(t.records), "--hide-header")
	// kafkatest starts tools without the optimising compiler, which would make the consumer the limit.
	command.Args = slices.DeleteFunc(command.Args, func(arg string) bool {
		return strings.HasPrefix(arg, "-XX:TieredStopAtLevel")
	})
	report := clientOutput(b, command)

	const (
		recordsColumn     = 4
		fetchMillisColumn = 7 // This time leaves out joining the group.
	)
	columns := strings.Split(report, ", ")
	if len(columns) <= fetchMillisColumn || columns[recordsColumn] != fmt.Sprint(t.records) {
		b.Fatalf("the consumer reports %s", report)
	}
	fetchMillis, err := strconv.Atoi(columns[fetchMillisColumn])
	must(b, err)
	return time.Duration(fetchMillis) * time.Millisecond
}
