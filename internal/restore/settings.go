package restore

import (
	"context"
	"math"
	"strconv"
	"strings"

	"replicate.example/replicate/internal/logread/excerpt"
)

const (
	// maxBatchBytes is what fits a broker's default socket.request.max.bytes of 100 MiB, beside other batches.
	maxBatchBytes = 98 << 20

	// defaultMaxMessageBytes is Kafka's default for max.message.bytes.
	defaultMaxMessageBytes = 1048588
)

// settings is how a topic's configuration moves during a restore.
//
// A topic's real settings can work against a restore. Retention would delete old records as they arrive,
// a compacted topic refuses filler because filler has no key, and LogAppendTime replaces the timestamps.
// So the topic is loaded under the settings for loading, and gets its real settings once the records are
// in. The journal holds that deferred change, so that no crash can lose it.
type settings struct {
	final    Config // All that will be in force at the end, defaults included.
	initial  Config // What a new topic is created with, or an existing topic is changed by before it is loaded.
	deferred Config // The change to make once the records are in.
}

// batchLimit returns the size of the largest batch that may be sent to the topic.
func (s settings) batchLimit() int {
	messageLimit := s.final.number(maxMessageBytes, defaultMaxMessageBytes)
	segmentLimit := s.final.number(segmentBytes, math.MaxInt32)
	return int(min(messageLimit, segmentLimit, maxBatchBytes))
}

// compacted reports whether the topic will be compacted in the end.
func (s settings) compacted() bool {
	return strings.Contains(s.final[cleanupPolicy], "compact")
}

// loadsUnderFinal reports whether the records go in under the topic's real settings.
func (s settings) loadsUnderFinal() bool {
	return len(s.deferred) == 0
}

const noTimestampBound = "9223372036854775807"

// loadingSettings let nothing expire or be compacted, and make the broker take filler, compressed batches
// and old timestamps as they are.
var loadingSettings = Config{
	cleanupPolicy:      "delete",
	retentionMillis:    "-1",
	retentionBytes:     "-1",
	"compression.type": "producer",
	timestampType:      "CreateTime",

	"message.timestamp.before.max.ms":     noTimestampBound,
	"message.timestamp.after.max.ms":      noTimestampBound,
	"message.timestamp.difference.max.ms": noTimestampBound,
}

// changesForLoading returns what must differ from a topic's settings while records are loaded.
// A setting that the target does not list is left alone, because that version of Kafka may not know it.
func changesForLoading(all Config, replicationFactor int16) Config {
	changes := Config{}
	for key, needed := range loadingSettings {
		if value, listed := all[key]; listed && value != needed {
			changes[key] = needed
		}
	}

	// A restore writes with acks=all, which a topic with too few replicas would refuse.
	if replicationFactor > 0 && all.number(minInSyncReplicas, 1) > int64(replicationFactor) {
		changes[minInSyncReplicas] = strconv.Itoa(int(replicationFactor))
	}
	return changes
}

// planSettings fills in a topic's settings, and has the target validate every change that Run will make.
func (r *Restore) planSettings(ctx context.Context, t *Topic) error {
	hasDeferred := len(t.journal.Deferred) > 0
	switch {
	case t.Create:
		return r.planNewTopicSettings(ctx, t)
	case t.needsLoading():
		return r.planExistingTopicSettings(ctx, t)
	case hasDeferred:
		// An earlier run wrote every record, and stopped before it had applied the real settings.
		t.settings.deferred = t.journal.Deferred.with(r.options.TopicConfig)
		return nil
	}
	return r.checkNoChangeIsAsked(ctx, t)
}

