package restore

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"
	"strconv"
	"strings"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"replicate.example/replicate/internal/logread/excerpt"
)

// config is a topic's settings by name. In a change, "" stands for the cluster's default. A value that is
// empty in Kafka is excerpt.EmptyList here.
type config map[string]string

func (c config) number(key string, otherwise int64) int64 {
	if n, err := strconv.ParseInt(c[key], 10, 64); err == nil {
		return n
	}
	return otherwise
}

// with returns c under the changes.
func (c config) with(changes config) config {
	merged := config{}
	maps.Copy(merged, c)
	maps.Copy(merged, changes)
	return merged
}

// settings is how a topic's configuration moves during a restore.
type settings struct {
	final   config // What will be in force at the end, defaults included.
	initial config // What a new topic is created with, or an existing one is changed by.
	owed    config // The change to make once the records are in.
}

func (s settings) batchLimit() int {
	return int(min(s.final.number("max.message.bytes", 1048588), s.final.number("segment.bytes", math.MaxInt32), maxBatchBytes))
}

// maxBatchBytes is what fits a broker's default socket.request.max.bytes, beside other batches.
const maxBatchBytes = 98 << 20

func (s settings) compacted() bool { return strings.Contains(s.final["cleanup.policy"], "compact") }

// safeChanges returns what must differ from the final settings while records are loaded: nothing may
// expire or be compacted, and filler and old timestamps must be taken as they are.
func safeChanges(final config, replicas int16) config {
	const unlimited = "9223372036854775807"
	changes := config{}
	for key, safe := range (config{
		"cleanup.policy": "delete", "retention.ms": "-1", "retention.bytes": "-1",
		"compression.type": "producer", "message.timestamp.type": "CreateTime",
		"message.timestamp.before.max.ms": unlimited, "message.timestamp.after.max.ms": unlimited, "message.timestamp.difference.max.ms": unlimited,
	}) {
		if value, known := final[key]; known && value != safe {
			changes[key] = safe
		}
	}
	if replicas > 0 && final.number("min.insync.replicas", 1) > int64(replicas) {
		changes["min.insync.replicas"] = strconv.Itoa(int(replicas))
	}
	return changes
}

func (r *Restore) planSettings(ctx context.Context, t *Topic) error {
	switch {
	case t.Create:
		return r.planNewSettings(ctx, t)
	case !t.loads():
		if len(t.journal.Owed) > 0 {
			t.settings.owed = config(t.journal.Owed).with(r.options.TopicConfig)
			return nil
		}
		return r.checkUnchanged(ctx, t, "the restore into "+t.Name+" is finished, and changes its settings no more")
	}
	current, own, err := readConfig(ctx, r.cluster.clients[0], t.Name)
	if err != nil {
		return err
	}
	if r.options.Mode == Append && len(t.journal.Owed) == 0 {
		t.settings.final = current
		return r.checkUnchanged(ctx, t, "--append leaves the settings of "+t.Name+" alone")
	}
	s := &t.settings
	s.owed = config(t.journal.Owed).with(r.options.TopicConfig)
	s.final = current.with(s.owed)
	s.initial = config(r.options.TopicConfig).with(safeChanges(s.final, t.ReplicationFactor))
	for key, value := range s.initial {
		if value == current[key] {
			delete(s.initial, key)
		} else if _, owed := s.owed[key]; !owed {
			s.owed[key] = own[key]
		}
	}
	temporary := maps.Clone(s.initial)
	maps.DeleteFunc(temporary, func(key, value string) bool { return value == s.owed[key] })
	switch {
	case len(temporary) > 0 && t.shared:
		return fmt.Errorf("%s has records that this journal did not restore, and loading would put the whole topic under %s\n"+
			"Use --rename for a new topic, or --append, which leaves the settings alone", t.Name, temporary)
	case len(temporary) > 0:
		t.note("%s exists: it has %s while it is loaded, and then its own settings again", t.Name, temporary)
	case len(t.journal.Jobs) == 0:
		t.note("%s exists, and keeps its own partitions, replicas and settings", t.Name)
	}
	if len(r.options.TopicConfig) > 0 {
		t.note("--topic-config changes the settings of %s for good", t.Name)
	}
	if err := r.cluster.alter(ctx, t.Name, s.owed, true); err != nil {
		return err
	}
	return r.cluster.alter(ctx, t.Name, s.initial, true)
}

