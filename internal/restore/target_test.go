package restore

import (
	"context"
	"errors"
	"reflect"
	"testing"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kmsg"

	"replicate.example/replicate/internal/logread/excerpt"
	"replicate.example/replicate/internal/replica"
	"replicate.example/replicate/internal/testing/excerpttest"
)

// These tests are about a target whose topics and groups others create, change and use.

func TestEmptyCleanupPolicyIsNotTheDefault(t *testing.T) {
	wantEmptyPolicy := func(f *fixture) {
		f.Helper()
		resources, err := f.admin.DescribeTopicConfigs(f.Context(), "orders")
		must(f, err)
		for _, setting := range resources[0].Configs {
			if setting.Key == "cleanup.policy" && setting.MaybeValue() != "" {
				f.Errorf("the policy is %q", setting.MaybeValue())
			}
		}
		f.wantOverrides("cleanup.policy=[] retention.ms=5")
	}

	savedOverrides := map[string]Config{
		"an override in the source": {"cleanup.policy": "", "retention.ms": "5"},
		"the source's default":      {"retention.ms": "5"},
	}
	for name, overrides := range savedOverrides {
		t.Run(name, func(t *testing.T) {
			f := newFixture(t, replica.Topic{Name: "orders", CleanupPolicy: "none", Config: overrides}, tenRecords)
			f.wantRemarks(f.restore(Options{}), "settings cleanup.policy=[] retention.ms=5")
			wantEmptyPolicy(f)
		})
	}

	t.Run("of an existing topic, over two runs", func(t *testing.T) {
		log, _ := fiveWrites()
		f := newFixture(t, orders, log)
		must(t, f.CreateTopic("orders", 1, Config{"cleanup.policy": "", "retention.ms": "5"}))

		f.stopAfterTwoWrites(Options{})
		if len(f.warnings) != 1 {
			t.Fatalf("the warnings are %v, want one", f.warnings)
		}
		own := Config{"cleanup.policy": excerpt.EmptyList, "retention.ms": "5"}
		want := LoadingSettingsRemain{Topic: "orders", Deferred: own}
		if !reflect.DeepEqual(f.warnings[0], want) {
			t.Errorf("the warning is %#v, want %#v", f.warnings[0], want)
		}

		f.restore(Options{})
		wantEmptyPolicy(f)
	})

	t.Run("given by the user", func(t *testing.T) {
		f := newFixture(t, orders, tenRecords)
		given, err := ParseTopicConfig([]string{"cleanup.policy=[ ]", "retention.ms=[5]"})
		must(t, err)

		f.restore(Options{TopicConfig: given})
		wantEmptyPolicy(f)
	})
}

func TestTopicInUseKeepsItsSettings(t *testing.T) {
	f := newFixture(t, orders, tenRecords, tenRecords)
	must(t, f.CreateTopic("orders", 2, Config{"retention.ms": "9999999999999"}))
	f.produceForeignRecord()
	f.filter.Partitions = []int32{1}

	_ = wantFailure[*TopicInUseError](f, Options{}, "records that this journal did not restore", "under retention.ms=-1")
	f.wantOverrides("retention.ms=9999999999999")

	f.restore(Options{Mode: Append})
	f.wantOverrides("retention.ms=9999999999999")
}

func TestPartitionsMayComeBackOneByOneUntilTheTopicIsUsed(t *testing.T) {
	topic := replica.Topic{Name: "orders", CleanupPolicy: "delete", Config: Config{"retention.ms": "9999999999999"}}
	f := newFixture(t, topic, tenRecords, tenRecords, tenRecords)

	f.filter.Partitions = []int32{0}
	f.wantRemarks(f.restore(Options{}), "nothing goes into partitions 1-2")

	f.filter.Partitions = []int32{1}
	f.wantRemarks(f.restore(Options{}), "it has retention.ms=-1 while it is loaded")

	f.produceForeignRecord()
	f.filter.Partitions = nil
	_ = wantFailure[*TopicInUseError](f, Options{}, "records that this journal did not restore")
}

