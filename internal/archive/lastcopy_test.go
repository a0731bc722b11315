package archive

import (
	"errors"
	"maps"
	"slices"
	"testing"
	"time"

	"replicate.example/replicate/internal/logread/selection"
	"replicate.example/replicate/internal/logstore"
	"replicate.example/replicate/internal/replica"
)

// holds requires a store to have logs with these values, and no others.
func (n *node) holds(want ...string) {
	n.Helper()
	n.must(n.Sync())
	if got := convert(n.Logs(), n.values); !slices.Equal(got, want) {
		n.Fatalf("the store has %q, want %q", got, want)
	}
}

// archive uploads so many more offsets in a segment of their own.
func (n *node) archive(epoch int32, count int64, tag string) {
	n.produce(epoch, count, tag)
	n.flush()
}

// expireBefore needs the policy "source".
func (n *node) expireBefore(offset int64) {
	log := n.current()
	log.Status.SourceLogStart = offset
	n.must(errors.Join(n.SetStatus(log.ID, log.Status), n.Sync(), n.archiver.Expire(n.Context())))
}

func (n *node) cut(offset int64) {
	_, err := n.Truncate(n.current().ID, offset, replica.ReasonEpochDiverged)
	n.must(err)
}

func TestSegmentOfALostManifestIsKept(t *testing.T) {
	for _, sameWriter := range []bool{false, true} {
		r := newRig(t)
		first, next := r.written(3), r.newNode()
		delete(r.bucket.objects, t0.object(manifestName(1)))
		segment := r.bucket.keys(".log")[0]
		if sameWriter { // As in a snapshot from before the upload.
			r.must(next.SetArchiveLink(first.archiver.link))
		}
		next.create(5)
		next.produce(0, 1, "v")
		r.must(errors.Join(next.Sync(), next.attach()))
		if v, err := r.reader().Verify(t.Context(), selection.Filter{}); err != nil || !slices.Equal(v.Unlisted, []string{segment}) {
			t.Errorf("verify finds %+v, %v", v, err)
		}
		if next.flush(); r.bucket.objects[segment] == nil {
			t.Errorf("it was deleted; by the same writer: %t", sameWriter)
		}
	}
}

func TestPullKeepsAStoresOwnRecords(t *testing.T) {
	r := newRig(t)
	n, other := r.written(2), r.newNode()
	r.must(other.pull(""))
	other.produce(0, 1, "own")
	n.archive(0, 1, "v")
	r.must(other.Sync())
	r.require(other.pull(""), "has its own records")
	stranger := r.newNode()
	stranger.create(0)
	r.must(stranger.Sync())
	r.require(stranger.pull(""), "not from this archive")
}

func TestPullKeepsWhatTheArchiveExpiredBeforeACut(t *testing.T) {
	for _, expired := range []int64{4, 6} {
		r := newRig(t)
		r.config.Retain = "source"
		n, standby := r.written(2), r.newNode()
		n.archive(0, 2, "v")
		n.archive(0, 2, "v")
		n.expireBefore(2)
		r.must(standby.pull(""))
		n.expireBefore(expired)
		n.cut(1)
		for range 2 {
			n.archive(1, 1, "new")
			r.must(standby.pull(""))
		}
		standby.holds("v2 v3 v4 v5", "new1 new2")
	}
}

func TestPullLeavesNoHoleInATail(t *testing.T) {
	r := newRig(t)
	r.config.Retain = "source"
	n, standby := r.written(2), r.newNode()
	r.must(standby.pull(""))
	n.archive(0, 2, "v")
	n.archive(0, 2, "v")
	n.expireBefore(4)
	n.cut(1)
	n.flush()
	r.require(standby.pull(""), "has expired what follows")
	standby.holds("v0 v1")
}

func TestPullDoesNotSpliceTwoHistories(t *testing.T) {
	r := newRig(t)
	first, standby, next := r.written(2), r.newNode(), r.newNode()
	before := maps.Clone(r.bucket.objects)
	first.archive(0, 2, "old")
	r.must(standby.pull(""))
	r.bucket.objects = before
	r.require(standby.pull(""), "has lost manifests")
	r.must(errors.Join(next.pull(""), next.attach()))
	for range 2 {
		next.archive(1, 3, "new")
		r.require(standby.pull(""), "has lost manifests")
	}
	delete(r.bucket.objects, t0.object(manifestName(2))) // Then only the epochs tell.
	r.require(standby.pull(""), "has its own records")
	standby.holds("v0 v1 old2 old3")
}

