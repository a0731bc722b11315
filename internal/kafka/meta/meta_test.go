package meta

import (
	"regexp"
	"slices"
	"testing"
)

func TestTopicFilter(t *testing.T) {
	topics := []string{"__consumer_offsets", "orders", "orders-test", "prices"}
	anything, tests := regexp.MustCompile(".*"), regexp.MustCompile("-test$")
	for name, c := range map[string]struct {
		filter TopicFilter
		want   []string
	}{
		"an empty filter takes all":            {TopicFilter{}, topics},
		"names take only those":                {TopicFilter{Names: []string{"prices"}}, []string{"prices"}},
		"a pattern leaves out internal ones":   {TopicFilter{Include: anything}, topics[1:]},
		"an internal topic can be named":       {TopicFilter{Names: topics[:1], Include: anything}, topics},
		"an exclusion narrows a pattern":       {TopicFilter{Include: anything, Exclude: tests}, []string{"orders", "prices"}},
		"an exclusion alone narrows all":       {TopicFilter{Exclude: tests}, []string{"__consumer_offsets", "orders", "prices"}},
		"a name is stronger than an exclusion": {TopicFilter{Names: []string{"orders-test"}, Exclude: tests}, []string{"orders-test"}},
	} {
		for _, filter := range []TopicFilter{c.filter, c.filter.Indexed()} {
			got := slices.DeleteFunc(slices.Clone(topics), func(topic string) bool { return !filter.Matches(topic) })
			if !slices.Equal(got, c.want) {
				t.Errorf("%s: got %v, want %v", name, got, c.want)
			}
		}
	}
}

func TestRequestsTellNoTopicsFromAllTopics(t *testing.T) {
	if topics := RequestAll().Topics; topics != nil {
		t.Errorf("a request for all topics must have a null list, and has %v", topics)
	}
	if topics := Request().Topics; topics == nil || len(topics) > 0 {
		t.Errorf("a request for no topics must have an empty list, and has %#v", topics)
	}
	named := Request("orders", "prices")
	if Text(named.Topics[0].Topic) != "orders" || Text(named.Topics[1].Topic) != "prices" || named.AllowAutoTopicCreation {
		t.Errorf("a request by name is %+v", named)
	}
}
