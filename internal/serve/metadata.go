package serve

import (
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"replicate.example/replicate/checkpoint"
	"replicate.example/replicate/internal/replica"
)

func (c *connection) metadata(now *snapshot, request *kmsg.MetadataRequest, response *kmsg.MetadataResponse) error {
	response.Brokers, response.ControllerID = []kmsg.MetadataResponseBroker{{NodeID: nodeID, Host: c.host, Port: c.port}}, nodeID
	if now.clusterID != "" {
		response.ClusterID = &now.clusterID
	}
	if request.Topics == nil || request.Version == 0 && len(request.Topics) == 0 {
		for _, t := range now.topics {
			response.Topics = append(response.Topics, now.describe(t))
		}
	}
	names, ids := set[string]{}, set[checkpoint.TopicID]{}
	for _, wanted := range request.Topics {
		name := text(wanted.Topic)
		t, missing := now.byName[name], kerr.UnknownTopicOrPartition
		if id := checkpoint.TopicID(wanted.TopicID); name == "" && !id.IsZero() {
			if t, missing = now.byID[id], kerr.UnknownTopicID; !ids.add(id) {
				continue
			}
		} else if !names.add(name) {
			continue
		}
		out := kmsg.NewMetadataResponseTopic()
		if out.Topic, out.TopicID, out.ErrorCode = &name, wanted.TopicID, missing.Code; t != nil {
			out = now.describe(t)
		}
		response.Topics = append(response.Topics, out)
	}
	return nil
}

func (s *snapshot) describe(t *topic) kmsg.MetadataResponseTopic {
	name, replicas := t.newest.Topic, []int32{nodeID}
	out := kmsg.NewMetadataResponseTopic()
	out.Topic, out.TopicID, out.IsInternal = &name, t.id, strings.HasPrefix(name, "__")
	for i := range s.count(t) {
		p, _ := s.listed(topicPartition{name, i})
		out.Partitions = append(out.Partitions, kmsg.MetadataResponseTopicPartition{
			Partition: i, Leader: nodeID, LeaderEpoch: p.epoch, Replicas: replicas, ISR: replicas,
		})
	}
	return out
}

// describeConfigs gives the saved configuration, so that a mirror of this server keeps it too.
func (c *connection) describeConfigs(now *snapshot, request *kmsg.DescribeConfigsRequest, response *kmsg.DescribeConfigsResponse) error {
	seen := set[string]{}
	for _, resource := range request.Resources {
		out := kmsg.DescribeConfigsResponseResource{ResourceType: resource.ResourceType, ResourceName: resource.ResourceName}
		switch t := now.byName[resource.ResourceName]; {
		case resource.ResourceType != kmsg.ConfigResourceTypeTopic:
		case t == nil:
			out.ErrorCode = kerr.UnknownTopicOrPartition.Code
		case !seen.add(resource.ResourceName):
			continue
		default:
			saved, err := now.view.Topic(t.newest.Identity)
			if err != nil {
				return err
			}
			out.Configs = topicConfigs(saved, resource.ConfigNames)
		}
		response.Resources = append(response.Resources, out)
	}
	return nil
}

func topicConfigs(saved replica.Topic, wanted []string) (configs []kmsg.DescribeConfigsResponseResourceConfig) {
	values := map[string]string{}
	if saved.CleanupPolicy != "" {
		values["cleanup.policy"], values["delete.retention.ms"] = saved.CleanupPolicy, strconv.FormatInt(saved.DeleteRetention.Milliseconds(), 10)
	}
	if saved.CleanupPolicy == "none" { // The store's word for Kafka's empty list.
		values["cleanup.policy"] = ""
	}
	maps.Copy(values, saved.Config)
	for _, name := range slices.Sorted(maps.Keys(values)) {
		config := kmsg.DescribeConfigsResponseResourceConfig{Name: name, Value: new(values[name]), ReadOnly: true, Source: kmsg.ConfigSourceDynamicTopicConfig}
		if _, own := saved.Config[name]; !own {
			config.IsDefault, config.Source = true, kmsg.ConfigSourceDefaultConfig
		}
		if len(wanted) == 0 || slices.Contains(wanted, name) {
			configs = append(configs, config)
		}
	}
	return configs
}
