//go:build kafka && long

package e2e

import (
	"bytes"
	"cmp"
	"context"
	"flag"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"replicate.example/replicate/internal/testing/clitest"
	"replicate.example/replicate/internal/testing/kafkatest"
)

var (
	chaosDuration = flag.Duration("chaos.duration", 10*time.Minute, "how long TestChaos goes on killing")
	chaosSeed     = flag.Uint64("chaos.seed", 0, "the seed of TestChaos's choices, or 0 for a new one")
)

const chaosPartitions = 6

// TestChaos kills one broker at a time, so the cluster loses nothing and the mirror must report no loss.
func TestChaos(t *testing.T) {
	seed := cmp.Or(*chaosSeed, rand.Uint64())
	t.Logf("-chaos.seed=%d", seed)
	cluster := kafkatest.Start(t, kafkatest.Options{Brokers: 3, SessionTimeout: 6 * time.Second, Properties: map[string]string{
		"min.insync.replicas":                                         "2",
		"transaction.state.log.min.isr":                               "2",
		"transaction.abort.timed.out.transaction.cleanup.interval.ms": "1000",
	}})
	replicas := slices.Repeat([][]int32{{1, 2, 3}, {2, 3, 1}, {3, 1, 2}}, chaosPartitions/3)
	source := newTopic(t, cluster, nil, replicas...)
	r := newReplica(source)
	mirror := r.follow()
	stopPlain := source.keepWriting(chaosPartitions, 100)
	stopFirst := source.keepTransacting("first", seed)
	stopSecond := source.keepTransacting("second", seed+1)

	random := rand.New(rand.NewPCG(seed, 0))
	var brokerKills, mirrorKills int
	var shown [chaosPartitions]int64 // The highest log end that the store has shown.
	maybeKillMirror := func() {
		time.Sleep(time.Duration(random.Int64N(int64(3 * time.Second))))
		for _, p := range r.positions() {
			if p.End < shown[p.Partition] {
				t.Fatalf("partition %d fell back from offset %d to %d", p.Partition, shown[p.Partition], p.End)
			}
			shown[p.Partition] = p.End
		}
		if random.IntN(2) == 0 {
			r.kill(mirror)
			mirror = r.follow()
			mirrorKills++
		}
	}
	for began := time.Now(); time.Since(began) < *chaosDuration; brokerKills++ {
		maybeKillMirror()
		victim := 1 + random.Int32N(3)
		t.Logf("%v: killing broker %d", time.Since(began).Round(time.Second), victim)
		must(t, cluster.Kill(victim))
		for range random.IntN(6) {
			maybeKillMirror()
		}
		must(t, cluster.Restart(victim))
		maybeKillMirror()
		for partition := range int32(chaosPartitions) {
			must(t, cluster.AwaitISR(t.Context(), source.name, partition, 1, 2, 3))
		}
		must(t, cluster.MoveLeader(t.Context(), source.name, random.Int32N(chaosPartitions), victim))
	}
	stopPlain()
	stopFirst()
	stopSecond()

	var offsets int64
	for partition := range int32(chaosPartitions) {
		clitest.Await(t, "every transaction has ended, and the mirror has it", func() bool {
			p := r.position(partition)
			return p.Stable == p.End && p.End == source.highWatermark(partition)
		})
		offsets += r.position(partition).End
	}
	r.stop(mirror)
	t.Logf("mirrored %d offsets through %d kills of a broker and %d of the mirror", offsets, brokerKills, mirrorKills)
	r.once(exitOK)
	r.requireEvents()
	r.requireVerified()
	r.requireExact(1, chaosPartitions)
	for partition := range int32(chaosPartitions) {
		r.requireSameAsConsumer(partition)
	}
	requireMentions(t, r.run(exitOK, "dump", "--batches", "-p", "0").Stdout, "outcome: committed", "outcome: aborted")
}

// keepTransacting commits and aborts at random. After a failure a new client takes over, as in an application.
func (s *topic) keepTransacting(id string, seed uint64) (stop func()) {
	random := rand.New(rand.NewPCG(seed, 1))
	var client *kgo.Client
	return keepDoing(s.t, 200*time.Millisecond, func() (err error) {
		if client == nil {
			client, err = s.cluster.Client(
				kgo.TransactionalID(id),
				kgo.TransactionTimeout(20*time.Second),
				kgo.DefaultProduceTopic(s.name),
				kgo.RecordPartitioner(kgo.ManualPartitioner()),
				kgo.ProducerBatchCompression(codecs[random.IntN(len(codecs))]),
			)
			if err != nil {
				return err
			}
		}
		var records []*kgo.Record
		for range 1 + random.IntN(20) {
			records = append(records, &kgo.Record{
				Partition: random.Int32N(chaosPartitions),
				Value:     bytes.Repeat(kafkatest.Noise(20), 10),
			})
		}
		ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
		defer cancel()
		failure := client.BeginTransaction()
		if failure == nil {
			failure = send(ctx, client, records...)
		}
		if failure == nil {
			failure = client.EndTransaction(ctx, random.IntN(3) > 0)
		}
		if failure != nil {
			client.Close()
			client = nil
		}
		return nil
	})
}
