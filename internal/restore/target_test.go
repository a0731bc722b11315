package restore

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kmsg"

	"replicate.example/replicate/internal/replica"
	"replicate.example/replicate/internal/testing/excerpttest"
)

// These tests are about what a restore does to a target that has a life of its own.

func TestEmptyCleanupPolicyIsNotTheDefault(t *testing.T) {
	wantEmpty := func(g *rig) {
		g.Helper()
		resources, err := g.admin.DescribeTopicConfigs(g.Context(), "orders")
		must(g, err)
		for _, c := range resources[0].Configs {
			if c.Key == "cleanup.policy" && c.MaybeValue() != "" {
				g.Errorf("the policy is %q", c.MaybeValue())
			}
		}
		g.wantSettings("cleanup.policy=[] retention.ms=5")
	}
	for name, own := range map[string]config{"own": {"cleanup.policy": "", "retention.ms": "5"}, "the source's default": {"retention.ms": "5"}} {
		t.Run(name, func(t *testing.T) {
			g := newRig(t, replica.Topic{Name: "orders", CleanupPolicy: "none", Config: own}, ten)
			g.notes(g.restore(Options{}), "settings cleanup.policy=[] retention.ms=5")
			wantEmpty(g)
		})
	}
	t.Run("of an existing topic, over two runs", func(t *testing.T) {
		log, _ := compressed()
		g := newRig(t, orders, log)
		must(t, g.CreateTopic("orders", 1, map[string]string{"cleanup.policy": "", "retention.ms": "5"}))
		g.stopAfterTwo(Options{})
		g.says(g.log.String(), "--topic orders --add-config 'cleanup.policy=[],retention.ms=5'")
		g.restore(Options{})
		wantEmpty(g)
	})
	t.Run("by flag", func(t *testing.T) {
		g := newRig(t, orders, ten)
		given, err := ParseTopicConfig([]string{"cleanup.policy=[ ]", "retention.ms=[5]"})
		must(t, err)
		g.restore(Options{TopicConfig: given})
		wantEmpty(g)
	})
}

func TestTopicInUseKeepsItsSettings(t *testing.T) {
	g := newRig(t, orders, ten, ten)
	must(t, g.CreateTopic("orders", 2, map[string]string{"retention.ms": "9999999999999"}))
	g.intrude()
	g.filter.Partitions = []int32{1}
	g.refused(Options{}, "records that this journal did not restore", "under retention.ms=-1", "--append")
	g.wantSettings("retention.ms=9999999999999")
	g.restore(Options{Mode: Append})
	g.wantSettings("retention.ms=9999999999999")
}

func TestPartitionsMayComeBackOneByOneUntilTheTopicIsUsed(t *testing.T) {
	g := newRig(t, replica.Topic{Name: "orders", CleanupPolicy: "delete", Config: config{"retention.ms": "9999999999999"}}, ten, ten, ten)
	g.filter.Partitions = []int32{0}
	g.notes(g.restore(Options{}), "nothing goes into 1-2")
	g.filter.Partitions = []int32{1}
	g.notes(g.restore(Options{}), "it has retention.ms=-1 while it is loaded")
	g.intrude()
	g.filter.Partitions = nil
	g.refused(Options{}, "records that this journal did not restore")
}

func TestSpoiledTopicGetsItsSettingsBack(t *testing.T) {
	log, _ := compressed()
	g := newRig(t, orders, log)
	must(t, g.CreateTopic("orders", 1, map[string]string{"cleanup.policy": "compact"}))
	g.stopAfterTwo(Options{})
	g.intrude()
	for _, mode := range []Mode{Original, Original, Append} {
		_, err := g.try(t.Context(), Options{Mode: mode})
		if err == nil || !strings.Contains(err.Error(), "cannot be completed") || strings.Contains(err.Error(), "delete") {
			t.Fatalf("mode %s on a topic that the user made: %v", mode, err)
		}
		g.wantSettings("cleanup.policy=compact")
	}
}

