package serve

import (
	"bytes"
	"compress/gzip"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"replicate.example/replicate/checkpoint"
	"replicate.example/replicate/internal/logstore"
	"replicate.example/replicate/internal/replica"
	"replicate.example/replicate/internal/testing/batchtest"
)

const plenty = 1 << 20

func TestEveryFetchVersionSendsTheStoredBytes(t *testing.T) {
	specs := []batchtest.Spec{data(0, 0, 4, "a"), data(2, 5, 9, "b")}
	w := newRig(t, specs...).fixed("").dial()
	for version := int16(4); version <= 16; version++ {
		request := fetchRequest(3)
		if request.Version = version; !bytes.Equal(w.fetch(request).RecordBatches, batchtest.Join(specs...)) {
			t.Errorf("version %d sends other bytes", version)
		}
	}
}

func TestFetchRefusals(t *testing.T) {
	w := newRig(t, data(3, 0, 9, "a")).fixed("2:8").dial()
	for want, edit := range map[*kerr.Error]func(*kmsg.FetchRequest, *kmsg.FetchRequestTopicPartition){
		kerr.UnknownTopicOrPartition: func(_ *kmsg.FetchRequest, p *kmsg.FetchRequestTopicPartition) { p.Partition = 1 },
		kerr.FencedLeaderEpoch:       func(_ *kmsg.FetchRequest, p *kmsg.FetchRequestTopicPartition) { p.CurrentLeaderEpoch = 2 },
		nil:                          func(_ *kmsg.FetchRequest, p *kmsg.FetchRequestTopicPartition) { p.CurrentLeaderEpoch = 9 },
		kerr.UnknownTopicID: func(r *kmsg.FetchRequest, _ *kmsg.FetchRequestTopicPartition) {
			r.Version, r.Topics[0].TopicID[1] = 13, 1
		},
	} {
		request := fetchRequest(2)
		edit(request, &request.Topics[0].Partitions[0])
		wantCode(t, "fetch", w.fetch(request).ErrorCode, want)
	}
	for _, offset := range []int64{-1, 1, 9} {
		wantCode(t, fmt.Sprint("offset ", offset), w.fetch(fetchRequest(offset)).ErrorCode, kerr.OffsetOutOfRange)
	}
}

func TestOnlyTheFirstBatchExceedsTheLimits(t *testing.T) {
	r := newRig(t, data(0, 0, 0, "a"), data(0, 1, 1, "a"), data(0, 2, 2, "a"))
	r.log = r.create(logstore.LogSpec{Identity: checkpoint.Identity{Topic: orders, Partition: 1, Generation: 1, TopicID: ordersID}})
	r.append(data(0, 0, 0, "b"))
	w, size := r.live().dial(), int32(len(data(0, 0, 0, "a").Bytes()))
	for _, c := range []struct {
		reply, each int32
		want        [2]int
	}{{plenty, plenty, [2]int{3, 1}}, {plenty, 1, [2]int{1, 0}}, {1, plenty, [2]int{1, 0}}, {plenty, 2 * size, [2]int{2, 1}}, {3 * size, plenty, [2]int{3, 0}}} {
		request := fetchRequest(0)
		first := request.Topics[0].Partitions[0]
		first.PartitionMaxBytes = c.each
		second := first
		second.Partition = 1
		request.MaxBytes, request.Topics[0].Partitions = c.reply, []kmsg.FetchRequestTopicPartition{first, second, first}
		got := ask[*kmsg.FetchResponse](w, request).Topics[0].Partitions
		equal(t, "partitions", len(got), 2)
		equal(t, fmt.Sprint(c), [2]int{countBatches(got[0].RecordBatches), countBatches(got[1].RecordBatches)}, c.want)
	}
	await(t, "the replies' memory is given back", func() bool { return r.server.reservedFetchBytes.Load() == 0 })
}

func TestAWrongGuessAtTheNextFetchIsDropped(t *testing.T) {
	specs := []batchtest.Spec{data(0, 0, 0, "a"), data(0, 1, 1, "b").In(1), data(0, 2, 2, "c")}
	r := newRig(t, specs...).fixed("")
	w := r.dial()
	fetch := func(offset int64, isolation int8) kmsg.FetchResponseTopicPartition {
		request := fetchRequest(offset)
		request.IsolationLevel, request.Topics[0].Partitions[0].PartitionMaxBytes = isolation, int32(len(specs[0].Bytes()))
		got := w.fetch(request)
		equal(t, "records", string(got.RecordBatches), string(specs[offset].Bytes()))
		return got
	}
	for _, offset := range []int64{0, 1, 1, 0, 2, 0} {
		fetch(offset, 0)
	}
	equal(t, "aborted transactions", len(fetch(1, readCommitted).AbortedTransactions), 1)
	await(t, "the next batch is read ahead", func() bool { return r.server.reservedFetchBytes.Load() == int64(len(specs[2].Bytes())) })
	must(t, w.Close())
	await(t, "it is let go", func() bool { return r.server.reservedFetchBytes.Load() == 0 })
}

