package groupoffsets

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"github.com/twmb/franz-go/pkg/kversion"
	"golang.org/x/sync/errgroup"

	"replicate.example/replicate/checkpoint"
	"replicate.example/replicate/internal/replica"
)

const (
	firstBatchedOffsetFetch = 8 // KIP-709, in Kafka 3.0.
	lastOffsetFetchByName   = 9
	groupsPerRequest        = 200
	requestsInFlight        = 16 // To one broker that takes a single group at a time.
)

type topicPartition struct {
	topic     string
	partition int32
}

// cluster reads group offsets. A broker lists just the groups that it coordinates, so it is asked for
// their offsets directly. That saves FindCoordinator, which would also create __consumer_offsets.
type cluster struct {
	client *kgo.Client
	probed bool
}

func newCluster(options []kgo.Opt) (*cluster, error) {
	versions := kversion.Stable()
	versions.SetMaxKeyVersion(kmsg.OffsetFetch.Int16(), lastOffsetFetchByName)
	client, err := kgo.NewClient(append(slices.Clone(options), kgo.MaxVersions(versions), kgo.RequestRetries(1), kgo.DisableClientMetrics())...)
	return &cluster{client: client}, err
}

// harvest is what one look at the cluster found. One broker's or group's failure leaves the rest good.
type harvest struct {
	logs map[topicPartition]replica.Log

	mu         sync.Mutex
	offsets    map[replica.LogID][]replica.GroupOffset
	listed     int
	responsive kmsg.Requestor // The broker that last gave offsets.
	denied     bool
	err        error // The first that is not about permission.
}

// ok notes an error, and reports whether there was none.
func (h *harvest) ok(err error) bool {
	h.mu.Lock()
	defer h.mu.Unlock()
	switch {
	case errors.Is(err, kerr.GroupAuthorizationFailed), errors.Is(err, kerr.ClusterAuthorizationFailed):
		h.denied = true
	case errors.Is(err, kerr.GroupIDNotFound): // Deleted since it was listed, or not a group of consumers.
	case h.err == nil:
		h.err = err
	}
	return err == nil
}

