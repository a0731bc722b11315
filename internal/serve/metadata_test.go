package serve

import (
	"errors"
	"fmt"
	"testing"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"replicate.example/replicate/checkpoint"
	"replicate.example/replicate/internal/logstore"
	"replicate.example/replicate/internal/replica"
)

func TestMetadata(t *testing.T) {
	r := newRig(t, data(3, 0, 0, "a"))
	r.create(logstore.LogSpec{Identity: checkpoint.Identity{Topic: "ancient", Partition: 1, Generation: 1}})
	must(t, errors.Join(r.store.SetTopic(replica.Topic{Name: orders, ID: ordersID, Partitions: 3}), r.store.Sync()))
	first := r.live().dial().metadata()
	equal(t, "address", fmt.Sprintf("%s:%d", first.Brokers[0].Host, first.Brokers[0].Port), r.server.Addr())
	equal(t, "cluster id", orEmpty(first.ClusterID), "source")
	equal(t, "partitions", [2]int{len(first.Topics[0].Partitions), len(first.Topics[1].Partitions)}, [2]int{2, 3})
	equal(t, "topic id", first.Topics[1].TopicID, ordersID)

	r.options.Advertise = "replay.example:19092"
	w := r.fixed("").dial()
	again := w.metadata()
	equal(t, "address", fmt.Sprintf("%s:%d", again.Brokers[0].Host, again.Brokers[0].Port), r.options.Advertise)
	if id := again.Topics[0].TopicID; id != first.Topics[0].TopicID || id == [16]byte{} {
		t.Errorf("a made-up topic id went from %x to %x", first.Topics[0].TopicID, id)
	}
	named := ask[*kmsg.MetadataResponse](w, &kmsg.MetadataRequest{Version: 12, AllowAutoTopicCreation: true,
		Topics: []kmsg.MetadataRequestTopic{{Topic: new("absent")}, {Topic: new("absent")}, {TopicID: ordersID}}})
	wantCode(t, "an absent topic", named.Topics[0].ErrorCode, kerr.UnknownTopicOrPartition)
	equal(t, "a topic by id", orEmpty(named.Topics[1].Topic), orders)

	request := fetchRequest(0)
	request.Topics[0].Partitions[0].Partition = 2
	notHeld := w.fetch(request)
	wantCode(t, "a partition that is not held", notHeld.ErrorCode, nil)
	equal(t, "its end", notHeld.HighWatermark, 0)
}

func TestEmptyCleanupPolicyIsServedAsKafkaHadIt(t *testing.T) {
	for source, own := range map[kmsg.ConfigSource]map[string]string{
		kmsg.ConfigSourceDefaultConfig: nil, kmsg.ConfigSourceDynamicTopicConfig: {"cleanup.policy": ""},
	} {
		got := topicConfigs(replica.Topic{CleanupPolicy: "none", Config: own}, []string{"cleanup.policy"})[0]
		equal(t, "value", *got.Value, "")
		equal(t, "source", got.Source, source)
	}
}

func TestListOffsets(t *testing.T) {
	late := data(2, 10, 19, "b")
	late.Records[3].Timestamp = 500
	r := newRig(t, data(1, 0, 9, "a"), late)
	for offsets, answers := range map[string]map[int64]int64{
		"":      {listEarliest: 0, listLatest: 20, listMaxTimestamp: 13, 0: 0, 12: 12, 14: 13, 501: -1},
		"5:13":  {listEarliest: 5, listLatest: 13, listMaxTimestamp: 12, 0: 5, 12: 12, 14: -1},
		"14":    {listEarliest: 14, listMaxTimestamp: 19, 0: 14, 100: -1},
		"20:20": {listEarliest: 20, listLatest: 20, listMaxTimestamp: -1, 0: -1},
	} {
		w := r.fixed(offsets).dial()
		for timestamp, want := range answers {
			equal(t, fmt.Sprintf("-o %q, timestamp %d", offsets, timestamp), w.offsetAt(timestamp, 0), want)
		}
	}
}

func TestOffsetsForLeaderEpoch(t *testing.T) {
	r := newRig(t, data(1, 0, 9, "a"), data(4, 10, 19, "b"))
	for offsets, answers := range map[string]map[int32]string{
		"":    {-1: "-1 -1", 0: "0 0", 1: "1 10", 3: "1 10", 4: "4 20", 9: "4 20"},
		"0:5": {1: "1 5", 4: "4 5"},
	} {
		w := r.fixed(offsets).dial()
		for epoch, want := range answers {
			got := ask[*kmsg.OffsetForLeaderEpochResponse](w, epochRequest(epoch)).Topics[0].Partitions[0]
			equal(t, fmt.Sprintf("-o %q, epoch %d", offsets, epoch), fmt.Sprint(got.LeaderEpoch, got.EndOffset), want)
		}
	}
}

func epochRequest(epoch int32) *kmsg.OffsetForLeaderEpochRequest {
	return &kmsg.OffsetForLeaderEpochRequest{Version: 4, Topics: []kmsg.OffsetForLeaderEpochRequestTopic{
		{Topic: orders, Partitions: []kmsg.OffsetForLeaderEpochRequestTopicPartition{{CurrentLeaderEpoch: -1, LeaderEpoch: epoch}}},
	}}
}

func TestWritesAreRefused(t *testing.T) {
	r := newRig(t, data(0, 0, 0, "a")).live()
	ctx, admin := r.context(), kadm.NewClient(r.client())
	_, created := admin.CreateTopic(ctx, 1, 1, nil, "new")
	_, deleted := admin.DeleteTopic(ctx, orders)
	var before kadm.Offsets
	before.AddOffset(orders, 0, 1, -1)
	trimmed, err := admin.DeleteRecords(ctx, before)
	must(t, err)
	produced := r.client().ProduceSync(ctx, &kgo.Record{Topic: orders}).FirstErr()
	for i, err := range []error{created, deleted, trimmed.Error(), produced} {
		if !errors.Is(err, kerr.PolicyViolation) {
			t.Errorf("write %d: %v", i, err)
		}
	}
	if err := r.client(kgo.TransactionalID("t")).BeginTransaction(); !errors.Is(err, kerr.TransactionalIDAuthorizationFailed) {
		t.Errorf("a transaction: %v", err)
	}
	w := r.dial()
	w.send(&kmsg.ProduceRequest{Version: 7})
	w.wantClosed()
	equal(t, "values", r.consume(0, 0, plenty), "a0")
}