func TestRepliesShrinkWhenMemoryIsShort(t *testing.T) {
	large := strings.Repeat("x", shrunkResponseBytes/2)
	r := newRig(t, data(0, 0, 0, large), data(0, 1, 1, large), data(0, 2, 2, large)).live()
	equal(t, "batches", countBatches(r.dial().fetch(fetchRequest(0)).RecordBatches), 3)
	r.server.reservedFetchBytes.Add(fetchMemoryBytes)
	equal(t, "batches", countBatches(r.dial().fetch(fetchRequest(0)).RecordBatches), 1)
}

func TestALongPollIsWokenByACommit(t *testing.T) {
	r := newRig(t, data(0, 0, 0, "a")).live()
	w, request := r.dial(), fetchRequest(1)
	request.MaxWaitMillis, request.MinBytes = int32(2*patience.Milliseconds()), int32(len(data(0, 1, 1, "b").Bytes())+1)
	w.send(request)
	r.append(data(0, 1, 1, "b"))
	r.append(data(0, 2, 2, "c"))
	equal(t, "batches", countBatches(receive[*kmsg.FetchResponse](w, request).Topics[0].Partitions[0].RecordBatches), 2)

	request, started := fetchRequest(3), time.Now()
	request.MaxWaitMillis = 30
	if got := w.fetch(request).RecordBatches; got == nil || len(got) > 0 || time.Since(started) < 30*time.Millisecond {
		t.Errorf("got %#v after %s", got, time.Since(started))
	}
}

func TestOpenTransactions(t *testing.T) {
	r := newRig(t, data(0, 0, 0, "aborted").In(1), data(0, 1, 1, "open").In(2), marker(0, 2, 1, false), data(0, 3, 3, "c").In(1), marker(0, 4, 1, true))
	equal(t, "at rest", r.fixed("").consume(0, readCommitted, plenty), "c3")
	r.awaitLog("counts as aborted")
	equal(t, "uncommitted", r.consume(0, 0, plenty), "aborted0 open1 c3")
	equal(t, "live", r.live().consume(0, readCommitted, plenty), "")
	equal(t, "last stable offset", r.dial().offsetAt(listLatest, readCommitted), 1)
	equal(t, "by time, past it", r.dial().offsetAt(3, readCommitted), -1)
	r.append(marker(0, 5, 2, true))
	equal(t, "live, once committed", r.consume(0, readCommitted, plenty), "open1 c3")
}

// A random history of producers that commit, abort, lose their marker or stay open, with holes and gaps,
// is read over random ranges and compared with what the history says.
func TestReadsAgreeWithAModel(t *testing.T) {
	type record struct {
		offset, visibleFrom int64 // To a committed read, in a selection that ends there or later.
	}
	const never = 1 << 40
	for seed := range uint64(6) {
		random, r := rand.New(rand.NewPCG(seed, 0)), newRig(t)
		var records []*record
		open, next := map[int64][]*record{}, int64(0)
		stage := func(a logstore.Append) {
			_, err := r.store.Append(r.log.ID, a)
			must(t, err)
		}
		for range 80 {
			switch producer, step := random.Int64N(4), random.IntN(20); {
			case step < 12:
				spec, hiddenBelow := data(1, next, next+random.Int64N(4), "").In(producer), next
				if step == 0 {
					spec = data(1, next+2, next+6, "").In(producer)
					hiddenBelow, open = next+3, map[int64][]*record{}
					r.durable(r.store.RestartAt(r.log.ID, hiddenBelow))
				} else if step < 4 {
					spec.Last += 2
				}
				for _, each := range spec.Records {
					if each.Offset >= hiddenBelow {
						added := &record{each.Offset, min(producer, 1) * never}
						records, open[producer] = append(records, added), append(open[producer], added)
					}
				}
				stage(logstore.Append{Batches: spec.Bytes()})
				next = spec.Last + 1 + random.Int64N(2)
			case producer == 0:
			case step < 18:
				commit := step < 16
				for _, each := range open[producer] {
					if commit {
						each.visibleFrom = next + 1
					}
				}
				stage(logstore.Append{Batches: marker(1, next, producer, commit).Bytes()})
				delete(open, producer)
				next++
			default:
				stage(logstore.Append{Undecided: []int64{producer}})
				delete(open, producer)
			}
		}
		end := r.durable(r.store.Log(r.log.ID)).LogEnd
		for range 12 {
			from := random.Int64N(end / 2)
			to := min(from+random.Int64N(end), end)
			r.fixed(fmt.Sprintf("%d:%d", from, to))
			for isolation := range int8(2) {
				var want []string
				for _, each := range records {
					if from <= each.offset && each.offset < to && (isolation != readCommitted || each.visibleFrom <= to) {
						want = append(want, fmt.Sprint(each.offset))
					}
				}
				for _, maxBytes := range []int32{1, 400, plenty} {
					what := fmt.Sprintf("seed %d, %d:%d, isolation %d, %d bytes", seed, from, to, isolation, maxBytes)
					equal(t, what, r.consume(from, isolation, maxBytes), strings.Join(want, " "))
				}
			}
		}
	}
}

