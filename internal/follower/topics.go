package follower

import (
	"cmp"
	"context"
	"errors"
	"reflect"
	"strconv"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"replicate.example/replicate/checkpoint"
	"replicate.example/replicate/internal/replica"
)

const (
	configsMaxAge          = time.Minute
	defaultDeleteRetention = 24 * time.Hour // Kafka's, for a topic whose own cannot be read.
)

// describe saves the topics' shape and configuration when they are new or have changed.
func (m *Manager) describe(ctx context.Context, topics []kmsg.MetadataResponseTopic) error {
	d := &m.discovery
	due := m.now().Sub(d.configsAt) >= configsMaxAge
	if due {
		d.configsAt = m.now()
	}
	current := map[string]*replica.Topic{}
	request := kmsg.NewPtrDescribeConfigsRequest()
	for _, topic := range topics {
		name := *topic.Topic
		t, known := d.topics[name]
		if topic.ErrorCode != 0 || len(topic.Partitions) == 0 {
			d.topics[name] = t
			continue
		}
		if known = known && t.Name != "" && t.ID == topic.TopicID; !known {
			var err error
			if t, err = m.storedTopic(name, topic.TopicID); err != nil {
				return err
			}
			d.topics[name] = t
		}
		t.Partitions, t.ReplicationFactor = int32(len(topic.Partitions)), replicationFactor(topic)
		if current[name] = &t; due || !known {
			resource := kmsg.NewDescribeConfigsRequestResource()
			resource.ResourceType, resource.ResourceName = kmsg.ConfigResourceTypeTopic, name
			request.Resources = append(request.Resources, resource)
		}
	}
	if len(request.Resources) > 0 {
		m.readConfigs(ctx, request, current)
	}
	for name, t := range current {
		if !reflect.DeepEqual(*t, d.topics[name]) {
			if err := m.store.SetTopic(*t); err != nil {
				return err
			}
			d.topics[name] = *t
		}
	}
	return nil
}

// replicationFactor is the least over the partitions, because one that is being moved has more replicas.
func replicationFactor(topic kmsg.MetadataResponseTopic) int16 {
	least := len(topic.Partitions[0].Replicas)
	for _, p := range topic.Partitions {
		least = min(least, len(p.Replicas))
	}
	return int16(least)
}

func (m *Manager) storedTopic(name string, id checkpoint.TopicID) (replica.Topic, error) {
	view, err := m.store.View()
	if err != nil {
		return replica.Topic{}, err
	}
	defer view.Close()
	return view.Topic(checkpoint.Identity{Topic: name, TopicID: id})
}

// readConfigs fills in what it can. Mirroring does not depend on it, so a failure keeps what was known.
func (m *Manager) readConfigs(ctx context.Context, request *kmsg.DescribeConfigsRequest, topics map[string]*replica.Topic) {
	ctx, cancel := context.WithTimeout(ctx, 2*m.discovery.patience)
	defer cancel()
	response, err := request.RequestWith(ctx, m.source)
	if err != nil {
		m.config.Logger.Debug("cannot read topic configurations", "error", err)
		return
	}
	for _, resource := range response.Resources {
		t, err := topics[resource.ResourceName], kerr.ErrorForCode(resource.ErrorCode)
		if errors.Is(err, kerr.TopicAuthorizationFailed) {
			m.warnOnce("topic configurations are not saved", "missing_acl", "DescribeConfigs",
				"it is needed on topic "+strconv.Quote(resource.ResourceName)+", and perhaps others; records are mirrored all the same")
		}
		if t == nil || err != nil {
			continue
		}
		t.Config = map[string]string{}
		for _, c := range resource.Configs {
			switch value := text(c.Value); c.Name {
			case "cleanup.policy":
				t.CleanupPolicy = cmp.Or(value, "none")
			case "delete.retention.ms":
				ms, _ := strconv.ParseInt(value, 10, 64)
				t.DeleteRetention = time.Duration(min(ms, 1<<42)) * time.Millisecond
			}
			ownSetting := c.Source == kmsg.ConfigSourceDynamicTopicConfig || response.Version == 0 && !c.IsDefault
			if ownSetting && !c.IsSensitive && c.Value != nil {
				t.Config[c.Name] = *c.Value
			}
		}
	}
}

func deleteRetention(t replica.Topic) time.Duration {
	if t.CleanupPolicy == "" {
		return defaultDeleteRetention
	}
	return t.DeleteRetention
}