// checkUnchanged refuses a --topic-config that would have to be applied, where none will be.
func (r *Restore) checkUnchanged(ctx context.Context, t *Topic, why string) error {
	asked := maps.Clone(r.options.TopicConfig)
	maps.DeleteFunc(asked, func(key, value string) bool {
		earlier, given := t.journal.Given[key]
		return given && earlier == value
	})
	if len(asked) == 0 {
		return nil
	}
	_, own, err := readConfig(ctx, r.cluster.clients[0], t.Name)
	if maps.DeleteFunc(asked, func(key, value string) bool { return own[key] == value }); err != nil || len(asked) == 0 {
		return err
	}
	return fmt.Errorf("%s: drop --topic-config, and run\n%s", why, excerpt.AlterCommand(t.Name, asked))
}

// warnOfOwed follows a failure, which may be the last that anyone hears of the settings for loading.
func (r *Restore) warnOfOwed() {
	for _, t := range r.Topics {
		if j := t.journal; j != nil && len(j.Owed) > 0 && j.TopicID == t.id.String() {
			r.options.Logger.Warn("the topic keeps its settings for loading until the restore is finished",
				"topic", t.Name, "to_give_up", excerpt.AlterCommand(t.Name, j.Owed))
		}
	}
}

func (r *Restore) planNewSettings(ctx context.Context, t *Topic) (err error) {
	if brokers := len(r.cluster.brokers); int(t.ReplicationFactor) > brokers {
		return fmt.Errorf("%s needs %d replicas, and the target has %d brokers: add --replication-factor %[3]d", t.Name, t.ReplicationFactor, brokers)
	}
	own, policy := config(excerpt.Overrides(t.saved)).with(r.options.TopicConfig), excerpt.CleanupPolicy(t.saved)
	s := &t.settings
	if _, s.final, err = r.cluster.create(ctx, t, own, true); err != nil {
		return err
	}
	// The source's policy may have been its cluster's default.
	if _, set := own["cleanup.policy"]; !set && policy != "" && policy != s.final["cleanup.policy"] {
		own["cleanup.policy"] = policy
		if _, s.final, err = r.cluster.create(ctx, t, own, true); err != nil {
			return err
		}
	}
	if policy == "" {
		t.note("the settings of %s were never saved, so the target's defaults apply; --topic-config gives others", t.saved.Name)
	}
	safe := safeChanges(s.final, t.ReplicationFactor)
	s.initial, s.owed = own.with(safe), config{}
	for key := range safe {
		s.owed[key] = own[key]
	}
	_, _, err = r.cluster.create(ctx, t, s.initial, true)
	return err
}

// create creates a topic, or only tries, and returns its id and all its settings.
func (c *cluster) create(ctx context.Context, t *Topic, own config, validateOnly bool) (id [16]byte, all config, err error) {
	topic := kmsg.CreateTopicsRequestTopic{Topic: t.Name, NumPartitions: t.PartitionCount, ReplicationFactor: t.ReplicationFactor}
	for key, value := range own {
		if value != "" {
			topic.Configs = append(topic.Configs, kmsg.CreateTopicsRequestTopicConfig{Name: key, Value: new(excerpt.ToKafka(value))})
		}
	}
	request := kmsg.NewPtrCreateTopicsRequest()
	request.Topics, request.ValidateOnly = []kmsg.CreateTopicsRequestTopic{topic}, validateOnly
	var created kmsg.CreateTopicsResponseTopic
	err = retry(ctx, func() error {
		response, err := request.RequestWith(ctx, c.clients[0])
		if err != nil {
			return err
		}
		if created, err = only(response.Topics); err != nil {
			return err
		}
		return refusal(created.ErrorCode, created.ErrorMessage)
	})
	switch {
	case errors.Is(err, kerr.TopicAuthorizationFailed):
		return id, nil, missing("Create", "topic "+t.Name)
	case errors.Is(err, kerr.InvalidConfig), errors.Is(err, kerr.PolicyViolation):
		return id, nil, fmt.Errorf("the target refuses to create %s: %w\nChange a setting with --topic-config KEY=VALUE, or drop it with --topic-config KEY=", t.Name, err)
	case err != nil:
		return id, nil, fmt.Errorf("creating %s: %w", t.Name, err)
	case created.ConfigErrorCode == kerr.TopicAuthorizationFailed.Code:
		return id, nil, missing("DescribeConfigs", "topic "+t.Name)
	}
	// Not every service lists its defaults. These two are then taken to be Kafka's.
	all = config{"cleanup.policy": "delete", "retention.ms": "604800000"}
	for _, setting := range topic.Configs {
		all[setting.Name] = excerpt.FromKafka(*setting.Value)
	}
	for _, setting := range created.Configs {
		if setting.Value != nil {
			all[setting.Name] = excerpt.FromKafka(*setting.Value)
		}
	}
	if created.ReplicationFactor > 0 {
		t.ReplicationFactor = created.ReplicationFactor
	}
	return created.TopicID, all, nil
}