func TestAGapIsPassedAndLogged(t *testing.T) {
	r := newRig(t, data(0, 0, 1, "a")).live()
	r.durable(r.store.RestartAt(r.log.ID, 12))
	equal(t, "end before the next batch", r.dial().offsetAt(listLatest, 0), 2)
	r.append(data(0, 10, 13, "b"))
	equal(t, "values", r.consume(0, 0, plenty), "a0 a1 b12 b13")
	r.awaitLog("start_offset=2 end_offset=12 reason=source_retention")
}

func TestOldMessageFormats(t *testing.T) {
	message := func(magic int8, offset, named int64) []byte {
		return batchtest.Message(magic, 0, batchtest.Record{Offset: offset, Timestamp: named, Value: fmt.Append(nil, "m", named)})
	}
	var inner bytes.Buffer
	zip := gzip.NewWriter(&inner)
	_, err := zip.Write(slices.Concat(message(1, 0, 2), message(1, 1, 3), message(1, 2, 4)))
	must(t, errors.Join(err, zip.Close()))
	stored := slices.Concat(message(0, 0, 0), message(1, 1, 1), batchtest.Message(1, 1, batchtest.Record{Offset: 4, Timestamp: 4, Value: inner.Bytes()}))
	r := newRig(t)
	r.durable(r.store.Append(r.log.ID, logstore.Append{Batches: stored}))
	if !bytes.Equal(r.fixed("").dial().fetch(fetchRequest(0)).RecordBatches, stored) {
		t.Error("the bytes differ")
	}
	equal(t, "up to the middle of a wrapper", r.fixed("0:4").consume(0, readCommitted, plenty), "m0 m1 m2 m3")
	equal(t, "from the middle of a wrapper", r.fixed("3").consume(3, readCommitted, plenty), "m3 m4")
}

func TestAConsumerFollowsATruncation(t *testing.T) {
	r := newRig(t, data(1, 0, 1, "kept"), data(1, 2, 3, "cut")).live()
	client, ctx := r.client(kgo.ConsumeTopics(orders), kgo.ConsumeResetOffset(kgo.NewOffset().AtStart())), r.context()
	var values []string
	var lost *kgo.ErrDataLoss
	readUntil := func(last string) {
		for !slices.Contains(values, last) {
			fetches := client.PollFetches(ctx)
			if err := fetches.Err(); !errors.As(err, &lost) {
				must(t, err)
			}
			fetches.EachRecord(func(r *kgo.Record) { values = append(values, string(r.Value)) })
		}
	}
	readUntil("cut3")
	r.durable(r.store.Truncate(r.log.ID, 2, replica.ReasonEpochDiverged))
	equal(t, "leader epoch", r.dial().metadata().Topics[0].Partitions[0].LeaderEpoch, 2)
	request := fetchRequest(4)
	request.Topics[0].Partitions[0].LastFetchedEpoch = 1
	equal(t, "diverging offset", r.dial().fetch(request).DivergingEpoch.EndOffset, 2)
	r.append(data(2, 2, 5, "new"))
	readUntil("new5")
	equal(t, "values", strings.Join(values, " "), "kept0 kept1 cut2 cut3 new2 new3 new4 new5")
	if lost == nil || lost.ResetTo != 2 {
		t.Errorf("the client was told %v", lost)
	}
}

