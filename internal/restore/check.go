package restore

import (
	"context"
	"fmt"
	"math"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// review holds what a topic's surveys found against its settings, our permissions and our limits.
func (r *Restore) review(ctx context.Context, t *Topic) error {
	var holes, filler, reads bool
	for _, p := range t.Partitions {
		if t.notes = append(t.notes, p.notes...); p.obstacle != nil {
			t.obstacles = append(t.obstacles, p.obstacle)
		}
		if p.loads() {
			holes, filler = holes || p.missing > 0, filler || p.job.Mode == Original && p.job.Start > 0
		}
		reads = reads || p.loads() || len(p.Groups) > 0
	}
	for _, need := range []struct {
		needed    bool
		operation kmsg.ACLOperation
		name      string
	}{
		{t.loads(), kmsg.ACLOperationWrite, "Write"},
		{reads, kmsg.ACLOperationRead, "Read"},
		{filler, kmsg.ACLOperationDelete, "Delete"},
		{len(t.settings.owed) > 0, kmsg.ACLOperationAlterConfigs, "AlterConfigs"},
	} {
		if need.needed && !t.operations.allow(need.operation) {
			t.obstacles = append(t.obstacles, missing(need.name, "topic "+t.Name))
		}
	}
	if !t.loads() {
		return nil
	}
	r.reviewSettings(t, time.Now())
	mayMark := true
	if holes {
		var err error
		if mayMark, err = r.cluster.mayWriteMarkers(ctx, t.Name); err != nil {
			return err
		}
	}
	return r.reviewPadding(ctx, t, mayMark)
}

func (r *Restore) reviewSettings(t *Topic, now time.Time) {
	final := t.settings.final
	oldest, newest, largest := int64(math.MaxInt64), int64(-1), int64(0)
	for _, p := range t.Partitions {
		if p.loads() {
			oldest, newest, largest = min(oldest, p.oldest), max(newest, p.newest), max(largest, p.Bytes)
		}
	}
	restamps := len(t.settings.owed) == 0 && final["message.timestamp.type"] == "LogAppendTime"
	if restamps {
		t.note("%s uses LogAppendTime, so the appended records get the present time", t.Name)
	}
	if least := final.number("min.insync.replicas", 1); t.ReplicationFactor > 0 && least > int64(t.ReplicationFactor) {
		t.note("%s has fewer replicas than its min.insync.replicas of %d, so producers may be refused: %s",
			t.Name, least, t.howToSet("min.insync.replicas", fmt.Sprint(t.ReplicationFactor)))
	}
	if policy := final["cleanup.policy"]; policy != "" && !strings.Contains(policy, "delete") {
		return
	}
	if size := final.number("retention.bytes", -1); size >= 0 && largest > size {
		t.note("a partition of %s is larger than its retention.bytes of %d, so its oldest records would expire at once: %s to keep them",
			t.Name, size, t.howToSet("retention.bytes", "-1"))
	}
	keep := final.number("retention.ms", -1)
	cutoff := now.UnixMilli() - keep
	if keep < 0 || oldest >= cutoff || restamps {
		return
	}
	advice := t.howToSet("retention.ms", "-1") + " to keep them"
	_, chosen := r.options.TopicConfig["retention.ms"]
	switch {
	case newest >= cutoff:
		t.note("the records of %s from before %s would expire at once under retention.ms=%d: %s",
			t.Name, time.UnixMilli(cutoff).UTC().Format(time.RFC3339), keep, advice)
	case chosen || t.Partitions[0].Resumed || r.options.Mode == Append && !t.Create:
		t.note("every record of %s would expire at once under retention.ms=%d: %s", t.Name, keep, advice)
	default:
		t.refuse("every record of %s would expire at once under retention.ms=%d: %s", t.Name, keep, advice)
	}
}

// operations is a set of ACL operations, as a broker reports it (KIP-430).
type operations int32

// allow is true too if the broker did not tell.
func (o operations) allow(operation kmsg.ACLOperation) bool {
	return o <= 0 || o&(1<<operation) != 0
}

func missing(operation, resource string) error {
	return fmt.Errorf("this principal lacks %s on %s: grant it, or sign in as another with -F", operation, resource)
}

// mayWriteMarkers asks for a marker in a partition that cannot exist. A broker checks the permission first.
func (c *cluster) mayWriteMarkers(ctx context.Context, topic string) (allowed bool, err error) {
	err = c.askAny(ctx, func(broker direct) error {
		request := kmsg.NewPtrApiVersionsRequest()
		request.ClientSoftwareName, request.ClientSoftwareVersion = "replicate", "1" // A broker refuses it without them.
		versions, err := request.RequestWith(ctx, broker)
		if err != nil {
			return err
		}
		if err := kerr.ErrorForCode(versions.ErrorCode); err != nil {
			return fmt.Errorf("asking which requests the broker takes: %w", err)
		}
		for _, api := range versions.ApiKeys {
			if api.ApiKey == kmsg.WriteTxnMarkers.Int16() {
				code, err := writeMarkers(ctx, broker, 1, kmsg.WriteTxnMarkersRequestMarker{
					Topics: []kmsg.WriteTxnMarkersRequestMarkerTopic{{Topic: topic, Partitions: []int32{math.MaxInt32}}},
				})
				allowed = code == kerr.UnknownTopicOrPartition.Code || code == kerr.NotLeaderForPartition.Code
				return err
			}
		}
		return nil
	})
	return allowed, err
}

// mayTransact asks to end a transaction under a producer id that cannot exist, for the same reason.
func (c *cluster) mayTransact(ctx context.Context, transactionalID string) (allowed bool, err error) {
	err = c.askAny(ctx, func(broker direct) error {
		request := &kmsg.EndTxnRequest{TransactionalID: transactionalID, ProducerID: math.MaxInt64}
		response, err := request.RequestWith(ctx, broker)
		allowed = err == nil && response.ErrorCode != kerr.TransactionalIDAuthorizationFailed.Code
		return err
	})
	return allowed, err
}

// mayCommit sends the heartbeat of a member that does not exist, which takes the same permission as a commit.
func (c *cluster) mayCommit(ctx context.Context, group string) (allowed bool, err error) {
	err = c.askAny(ctx, func(broker direct) error {
		response, err := (&kmsg.HeartbeatRequest{Group: group, MemberID: "replicate-restore", Generation: -1}).RequestWith(ctx, broker)
		allowed = err == nil && response.ErrorCode != kerr.GroupAuthorizationFailed.Code
		return err
	})
	return allowed, err
}

// askAny tries the brokers in turn until one answers.
func (c *cluster) askAny(ctx context.Context, ask func(direct) error) error {
	turn := 0
	return retry(ctx, func() error {
		turn++
		return ask(direct{c.clients[0], c.brokers[turn%len(c.brokers)]})
	})
}
