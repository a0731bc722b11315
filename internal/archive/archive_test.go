package archive

import (
	"bytes"
	"errors"
	"slices"
	"strings"
	"testing"
	"time"

	"filippo.io/age"

	"replicate.example/replicate/internal/logread/selection"
	"replicate.example/replicate/internal/logstore"
	"replicate.example/replicate/internal/replica"
)

// written returns a writer that has archived so many offsets.
func (r *rig) written(count int64) *node {
	n := r.newNode()
	r.must(n.attach())
	n.create(0)
	n.produce(0, count, "v")
	n.flush()
	return n
}

func (r *rig) require(err error, text string) {
	r.Helper()
	if err == nil || !strings.Contains(err.Error(), text) {
		r.Fatalf("got %v, want an error with %q", err, text)
	}
}

func TestIdlePartitionCostsNoRequest(t *testing.T) {
	r := newRig(t)
	n := r.written(3)
	log, before := n.current(), r.bucket.requests
	log.Status.ContactedAt, log.Status.SourceHighWatermark = time.Now(), 3
	r.must(n.SetStatus(log.ID, log.Status))
	if n.flush(); r.bucket.requests != before {
		t.Errorf("%d requests", r.bucket.requests-before)
	}
	n.produce(0, 1, "v")
	if n.flush(); r.bucket.requests != before+2 {
		t.Errorf("an upload took %d requests, want 2", r.bucket.requests-before)
	}
}

func TestNothingIsUploadedTwice(t *testing.T) {
	r := newRig(t)
	n := r.written(0)
	n.produce(0, 3, "v")
	writes := 0
	r.bucket.fault = func() (bool, bool) { writes++; return writes == 2, false } // The manifest.
	if _, err := n.step(); !errors.Is(err, errOutage) {
		t.Fatal(err)
	}
	segments := r.bucket.keys(".log")
	r.bucket.fault = nil
	r.must(n.restart())
	if n.flush(); len(segments) != 1 || !slices.Equal(r.bucket.keys(".log"), segments) || n.current().ArchivedOffset != 3 {
		t.Errorf("the segments were %v and are %v", segments, r.bucket.keys(".log"))
	}
}

func TestRefusals(t *testing.T) {
	r := newRig(t)
	r.bucket.overwrites = true
	r.require(r.newNode().attach(), "ignores conditional writes")

	r = newRig(t)
	r.encrypt()
	n := r.written(3)
	r.require(r.newNode().attach(), "does not descend")

	r.config.Recipients = nil
	next := r.newNode()
	r.must(next.pull("end"))
	r.require(next.attach(), "is encrypted: give --archive-recipient")
	r.config.Selection.Topics = []string{"other"}
	r.require(r.newNode().attach(), "is encrypted: give --archive-recipient")
	r.must(n.restart()) // This one remembers its recipients.

	marker := r.bucket.objects[markerKey]
	r.bucket.objects[markerKey] = []byte(`{"format":1,"id":"other"}`)
	r.require(n.restart(), "now holds another archive")
	r.bucket.objects[markerKey] = []byte(`{"format":2,"id":"other"}`)
	r.require(n.restart(), "upgrade replicate")
	delete(r.bucket.objects, markerKey)
	r.require(r.newNode().attach(), "it is missing, though there are partitions")
	r.require(n.restart(), n.archiver.link.ID)
	r.bucket.objects[markerKey] = marker
	delete(r.bucket.objects, t0.object(manifestName(1)))
	r.require(n.restart(), "has lost manifests of t-0")
}

func TestRemovedLogDoesNotDescend(t *testing.T) {
	r := newRig(t)
	n := r.written(12)
	r.must(n.Prune(t.Context(), []logstore.Removal{logstore.PlanWhole(n.current())}))
	r.must(n.restart()) // The source may no longer have the topic.
	n.create(0)
	n.produce(0, 5, "other")
	delete(r.bucket.objects, t0.object(manifestName(1))) // Its name being free proves nothing.
	if _, err := n.step(); !errors.Is(err, errOvertaken) || n.current().ArchivedOffset != 0 {
		t.Fatal(err)
	}
}

func TestPruningWhileDetachedLeavesAGap(t *testing.T) {
	r := newRig(t)
	n := r.written(2)
	n.produce(0, 4, "v")
	removal := []logstore.Removal{{Log: n.current(), Before: 4, Reason: replica.ReasonRequested}}
	if err := n.Prune(t.Context(), removal); !errors.Is(err, logstore.ErrNotArchived) {
		t.Fatal(err)
	}
	_, err := newArchiver(t.Context(), n.Store, Config{URL: Detach, Logger: quiet})
	r.must(errors.Join(err, n.Prune(t.Context(), removal), n.attach()))
	n.flush()
	pulled := r.newNode()
	r.must(pulled.pull(""))
	log := pulled.current()
	if got := pulled.values(log); got != "v0 v1 v4 v5" || !strings.Contains(pulled.describe(log, 0), "{2 4 not_archived}") || len(pulled.events()) != 1 {
		t.Errorf("got %s\n%s", got, pulled.describe(log, 0))
	}
}