func TestANewGenerationTakesOver(t *testing.T) {
	r := newRig(t, data(4, 0, 9, "old")).live()
	r.save(replica.GroupOffset{Group: "g", Offset: 5})
	w, byID := r.dial(), fetchRequest(10)
	byID.Version, byID.MaxWaitMillis = 16, int32(2*patience.Milliseconds())
	w.send(byID)
	r.log = r.create(logstore.LogSpec{Identity: checkpoint.Identity{Topic: orders, Generation: 2, TopicID: checkpoint.TopicID{2}}, Supersedes: r.log.ID})
	wantCode(t, "the waiting fetch", receive[*kmsg.FetchResponse](w, byID).Topics[0].Partitions[0].ErrorCode, kerr.UnknownTopicID)
	r.append(data(0, 0, 1, "new"))
	equal(t, "values", r.consume(0, 0, plenty), "new0 new1")
	equal(t, "topic id", w.metadata().Topics[0].TopicID, checkpoint.TopicID{2})
	equal(t, "group offset", w.committed("g"), -1)
}

func TestDamageIsAnError(t *testing.T) {
	r := newRig(t)
	for i, tag := range []string{"sound", "doomed", "sound"} {
		spec := data(0, int64(i), int64(i), strings.Repeat(tag, 60_000))
		r.durable(r.store.Append(r.log.ID, logstore.Append{Batches: spec.Bytes(), Backlog: true}))
	}
	must(t, r.store.Close())
	damaged := 0
	must(t, filepath.WalkDir(r.store.Dir(), func(path string, _ os.DirEntry, err error) error {
		if content, _ := os.ReadFile(path); bytes.Contains(content, []byte("doomeddoomed")) {
			damaged++
			return os.WriteFile(path, bytes.Replace(content, []byte("doomeddoomed"), []byte("doomedDOOMED"), 1), 0o600)
		}
		return err
	}))
	equal(t, "files damaged", damaged, 1)
	view, err := logstore.OpenView(r.store.Dir())
	must(t, err)
	t.Cleanup(func() { _ = view.Close() })
	w := r.start(r.sourceOf(view, "", time.Time{})).dial()

	equal(t, "batches before the damage", countBatches(w.fetch(fetchRequest(0)).RecordBatches), 1)
	equal(t, "batches after it", countBatches(w.fetch(fetchRequest(2)).RecordBatches), 1)
	err = r.client(kgo.ConsumeTopics(orders), kgo.ConsumeResetOffset(kgo.NewOffset().At(1))).PollFetches(r.context()).Err()
	if !errors.Is(err, kerr.InvalidRecord) {
		t.Errorf("the consumer got %v", err)
	}
	r.awaitLog("offsets 1 to 1 are damaged")
}

func TestLargeAndSmallRecordsKeepTheirPlaces(t *testing.T) {
	specs := []batchtest.Spec{
		data(0, 0, 0, strings.Repeat("a", minSplicedBytes)), data(0, 0, 0, "b"), data(0, 0, 0, strings.Repeat("c", 2*minSplicedBytes)), data(0, 0, 0, "d"),
	}
	r, request := newRig(t, specs[0]), fetchRequest(0)
	wanted := request.Topics[0].Partitions[0]
	for _, spec := range specs[1:] {
		wanted.Partition++
		r.log = r.create(logstore.LogSpec{Identity: checkpoint.Identity{Topic: orders, Partition: wanted.Partition, Generation: 1, TopicID: ordersID}})
		r.append(spec)
		request.Topics[0].Partitions = append(request.Topics[0].Partitions, wanted)
	}
	w := r.live().dial()
	for request.Version = 4; request.Version <= 16; request.Version++ {
		got := ask[*kmsg.FetchResponse](w, request).Topics[0].Partitions
		for i, spec := range specs {
			equal(t, fmt.Sprint("version ", request.Version, ", partition ", i), bytes.Equal(got[i].RecordBatches, spec.Bytes()), true)
		}
	}
}

func TestLargeFetchesGoOnWhereTheLastEnded(t *testing.T) {
	var specs []batchtest.Spec
	for offset := range int64(160) {
		specs = append(specs, data(0, offset, offset, strings.Repeat("x", 100<<10)))
	}
	r := newRig(t, specs...).fixed("")
	w := r.dial()
	for _, offset := range []int64{0, 10, 20, 20, 5, 30, 40, 50, 60, 70, 80, 90, 100, 110, 120, 130, 140, 150, 0, 10} {
		request := fetchRequest(offset)
		request.MaxBytes, request.Topics[0].Partitions[0].PartitionMaxBytes = 2<<20, 1<<20
		equal(t, fmt.Sprint("from ", offset), bytes.Equal(w.fetch(request).RecordBatches, batchtest.Join(specs[offset:offset+10]...)), true)
	}
	must(t, w.Close())
	await(t, "all is let go", func() bool { return r.server.reservedFetchBytes.Load() == 0 })
}
