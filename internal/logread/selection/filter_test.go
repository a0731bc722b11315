package selection

import (
	"slices"
	"testing"

	"replicate.example/replicate/checkpoint"
	"replicate.example/replicate/internal/replica"
)

func TestParsePartitions(t *testing.T) {
	if got, err := ParsePartitions([]string{"4, 0-2", "1"}); !slices.Equal(got, []int32{0, 1, 2, 4}) {
		t.Errorf("got %v, %v", got, err)
	}
	for _, text := range []string{"", "-1", "3-1", "a", "1,", "0-2000000000"} {
		if _, err := ParsePartitions([]string{text}); err == nil {
			t.Errorf("%q was accepted", text)
		}
	}
}

func TestFormatPartitions(t *testing.T) {
	if got := FormatPartitions([]int32{0, 2, 3, 4, 7, 8}); got != "0,2-4,7-8" {
		t.Errorf("got %s", got)
	}
}

// The ids of storedLogs. The topic orders had two partitions, and was then created again with one.
const (
	internalLog  replica.LogID = 10
	oldOrders0   replica.LogID = 11
	setAsideTail replica.LogID = 12
	oldOrders1   replica.LogID = 14
	newOrders0   replica.LogID = 23
)

var storedLogs = []replica.Log{
	{ID: internalLog, Identity: checkpoint.Identity{Topic: "__internal", Generation: 1}},
	{ID: oldOrders0, Identity: checkpoint.Identity{Topic: "orders", Generation: 1}},
	{ID: setAsideTail, Identity: checkpoint.Identity{Topic: "orders", Generation: 1, SetAside: "ab"}},
	{ID: newOrders0, Identity: checkpoint.Identity{Topic: "orders", Generation: 2, TopicID: checkpoint.TopicID{2}}},
	{ID: oldOrders1, Identity: checkpoint.Identity{Topic: "orders", Partition: 1, Generation: 1}},
}

func TestFiltersPickLogs(t *testing.T) {
	anyName, _ := ParsePattern([]string{".*"})
	ids := func(ids ...replica.LogID) []replica.LogID { return ids }

	for name, c := range map[string]struct {
		pick func([]replica.Log) ([]replica.Log, error)
		want []replica.LogID
	}{
		"everything but tails": {
			pick: Filter{}.Select,
			want: ids(internalLog, oldOrders0, newOrders0, oldOrders1),
		},
		"a pattern with tails": {
			pick: Filter{Include: anyName}.WithTails,
			want: ids(oldOrders0, setAsideTail, newOrders0, oldOrders1),
		},
		"the newest leaves out a partition of the old topic": {
			pick: Filter{Include: anyName}.Newest,
			want: ids(newOrders0),
		},
		"a partition of the old topic can be named": {
			pick: Filter{Partitions: []int32{1}}.Newest,
			want: ids(oldOrders1),
		},
		"a named generation overrides the newest": {
			pick: Filter{Generation: 1, Topics: []string{"orders"}}.Newest,
			want: ids(oldOrders0, oldOrders1),
		},
		"a named tail overrides the newest": {
			pick: Filter{SetAside: "ab"}.Newest,
			want: ids(setAsideTail),
		},
		"the newest can be asked for": {
			pick: Filter{Generation: NewestGeneration}.Select,
			want: ids(internalLog, newOrders0),
		},
		"the newest has no tails of older generations": {
			pick: Filter{Generation: NewestGeneration}.WithTails,
			want: ids(internalLog, newOrders0),
		},
	} {
		picked, err := c.pick(storedLogs)
		var got []replica.LogID
		for _, log := range picked {
			got = append(got, log.ID)
		}
		if err != nil || !slices.Equal(got, c.want) {
			t.Errorf("%s: got %v, %v; want %v", name, got, err, c.want)
		}
	}
}

func TestNamingWhatIsNotStoredIsAnError(t *testing.T) {
	partOfAName, _ := ParsePattern([]string{"order", "x|ders"})
	for _, c := range []struct {
		filter Filter
		want   string
	}{
		{
			filter: Filter{Topics: []string{"order"}},
			want:   `the store has no topic "order"; did you mean "orders"?`,
		},
		{
			filter: Filter{Generation: 2, Topics: []string{"orders", "__internal"}},
			want:   `the store has the topic "__internal", but the rest of the selection leaves out all its logs`,
		},
		{
			filter: Filter{Include: partOfAName},
			want:   "no log in the store matches this selection",
		},
		{
			filter: Filter{SetAside: "cd"},
			want:   `nothing is set aside under "cd" in this selection`,
		},
	} {
		if _, err := c.filter.Select(storedLogs); err == nil || err.Error() != c.want {
			t.Errorf("%+v gives %v, want %s", c.filter, err, c.want)
		}
	}
}

func TestEventsOutliveTheirLogs(t *testing.T) {
	events := []replica.Event{
		{ID: "of a pruned topic", Topic: "pruned", Generation: 1},
		{ID: "old", Topic: "orders", Generation: 1},
		{ID: "new", Topic: "orders", Generation: 2},
	}
	for want, filter := range map[string]Filter{
		"of a pruned topic": {Topics: []string{"pruned"}},
		"old":               {Topics: []string{"orders"}, Generation: 1},
		"new":               {Generation: NewestGeneration},
	} {
		if got, err := filter.Events(events, storedLogs); err != nil || len(got) != 1 || got[0].ID != want {
			t.Errorf("%+v gives %v, %v; want the event %q", filter, got, err, want)
		}
	}

	if got, err := (Filter{Topics: []string{"mistyped"}}).Events(events, storedLogs); err == nil {
		t.Errorf("a topic with neither logs nor events gives %v", got)
	}
}