func TestSpoiledTopicGetsItsSettingsBack(t *testing.T) {
	log, _ := fiveWrites()
	f := newFixture(t, orders, log)
	must(t, f.CreateTopic("orders", 1, Config{"cleanup.policy": "compact"}))
	f.stopAfterTwoWrites(Options{})
	f.produceForeignRecord()

	// The first run finds the partition spoiled, and the later ones read that from the journal.
	for _, mode := range []Mode{Original, Original, Append} {
		spoiled := wantFailure[*SpoiledError](f, Options{Mode: mode}, "cannot be completed")
		if spoiled.Topic.Disposable {
			t.Fatalf("mode %s would suggest deleting a topic that the user made", mode)
		}
		f.wantOverrides("cleanup.policy=compact")
	}
}

func TestInterruptionKeepsWhatIsFinished(t *testing.T) {
	log, _ := fiveWrites()
	f := newFixture(t, orders, excerpttest.Log{}, log)

	ctx, interrupt := context.WithCancel(t.Context())
	defer interrupt()
	writes := 0
	f.ControlKey(kmsg.Produce.Int16(), func(kmsg.Request) (kmsg.Response, error, bool) {
		writes++
		if writes == 4 {
			interrupt()
		}
		return nil, nil, false
	})

	// The rate limit leaves the empty partition time to finish.
	r, err := f.tryRestore(ctx, Options{RateLimit: 1000})
	if !errors.Is(err, context.Canceled) || r.Partitions()[0].State() != Restored {
		t.Fatalf("the first run gave %v, with partition 0 %s", err, r.Partitions()[0].State())
	}

	f.produceForeignRecord()
	f.restore(Options{})
	if got := f.consume(); got[0].End != 1 || got[1].End != 10 {
		t.Errorf("the partitions end at %d and %d", got[0].End, got[1].End)
	}
}

func TestGroupThatHasMovedOnStays(t *testing.T) {
	log := tenRecords
	log.Groups = []replica.GroupOffset{{Group: "moved", Offset: 2}, {Group: "new", Offset: 3}, {Group: "late", Offset: 4}}
	f := newFixture(t, orders, log)
	f.restore(Options{})

	// One group commits before the plan is made, and one between the plan and the run.
	f.commit("moved", 9)
	r, err := f.prepare(Options{Groups: true})
	must(t, err)
	f.wantRemarks(r, `Group "moved" is at offset 9 of orders-0 in the target, and stays there`)
	f.commit("late", 8)
	must(t, r.Run(t.Context()))

	f.restore(Options{Groups: true, Mode: GroupsOnly, JournalDir: t.TempDir()})
	f.wantGroupAt("moved", 9)
	f.wantGroupAt("new", 3)
	f.wantGroupAt("late", 8)

	r = f.restore(Options{Groups: true, OverwriteGroups: true})
	f.wantRemarks(r, `Group "moved" is at offset 9 of orders-0 in the target, and is moved`)
	f.wantGroupAt("moved", 2)
	f.wantGroupAt("late", 4)
}

func TestSettingsGivenAfterTheEnd(t *testing.T) {
	f := newFixture(t, orders, tenRecords)
	first := Options{TopicConfig: Config{"segment.ms": "5000"}}
	f.restore(first)

	refusal := wantFailure[*SettingsNotChangedError](f, Options{TopicConfig: Config{"segment.ms": "7000"}}, "is finished")
	if got := refusal.Changes.String(); got != "segment.ms=7000" {
		t.Errorf("the refusal names the changes %s", got)
	}

	// The first command can still be repeated, and does not undo what the user has changed since.
	_, err := f.admin.AlterTopicConfigs(t.Context(), []kadm.AlterConfig{{Name: "segment.ms", Value: new("6000")}}, "orders")
	must(t, err)
	f.restore(first)
	f.wantOverrides("retention.ms=-1 segment.ms=6000")
}

func TestTargetThatLostRecordsIsNotFinished(t *testing.T) {
	f := newFixture(t, orders, tenRecords)
	journal := f.restore(Options{}).Topics[0].journal

	// The fake cluster cannot truncate, so the journal is made to claim more than was written.
	must(t, journal.update(func() { journal.Jobs[0].End = 12 }))
	_ = wantFailure[*TargetLostRecordsError](f, Options{}, "restored up to offset 12, and now ends at 10")
}