func (h *harvest) add(group string, at topicPartition, offset int64, metadata *string, code int16) {
	log, mirrored := h.logs[at]
	if !mirrored || !h.ok(kerr.ErrorForCode(code)) || offset < 0 {
		return
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	h.offsets[log.ID] = append(h.offsets[log.ID], replica.GroupOffset{Group: group, Offset: offset, Metadata: text(metadata)})
}

func text(s *string) string { return *cmp.Or(s, new(string)) }

func (c *cluster) offsets(ctx context.Context, logs map[topicPartition]replica.Log, limit time.Duration) *harvest {
	ctx, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	h := &harvest{logs: logs, offsets: map[replica.LogID][]replica.GroupOffset{}}
	metadata, err := readMetadata(ctx, c.client, nil)
	if !h.ok(err) {
		return h
	}
	// A silent broker must leave time to check what the others have said.
	reading, cancelReading := context.WithTimeout(ctx, limit*2/3)
	defer cancelReading()
	var brokers sync.WaitGroup
	for _, broker := range metadata.Brokers {
		brokers.Go(func() {
			if err := h.readBroker(reading, c.client.Broker(int(broker.NodeID))); err != nil {
				h.ok(fmt.Errorf("broker %d: %w", broker.NodeID, err))
			}
		})
	}
	brokers.Wait()
	if h.listed == 0 && h.err == nil && !c.probed && len(metadata.Brokers) > 0 {
		// A listing leaves out the groups that we may not describe. Only asking by name tells that from having none.
		var probe harvest
		_, err := probe.fetch(ctx, c.client.Broker(int(metadata.Brokers[0].NodeID)), "replicate-permission-check")
		c.probed, h.denied = err == nil, h.denied || probe.denied
	}
	if len(h.offsets) > 0 && !h.ok(h.dropReplaced(ctx)) {
		h.offsets = nil
	}
	return h
}

func readMetadata(ctx context.Context, from kmsg.Requestor, topics []string) (*kmsg.MetadataResponse, error) {
	request := kmsg.NewPtrMetadataRequest()
	request.AllowAutoTopicCreation, request.Topics = false, []kmsg.MetadataRequestTopic{}
	for _, topic := range topics {
		request.Topics = append(request.Topics, kmsg.MetadataRequestTopic{Topic: &topic})
	}
	return request.RequestWith(ctx, from)
}

// dropReplaced drops the offsets of a topic or cluster that has been made anew under the same name,
// which the mirror may not have noticed yet.
func (h *harvest) dropReplaced(ctx context.Context) error {
	ids := map[string]checkpoint.TopicID{}
	for _, log := range h.logs {
		// Brokers that have no topic ids may create a topic that is named.
		if h.offsets[log.ID] != nil && !log.TopicID.IsZero() {
			ids[log.Topic] = checkpoint.TopicID{}
		}
	}
	metadata, err := readMetadata(ctx, h.responsive, slices.Collect(maps.Keys(ids)))
	if err != nil {
		return err
	}
	for _, topic := range metadata.Topics {
		ids[text(topic.Topic)] = topic.TopicID
	}
	clusterID := text(metadata.ClusterID)
	for _, log := range h.logs {
		if !log.TopicID.IsZero() && log.TopicID != ids[log.Topic] || log.ClusterID != "" && clusterID != "" && log.ClusterID != clusterID {
			delete(h.offsets, log.ID)
		}
	}
	return nil
}

func (h *harvest) readBroker(ctx context.Context, broker kmsg.Requestor) error {
	listing, err := kmsg.NewPtrListGroupsRequest().RequestWith(ctx, broker)
	if err != nil {
		return err
	}
	h.ok(kerr.ErrorForCode(listing.ErrorCode)) // A broker that is still loading lists some groups all the same.
	var groups []string
	for _, g := range listing.Groups {
		groups = append(groups, g.Group)
	}
	h.mu.Lock()
	h.listed += len(groups)
	h.mu.Unlock()

	for batched := true; batched && len(groups) > 0; {
		n := min(len(groups), groupsPerRequest)
		if batched, err = h.fetch(ctx, broker, groups[:n]...); err != nil {
			return err
		} else if !batched {
			n = 1
		}
		groups = groups[n:]
	}
	singles, ctx := errgroup.WithContext(ctx)
	singles.SetLimit(requestsInFlight)
	for _, group := range groups {
		singles.Go(func() error {
			_, err := h.fetch(ctx, broker, group)
			return err
		})
	}
	return singles.Wait()
}

// fetch reads all the offsets of the groups, or of the first alone if the broker does not take a batch.
// Naming the mirrored partitions instead would bring a line for each of them in each group.
func (h *harvest) fetch(ctx context.Context, broker kmsg.Requestor, groups ...string) (batched bool, err error) {
	request := kmsg.NewPtrOffsetFetchRequest()
	request.Group = groups[0]
	for _, name := range groups {
		group := kmsg.NewOffsetFetchRequestGroup()
		group.Group = name
		request.Groups = append(request.Groups, group)
	}
	response, err := request.RequestWith(ctx, broker)
	if err != nil || !h.ok(kerr.ErrorForCode(response.ErrorCode)) {
		return false, err
	}
	h.mu.Lock()
	h.responsive = broker
	h.mu.Unlock()
	for _, topic := range response.Topics {
		for _, p := range topic.Partitions {
			h.add(groups[0], topicPartition{topic.Topic, p.Partition}, p.Offset, p.Metadata, p.ErrorCode)
		}
	}
	for _, group := range response.Groups {
		h.ok(kerr.ErrorForCode(group.ErrorCode))
		for _, topic := range group.Topics {
			for _, p := range topic.Partitions {
				h.add(group.Group, topicPartition{topic.Topic, p.Partition}, p.Offset, p.Metadata, p.ErrorCode)
			}
		}
	}
	return response.Version >= firstBatchedOffsetFetch, nil
}
