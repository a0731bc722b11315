package serve

import (
	"errors"
	"fmt"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"replicate.example/replicate/checkpoint"
	"replicate.example/replicate/internal/logstore"
	"replicate.example/replicate/internal/replica"
)

func brokerAddress(response *kmsg.MetadataResponse) string {
	return fmt.Sprintf("%s:%d", response.Brokers[0].Host, response.Brokers[0].Port)
}

func TestMetadata(t *testing.T) {
	// The topic ancient has no id, and only its partition 1 is mirrored. Of the three partitions of orders, only 0 is.
	f := newFixture(t, data(3, 0, 0, "a"))
	f.createLog(logstore.LogSpec{Identity: checkpoint.Identity{Topic: "ancient", Partition: 1, Generation: 1}})
	must(t, errors.Join(f.store.SetTopic(replica.Topic{Name: orders, ID: ordersID, Partitions: 3}), f.store.Sync()))

	first := f.serveLive().dial().metadata()
	equal(t, "address", brokerAddress(first), f.server.Addr())
	equal(t, "cluster id", orEmpty(first.ClusterID), "source")
	equal(t, "partitions of ancient", len(first.Topics[0].Partitions), 2)
	equal(t, "partitions of orders", len(first.Topics[1].Partitions), 3)
	equal(t, "id of orders", first.Topics[1].TopicID, ordersID)

	f.options.Advertise = "replay.example:19092"
	client := f.serveFixed("").dial()
	second := client.metadata()
	equal(t, "advertised address", brokerAddress(second), f.options.Advertise)
	equal(t, "id of ancient on another server", second.Topics[0].TopicID, first.Topics[0].TopicID)
	equal(t, "ancient lacks an id", checkpoint.TopicID(second.Topics[0].TopicID).IsZero(), false)

	named := ask[*kmsg.MetadataResponse](client, &kmsg.MetadataRequest{
		Version:                12,
		AllowAutoTopicCreation: true,
		Topics: []kmsg.MetadataRequestTopic{
			{Topic: new("absent")}, {Topic: new("absent")}, {TopicID: ordersID},
		},
	})
	wantCode(t, "an absent topic", named.Topics[0].ErrorCode, kerr.UnknownTopicOrPartition)
	equal(t, "a topic by id, after a repeat that is left out", orEmpty(named.Topics[1].Topic), orders)

	request := fetchRequest(0)
	firstPartition(request).Partition = 2
	notMirrored := client.fetch(request)
	wantCode(t, "a partition with no log", notMirrored.ErrorCode, nil)
	equal(t, "the end of a partition with no log", notMirrored.HighWatermark, 0)
}

func TestEmptyCleanupPolicyIsServedAsKafkaHadIt(t *testing.T) {
	for wantSource, setOnTopic := range map[kmsg.ConfigSource]map[string]string{
		kmsg.ConfigSourceDefaultConfig:      nil,
		kmsg.ConfigSourceDynamicTopicConfig: {"cleanup.policy": ""},
	} {
		got := topicConfigs(replica.Topic{CleanupPolicy: "none", Config: setOnTopic}, []string{"cleanup.policy"})[0]
		equal(t, "value", *got.Value, "")
		equal(t, "source", got.Source, wantSource)
	}
}