func (r *Restore) planNewTopicSettings(ctx context.Context, t *Topic) error {
	brokers := len(r.cluster.brokers)
	if int(t.ReplicationFactor) > brokers {
		return &TooFewBrokersError{Topic: t.Name, ReplicationFactor: t.ReplicationFactor, Brokers: brokers}
	}

	overrides := Config(excerpt.Overrides(t.saved)).with(r.options.TopicConfig)
	final, err := r.cluster.validateCreate(ctx, t, overrides)
	if err != nil {
		return err
	}

	// The source's policy may have been its cluster's default. If the target's default is another, the
	// topic needs an override.
	savedPolicy := excerpt.CleanupPolicy(t.saved)
	_, hasPolicy := overrides[cleanupPolicy]
	if !hasPolicy && savedPolicy != "" && savedPolicy != final[cleanupPolicy] {
		overrides[cleanupPolicy] = savedPolicy
		final, err = r.cluster.validateCreate(ctx, t, overrides)
		if err != nil {
			return err
		}
	}
	if savedPolicy == "" {
		t.remark(SettingsNeverSaved{Topic: t.saved.Name})
	}

	forLoading := changesForLoading(final, t.ReplicationFactor)
	deferred := Config{}
	for key := range forLoading {
		deferred[key] = overrides[key]
	}
	t.settings = settings{final: final, initial: overrides.with(forLoading), deferred: deferred}

	_, err = r.cluster.validateCreate(ctx, t, t.settings.initial)
	return err
}

func (r *Restore) planExistingTopicSettings(ctx context.Context, t *Topic) error {
	current, overrides, err := readConfig(ctx, r.cluster.client(), t.Name)
	if err != nil {
		return err
	}

	// Others may be using a topic that is appended to, so its settings stay. The exception is a topic that
	// an earlier run left under the settings for loading.
	if r.options.Mode == Append && len(t.journal.Deferred) == 0 {
		t.settings.final = current
		return r.checkNoChangeIsAsked(ctx, t)
	}

	deferred := t.journal.Deferred.with(r.options.TopicConfig)
	final := current.with(deferred)
	forLoading := changesForLoading(final, t.ReplicationFactor)
	initial := r.options.TopicConfig.with(forLoading).differingFrom(current)

	// What is changed only for loading goes back to the topic's own override, or else to the cluster's default.
	for key := range initial {
		if _, isDeferred := deferred[key]; !isDeferred {
			deferred[key] = overrides[key]
		}
	}
	t.settings = settings{final: final, initial: initial, deferred: deferred}

	temporary := initial.differingFrom(deferred)
	switch {
	case len(temporary) > 0 && t.inUse:
		return &TopicInUseError{Topic: t.facts(), ForLoading: temporary}
	case len(temporary) > 0:
		t.remark(TemporarySettings{Topic: t.Name, ForLoading: temporary})
	case len(t.journal.Jobs) == 0:
		t.remark(TopicExists{Topic: t.Name})
	}
	if len(r.options.TopicConfig) > 0 {
		t.remark(LastingSettings{Topic: t.Name})
	}

	if err := r.cluster.validateAlter(ctx, t.Name, deferred); err != nil {
		return err
	}
	return r.cluster.validateAlter(ctx, t.Name, initial)
}

// checkNoChangeIsAsked is for a run that leaves a topic's settings alone. It refuses settings from the user
// that would have to be applied, so that they are not dropped in silence.
func (r *Restore) checkNoChangeIsAsked(ctx context.Context, t *Topic) error {
	// The same command must be safe to run again, so what an earlier run was given is not a new wish.
	asked := Config{}
	for key, value := range r.options.TopicConfig {
		if earlier, wasGiven := t.journal.Given[key]; !wasGiven || earlier != value {
			asked[key] = value
		}
	}
	if len(asked) == 0 {
		return nil
	}

	_, overrides, err := readConfig(ctx, r.cluster.client(), t.Name)
	if err != nil {
		return err
	}
	changes := asked.differingFrom(overrides)
	if len(changes) == 0 {
		return nil
	}
	return &SettingsNotChangedError{Topic: t.Name, Finished: !t.needsLoading(), Changes: changes}
}

// warnOfLoadingSettings names each topic that is left under the settings for loading. It follows every
// failure, because the user may never run the restore again, and nothing in such a topic ever expires.
func (r *Restore) warnOfLoadingSettings() {
	for _, t := range r.Topics {
		if t.journal == nil {
			continue // The plan failed before it came to this topic.
		}

		isSameTopic := t.journal.TopicID == t.id.String()
		if isSameTopic && len(t.journal.Deferred) > 0 {
			r.options.Warn(LoadingSettingsRemain{Topic: t.Name, Deferred: t.journal.Deferred})
		}
	}
}