func TestEncryptedObjectsHoldNoRecords(t *testing.T) {
	r := newRig(t)
	r.encrypt()
	n := r.written(0)
	n.produce(0, 2, "secret")
	n.flush()
	for key, data := range r.bucket.objects {
		if bytes.Contains(data, []byte("secret")) {
			t.Errorf("%s holds a record", key)
		}
	}
	right := r.identity
	r.identity = nil
	r.require(r.newNode().pull(""), "give its key with --identity")
	if v, err := r.reader().Verify(t.Context(), selection.Filter{}); err != nil || v.Unopened != 1 || v.Findings[0].Problem != "" {
		t.Errorf("without a key: %+v, %v", v, err)
	}
	r.identity, _ = age.GenerateX25519Identity()
	pulled := r.newNode()
	r.require(pulled.pull(""), "for another key")
	r.identity = right
	if r.must(pulled.pull("")); pulled.values(pulled.current()) != "secret0 secret1" || pulled.current().Status.Error != "" {
		t.Errorf("got %+v", pulled.current())
	}
}

func TestExpiryPassesDamage(t *testing.T) {
	r := newRig(t)
	r.config.Retain = "1B"
	n := r.written(14)
	r.bucket.objects[t0.object(manifestName(2))] = []byte("junk")
	r.must(n.archiver.Expire(t.Context()))
	if logs, err := r.reader().Logs(t.Context(), selection.Filter{}); err != nil || logs[0].LogStart != 14 || logs[0].Bytes != 0 {
		t.Errorf("got %+v, %v", logs, err)
	}
}

// The archive began later than the store, so it is no reason to drop the store's older records.
func TestMemberKeepsWhatTheArchiveNeverHad(t *testing.T) {
	r := newRig(t)
	r.config.Group = &Group{Fetcher: given{}}
	old, fresh := r.newNode(), r.newNode()
	old.create(0)
	old.produce(0, 4, "v")
	r.must(fresh.attach())
	fresh.create(2)
	fresh.produce(0, 3, "v")
	fresh.flush()
	r.must(errors.Join(old.attach(), old.claim()))
	old.flush()
	pulled := r.newNode()
	r.must(pulled.pull(""))
	if logs := pulled.Logs(); len(logs) != 2 || pulled.values(logs[1]) != "v0 v1 v2 v3" {
		t.Errorf("the archive has %+v", logs)
	}
}

func TestExpiry(t *testing.T) {
	for _, c := range []struct {
		retain, policy string
		override       bool
		start          int64
	}{
		{"500B", "delete", false, 10}, {"500B", "compact", false, 0}, {"500B", "", false, 0}, {"500B", "compact", true, 10},
		{"1h", "delete", false, 0}, {"0.001s", "delete", false, 12}, {"1MiB", "delete", false, 0},
	} {
		r := newRig(t)
		r.config.Retain, r.config.PruneCompacted = c.retain, c.override
		n := r.newNode()
		r.must(n.attach())
		n.create(0)
		r.must(n.SetTopic(replica.Topic{Name: "t", ID: n.current().TopicID, Partitions: 1, CleanupPolicy: c.policy}))
		n.produce(0, 14, "v")
		n.flush()
		_, err := n.Truncate(n.current().ID, 12, replica.ReasonEpochDiverged)
		r.must(err)
		n.flush()
		r.must(n.archiver.Expire(t.Context()))
		pulled := r.newNode()
		r.must(pulled.pull(""))
		logs := pulled.Logs()
		if len(logs) != 2 || logs[0].LogStart != c.start || logs[0].LogEnd != 12 || pulled.values(logs[1]) != "v12 v13" {
			t.Errorf("%+v leaves %+v", c, logs)
		}
		if r.bucket.objects[t0.object(manifestName(1))] == nil {
			t.Errorf("%+v deleted a writer's first manifest", c)
		}
		before := r.bucket.requests
		if r.must(n.archiver.Expire(t.Context())); r.bucket.requests != before && n.archiver.retention.Bytes == 0 {
			t.Errorf("%+v: with nothing to do it sent %d requests", c, r.bucket.requests-before)
		}
	}
}

// A member that comes back may hold records that it never uploaded.
func TestStrandedRecords(t *testing.T) {
	for epoch, wantTail := range map[int32]string{0: "", 1: "v2 v3"} {
		r := newRig(t)
		r.config.Group = &Group{Fetcher: given{}}
		first, second := r.written(2), r.newNode()
		first.produce(0, 2, "v")
		r.must(errors.Join(second.attach(), second.claim()))
		second.produce(epoch, 3, "v") // In another epoch, the source has lost what the first one had.
		second.flush()
		r.must(errors.Join(first.restart(), first.claim()))
		first.flush()
		pulled := r.newNode()
		r.must(pulled.pull(""))
		logs, tail := pulled.Logs(), ""
		if len(logs) > 1 {
			tail = pulled.values(logs[1])
		}
		if log := first.current(); log.LogStart != 5 || pulled.values(logs[0]) != "v0 v1 v2 v3 v4" || tail != wantTail {
			t.Errorf("epoch %d: the member has %+v, and the archive %q and %q", epoch, log, pulled.values(logs[0]), tail)
		}
	}
}