// readConfig returns all of a topic's settings, and those that are set on the topic itself.
func readConfig(ctx context.Context, broker kmsg.Requestor, topic string) (all, own config, err error) {
	request := kmsg.NewPtrDescribeConfigsRequest()
	request.Resources = []kmsg.DescribeConfigsRequestResource{{ResourceType: kmsg.ConfigResourceTypeTopic, ResourceName: topic}}
	response, err := request.RequestWith(ctx, broker)
	if err != nil {
		return nil, nil, err
	}
	resource, err := only(response.Resources)
	if err = cmp.Or(err, refusal(resource.ErrorCode, resource.ErrorMessage)); errors.Is(err, kerr.TopicAuthorizationFailed) {
		return nil, nil, missing("DescribeConfigs", "topic "+topic)
	} else if err != nil {
		return nil, nil, fmt.Errorf("reading the settings of %s: %w", topic, err)
	}
	all, own = config{}, config{}
	for _, setting := range resource.Configs {
		if setting.Value == nil || setting.IsSensitive {
			continue
		}
		if all[setting.Name] = excerpt.FromKafka(*setting.Value); setting.Source == kmsg.ConfigSourceDynamicTopicConfig {
			own[setting.Name] = all[setting.Name]
		}
	}
	return all, own, nil
}

// alter changes a topic's settings, or only tries.
func (c *cluster) alter(ctx context.Context, topic string, changes config, validateOnly bool) error {
	if len(changes) == 0 {
		return nil
	}
	resource := kmsg.IncrementalAlterConfigsRequestResource{ResourceType: kmsg.ConfigResourceTypeTopic, ResourceName: topic}
	for _, key := range slices.Sorted(maps.Keys(changes)) {
		change := kmsg.IncrementalAlterConfigsRequestResourceConfig{Name: key, Op: kmsg.IncrementalAlterConfigOpDelete}
		if value := changes[key]; value != "" {
			change.Op, change.Value = kmsg.IncrementalAlterConfigOpSet, new(excerpt.ToKafka(value))
		}
		resource.Configs = append(resource.Configs, change)
	}
	request := kmsg.NewPtrIncrementalAlterConfigsRequest()
	request.Resources, request.ValidateOnly = []kmsg.IncrementalAlterConfigsRequestResource{resource}, validateOnly
	err := retry(ctx, func() error {
		response, err := request.RequestWith(ctx, c.clients[0])
		if err != nil {
			return unanswered(err)
		}
		result, err := only(response.Resources)
		return cmp.Or(err, refusal(result.ErrorCode, result.ErrorMessage))
	})
	if errors.Is(err, kerr.TopicAuthorizationFailed) {
		return missing("AlterConfigs", "topic "+topic)
	} else if err != nil {
		return fmt.Errorf("changing the settings of %s: %w", topic, err)
	}
	return nil
}

// awaitSafe waits until a broker has learnt of the safe settings, which reach it after the controller.
func (c *cluster) awaitSafe(ctx context.Context, t *Topic, broker int32) error {
	current, _, err := readConfig(ctx, direct{c.clients[0], broker}, t.Name)
	if err == nil && len(safeChanges(current, t.ReplicationFactor)) > 0 {
		return passingError{fmt.Errorf("broker %d has not taken the settings for loading %s", broker, t.Name)}
	}
	return err
}