func TestPullMendsALogThatWasPrunedWhole(t *testing.T) {
	for _, fetched := range []int64{0, 5} {
		r := newRig(t)
		n := r.written(3)
		r.must(n.Prune(t.Context(), []logstore.Removal{logstore.PlanWhole(n.current())}))
		// Being attached again is no reason to refuse: the source may no longer have the topic.
		_, err := newArchiver(t.Context(), n.Store, Config{URL: Detach, Logger: quiet})
		r.must(errors.Join(err, n.restart()))
		n.create(0)
		n.produce(0, fetched, "again")
		r.must(n.Sync())
		r.require(n.restart(), "-t 't' -o end")
		r.must(errors.Join(n.pull("end"), n.restart()))
		n.archive(0, 1, "v")
		pulled, want := r.newNode(), []string{"v0 v1 v2 v3", "again0 again1 again2 again3 again4"}
		r.must(pulled.pull(""))
		pulled.holds(want[:1+min(fetched, 1)]...)
	}
}

func TestPullKeepsANewerCluster(t *testing.T) {
	r := newRig(t)
	n := r.newNode()
	r.must(n.attach())
	for i, id := range []string{"old", "new"} {
		r.must(n.SetClusterID(id))
		spec := logstore.LogSpec{}
		spec.Topic, spec.Generation, spec.ClusterID = []string{"t", "u"}[i], 1, id
		log, err := n.Create(spec)
		log.Status.State, log.Status.ContactedAt = "stopped", time.UnixMilli(int64(1000+i))
		r.must(errors.Join(err, n.SetStatus(log.ID, log.Status)))
	}
	n.flush()
	if r.must(n.pull("end")); n.ClusterID() != "new" {
		t.Errorf("the cluster is %q", n.ClusterID())
	}
}

func TestPullFromTheEndMissesNothingInBetween(t *testing.T) {
	for offsets, first := range map[string]string{"end": "v4", "-2": "v2 v3 v4"} {
		r := newRig(t)
		n, standby := r.written(4), r.newNode()
		r.must(standby.pull(offsets))
		n.archive(0, 1, "v")
		r.must(standby.pull(offsets))
		n.cut(1)
		n.archive(1, 4, "new")
		r.must(standby.pull(offsets))
		n.create(0)
		n.archive(0, 3, "next")
		r.must(standby.pull(offsets))
		standby.holds(first, "new1 new2 new3 new4", "next0 next1 next2")
	}
}

func TestPullOfTheLastRecordsOutlivesACut(t *testing.T) {
	r := newRig(t)
	n, standby := r.written(10), r.newNode()
	r.must(standby.pull("-5"))
	n.cut(7)
	n.archive(1, 1, "new")
	r.must(standby.pull("-5"))
	standby.holds("v5 v6 new7", "v7 v8 v9")
}

func TestOnlyItsWriterExpiresAPartition(t *testing.T) {
	r := newRig(t)
	r.written(3)
	other := r.newNode()
	r.config.Retain, r.config.Selection.Partitions = "1B", []int32{1}
	r.must(errors.Join(other.pull("end"), other.attach(), other.archiver.Expire(t.Context())))
	if len(r.bucket.keys(".log")) != 1 {
		t.Error("its segment was deleted")
	}
	r.require(errors.New(other.archiver.remedy(partitionKey{"t", 1})), "-t 't' -p 1 -o end")
}

func TestStrayStaysIfPartOfItWasPruned(t *testing.T) {
	for before, want := range map[int64]int{0: 1, 2: 0} {
		r := newRig(t)
		n := r.written(0)
		n.produce(0, 3, "v")
		r.bucket.fault = func() (bool, bool) { return false, true }
		_, err := n.step()
		r.require(err, errOutage.Error())
		_, err = newArchiver(t.Context(), n.Store, Config{URL: Detach, Logger: quiet})
		r.bucket.fault = nil
		r.must(errors.Join(err, n.Prune(t.Context(), []logstore.Removal{{Log: n.current(), Before: before, Reason: replica.ReasonRequested}}), n.attach()))
		if got := n.archiver.partition(t0).strays; len(got) != want {
			t.Errorf("pruned before %d, it would delete %v", before, got)
		}
	}
}