func TestInterruptionKeepsWhatIsFinished(t *testing.T) {
	log, _ := compressed()
	g := newRig(t, orders, excerpttest.Log{}, log)
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	writes := 0
	g.ControlKey(kmsg.Produce.Int16(), func(kmsg.Request) (kmsg.Response, error, bool) {
		if writes++; writes == 4 {
			cancel()
		}
		return nil, nil, false
	})
	r, err := g.try(ctx, Options{RateLimit: 1000}) // The limit leaves the empty partition time to finish.
	if !errors.Is(err, context.Canceled) || r.Partitions()[0].State() != Restored {
		t.Fatalf("the first run gave %v, with partition 0 %s", err, r.Partitions()[0].State())
	}
	g.intrude()
	g.restore(Options{})
	if got := g.consume(); got[0].End != 1 || got[1].End != 10 {
		t.Errorf("the partitions end at %d and %d", got[0].End, got[1].End)
	}
}

func TestGroupThatHasMovedOnStays(t *testing.T) {
	log := ten
	log.Groups = []replica.GroupOffset{{Group: "moved", Offset: 2}, {Group: "new", Offset: 3}, {Group: "late", Offset: 4}}
	g := newRig(t, orders, log)
	commit := func(group string, offset int64) {
		offsets := kadm.Offsets{}
		offsets.AddOffset("orders", 0, offset, -1)
		must(t, g.admin.CommitAllOffsets(t.Context(), group, offsets))
	}
	g.restore(Options{})
	commit("moved", 9)
	r, err := g.prepare(Options{Groups: true})
	must(t, err)
	g.notes(r, `group "moved" is at offset 9 of orders-0 in the target, and stays there`)
	commit("late", 8)
	must(t, r.Run(t.Context()))
	g.restore(Options{Groups: true, Mode: GroupsOnly, JournalDir: t.TempDir()})
	for group, want := range map[string]int64{"moved": 9, "new": 3, "late": 8} {
		g.wantGroup(group, want)
	}
	g.notes(g.restore(Options{Groups: true, OverwriteGroups: true}), `group "moved" is at offset 9 of orders-0 in the target, and is moved`)
	g.wantGroup("moved", 2)
	g.wantGroup("late", 4)
}

func TestTopicConfigAfterTheEnd(t *testing.T) {
	g := newRig(t, orders, ten)
	first := Options{TopicConfig: config{"segment.ms": "5000"}}
	g.restore(first)
	g.refused(Options{TopicConfig: config{"segment.ms": "7000"}}, "is finished", "--add-config 'segment.ms=7000'")
	_, err := g.admin.AlterTopicConfigs(t.Context(), []kadm.AlterConfig{{Name: "segment.ms", Value: new("6000")}}, "orders")
	must(t, err)
	g.restore(first)
	g.wantSettings("retention.ms=-1 segment.ms=6000")
}

func TestTargetThatLostItsTailIsNotFinished(t *testing.T) {
	g := newRig(t, orders, ten)
	j := g.restore(Options{}).Topics[0].journal
	must(t, j.update(func() { j.Jobs[0].End = 12 })) // The fake cannot truncate.
	g.refused(Options{}, "restored up to offset 12, and now ends at 10")
}

func TestRangeThatSelectsNothing(t *testing.T) {
	g := newRig(t, orders, ten)
	for _, offsets := range []string{"5000:", "@:0", "3:3"} {
		g.refused(Options{RangeText: offsets}, "no record is selected, although orders-0 has the offsets 0:10")
	}
	g.wantNoTopic()
}

func TestPlanNeedsAJournalThatCanBeWritten(t *testing.T) {
	g := newRig(t, orders, ten)
	link := filepath.Join(t.TempDir(), "unmounted")
	must(t, os.Symlink(filepath.Join(t.TempDir(), "absent"), link)) // Modes would not stop root.
	if _, err := g.prepare(Options{JournalDir: filepath.Join(link, "journal")}); err == nil || !strings.Contains(err.Error(), "cannot keep a journal in") {
		t.Errorf("got %v", err)
	}
}
