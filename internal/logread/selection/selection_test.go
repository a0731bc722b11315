package selection

import (
	"cmp"
	"fmt"
	"slices"
	"testing"
	"time"

	"replicate.example/replicate/checkpoint"
	"replicate.example/replicate/internal/logread"
	"replicate.example/replicate/internal/logstore"
	"replicate.example/replicate/internal/replica"
	"replicate.example/replicate/internal/testing/batchtest"
)

var now = time.Date(2026, 1, 31, 12, 0, 0, 0, time.UTC)

func at(d time.Duration) bound { return bound{atTime, now.Add(d).UnixMilli()} }

var ranges = map[string]Range{
	"": {}, "Start": {}, "start:end": {}, "end": {from: bound{fromEnd, 0}}, " 5 ": {from: bound{atOffset, 5}}, "-5": {from: bound{fromEnd, 5}},
	"2:7": {from: bound{atOffset, 2}, to: bound{atOffset, 7}}, ":7": {to: bound{atOffset, 7}}, "@0": {from: bound{atTime, 0}},
	"@-48h": {from: at(-48 * time.Hour)}, "@-2d:-1d": {from: at(-48 * time.Hour), to: at(-24 * time.Hour)},
	"@2026-01-31:1h": {from: at(-12 * time.Hour), to: at(-11 * time.Hour)}, "@2026-01-31 12:00:00:end": {from: at(0)},
	"@2026-01-31T13:00:00+01:00:2026-01-31t12:30:00z": {from: at(0), to: at(30 * time.Minute)}, "@:-1h": {to: at(-time.Hour)},
}

func TestParseRange(t *testing.T) {
	for text, want := range ranges {
		if got, err := ParseRange(text, "", now); got != want || err != nil {
			t.Errorf("%q gives %+v, %v; want %+v", text, got, err, want)
		}
	}
	for _, text := range []string{"7:2", "x", "1.5", "--5", "1:-2", "@", "@-48", "@1h", "@01/02/2026", "@-1h:-2h", "99999999999999999999"} {
		if got, err := ParseRange(text, "", now); err == nil {
			t.Errorf("%q gives %+v", text, got)
		}
	}
}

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

func TestUntil(t *testing.T) {
	for text, want := range map[string]time.Time{"": {}, " @-1h": now.Add(-time.Hour), "0": time.UnixMilli(0)} {
		if r, err := ParseRange("", text, now); !r.Until().Equal(want) || err != nil {
			t.Errorf("%q gives %v, %v; want %v", text, r.Until(), err, want)
		}
	}
}

func FuzzParse(f *testing.F) {
	for text := range ranges {
		f.Add(text)
	}
	f.Add("0-7,9")
	f.Fuzz(func(t *testing.T, text string) {
		if r, err := ParseRange(text, "", now); err == nil && r.from.kind != atTime && r.from.value < 0 {
			t.Fatalf("%q gives %+v", text, r)
		}
		if p, err := ParsePartitions([]string{text}); err == nil && (p[0] < 0 || !slices.IsSorted(p)) {
			t.Fatalf("%q gives %v", text, p)
		}
	})
}

func TestResolve(t *testing.T) {
	s, err := logstore.Open(t.TempDir(), logstore.Options{})
	if err != nil {
		t.Fatal(err)
	}
	defer s.Close()
	log, _ := s.Create(logstore.LogSpec{Identity: checkpoint.Identity{Topic: "t", Generation: 1}, Start: 2})
	// Each timestamp is its offset. The records at 500 and 501 are aborted.
	log, err = s.Append(log.ID, logstore.Append{Batches: batchtest.Join(
		batchtest.Data(0, 2, 5, ""), batchtest.Data(0, 100, 100, ""), batchtest.Data(0, 500, 501, "").In(7), batchtest.Marker(0, 502, 7, false),
	)})
	if err != nil || s.Sync() != nil {
		t.Fatal(err)
	}
	view, _ := s.View()
	defer view.Close()
	for _, c := range []struct {
		offsets, until string
		isolation      replica.Isolation
		want           string
	}{
		{"", "", 0, "2 503"}, {"end", "", 0, "503 503"}, {"0:2", "", 0, "2 2"}, {"900", "", 0, "503 503"}, {"@6:501", "", 0, "100 501"},
		{"-3", "", replica.ReadCommitted, "4 503"}, {"-3", "", replica.ReadUncommitted, "100 503"}, {"-99", "", 0, "2 503"},
		{"-2", "50", 0, "4 100"}, {"-9223372036854775807", "", 0, "2 503"},
	} {
		r, _ := ParseRange(c.offsets, c.until, now)
		from, to, err := r.Resolve(view, log, c.isolation)
		// A start within a hole is as good as one at the record after it.
		for record, readErr := range logread.Records(view, log, from, to, replica.ReadUncommitted) {
			from, err = record.Offset, cmp.Or(err, readErr)
			break
		}
		if got := fmt.Sprint(from, to); got != c.want || err != nil {
			t.Errorf("%+v gives %s, %v", c, got, err)
		}
	}
}

func TestFilters(t *testing.T) {
	var logs []replica.Log
	for _, id := range []checkpoint.Identity{
		{Topic: "__internal", Generation: 1}, {Topic: "orders", Generation: 1}, {Topic: "orders", Generation: 1, SetAside: "ab"},
		{Topic: "orders", Generation: 2, TopicID: checkpoint.TopicID{2}}, {Topic: "orders", Partition: 1, Generation: 1},
	} {
		logs = append(logs, replica.Log{ID: replica.LogID(id.Generation)*10 + replica.LogID(len(logs)), Identity: id})
	}
	all, _ := ParsePattern([]string{".*"})
	part, _ := ParsePattern([]string{"order", "x|ders"})
	for _, c := range []struct {
		pick   func(Filter, []replica.Log) ([]replica.Log, error)
		filter Filter
		want   string
	}{
		{Filter.Select, Filter{}, "10 11 23 14 "}, {Filter.WithTails, Filter{Include: all}, "11 12 23 14 "},
		{Filter.Newest, Filter{Include: all}, "23 "}, {Filter.Newest, Filter{Partitions: []int32{1}}, "14 "},
		{Filter.Newest, Filter{Generation: 1, Topics: []string{"orders"}}, "11 14 "}, {Filter.Newest, Filter{SetAside: "ab"}, "12 "},
		{Filter.Select, Filter{Topics: []string{"order"}}, `the store has no topic "order"; did you mean "orders"?`},
		{Filter.Select, Filter{Generation: NewestGeneration}, "10 23 "}, {Filter.WithTails, Filter{Generation: NewestGeneration}, "10 23 "},
		{Filter.Select, Filter{Generation: 2, Topics: []string{"orders", "__internal"}},
			`-t names "__internal", and -p, --generation or --set-aside leaves out all its logs: replicate offsets lists them`},
		{Filter.Select, Filter{Include: part}, "no log in the store matches this selection: replicate offsets lists them"},
	} {
		picked, err := c.pick(c.filter, logs)
		var got string
		for _, log := range picked {
			got += fmt.Sprint(log.ID, " ")
		}
		if err != nil {
			got = err.Error()
		}
		if got != c.want {
			t.Errorf("%+v picks %q, want %q", c.filter, got, c.want)
		}
	}
}
