package logstore

import (
	"bytes"
	"errors"
	"testing"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"

	"replicate.example/replicate/checkpoint"
	"replicate.example/replicate/internal/logstore/retention"
	"replicate.example/replicate/internal/replica"
)

func TestPolicies(t *testing.T) {
	size := int64(len(data(0, 0, 0, "").Bytes()))
	for name, c := range map[string]struct {
		policy           retention.Policy
		plain, compacted string
		spared           int
	}{
		"forever": {
			policy: retention.Policy{},
			plain:  "0 1 2 3", compacted: "0 1 2 3", spared: 0,
		},
		"source": {
			policy: retention.Policy{Source: true},
			plain:  "1 2 3", compacted: "1 2 3", spared: 0,
		},
		"an age": {
			policy: retention.Policy{Age: 150 * time.Minute},
			plain:  "2 3", compacted: "0 1 2 3", spared: 2,
		},
		"an age on all": {
			policy: retention.Policy{Age: 150 * time.Minute, PruneCompacted: true},
			plain:  "2 3", compacted: "2 3", spared: 0,
		},
		"a size": {
			policy: retention.Policy{Bytes: 15 * size},
			plain:  "3", compacted: "0 1 2 3", spared: 2,
		},
		"a size on all": {
			policy: retention.Policy{Bytes: 15 * size, PruneCompacted: true},
			plain:  "1 2 3", compacted: "1 2 3", spared: 0,
		},
	} {
		t.Run(name, func(t *testing.T) {
			f := newFixtureOn(t, vfs.NewMem(), "/"+name, true)
			plain := f.create("plain", 0)
			compacted := f.create("compacted", 0)
			unreadable := f.create("unreadable", 0)
			old := f.create("old", 0)
			f.ok(f.SetTopic(replica.Topic{Name: "compacted", CleanupPolicy: "delete, compact"}))
			f.ok(f.SetTopic(replica.Topic{Name: "unreadable"}))
			f.append(old, data(0, 0, 0, ""), data(0, 1, 1, ""), data(0, 2, 2, ""),
				data(0, 3, 3, ""), data(0, 4, 4, ""), data(0, 5, 5, ""))
			must(f.Truncate(old, 4, replica.ReasonEpochDiverged))
			must(f.Create(LogSpec{Identity: checkpoint.Identity{Topic: "old", Generation: 2}, Supersedes: old}))
			for offset := range int64(4) {
				for _, id := range []replica.LogID{plain, compacted, unreadable} {
					f.append(id, data(0, offset, offset, ""))
					f.ok(f.SetStatus(id, checkpoint.Status{SourceLogStart: 1}))
				}
				f.now = f.now.Add(time.Hour)
			}
			f.ok(f.SetRetention(c.policy))
			f.reopen(Options{})
			equal(t, "the topics spared", len(must(f.ApplyRetention(t.Context())).Spared), c.spared)
			equal(t, "the plain topic", f.offsets(plain, 0, replica.ReadCommitted), c.plain)
			equal(t, "the compacted topic", f.offsets(compacted, 0, replica.ReadCommitted), c.compacted)
			equal(t, "the topic without a policy", f.offsets(unreadable, 0, replica.ReadCommitted), c.compacted)
			equal(t, "the old generation", f.offsets(old, 0, replica.ReadCommitted), "0 1 2 3")
			equal(t, "the tail", f.offsets(old+1, 0, replica.ReadCommitted), "4 5")
		})
	}
}

func TestPruneWithinAPack(t *testing.T) {
	f := newFixture(t, false)
	id := f.create("t", 0)
	f.append(id, data(0, 0, 1, ""), data(1, 2, 4, ""), data(1, 5, 5, ""))
	var removal Removal
	f.verifyAndView(func(v *View) { removal = must(v.PlanBefore(must(v.Log(id)), 3)) })
	f.ok(f.Prune(t.Context(), []Removal{removal}))
	equal(t, "the records", f.offsets(id, 0, replica.ReadCommitted), "3 4 5")
	equal(t, "the bytes removed", removal.Bytes, int64(len(data(0, 0, 1, "").Bytes())))
	equal(t, "the bytes left", must(f.Log(id)).Bytes, removal.Log.Bytes-removal.Bytes)
	equal(t, "the events", f.events(), "prune 0-3 requested")
	fails(t, f.Prune(t.Context(), []Removal{PlanWhole(must(f.Log(id)))}), "is being mirrored")
}

func TestPruningOneOfTwoInterleavedTopicsFreesItsSpace(t *testing.T) {
	for _, backlog := range []bool{false, true} {
		f := newFixture(t, false)
		gone, kept := f.create("gone", 0), f.create("kept", 0)
		var want []byte
		for range 160 {
			f.fill(gone, 16, 16<<10, backlog)
			want = append(want, f.fill(kept, 16, 16<<10, backlog)...)
		}
		f.reopen(Options{})
		f.ok(f.Prune(t.Context(), []Removal{PlanWhole(must(f.Log(gone)))}))
		f.ok(f.Reclaim(t.Context()))
		// Pebble deletes its files in the background.
		deadline := time.Now().Add(time.Minute)
		for directorySize(f.dir) > int64(len(want))*5/4 {
			time.Sleep(10 * time.Millisecond)
			if time.Now().After(deadline) {
				t.Fatalf("the directory has %d bytes for %d", directorySize(f.dir), len(want))
			}
		}
		f.verifyAndView(func(v *View) {
			if got, errs := readBytes(v, must(v.Log(kept))); !bytes.Equal(got, want) {
				t.Errorf("the other topic has changed: %v", errs)
			}
			if _, err := v.Log(gone); !errors.Is(err, replica.ErrNoLog) {
				t.Errorf("the pruned log gives %v", err)
			}
		})
	}
}

func TestAppendStopsBeforeTheDiskIsFull(t *testing.T) {
	files := vfs.NewMem()
	f := newFixtureOn(t, files, "/low", true)
	id := f.create("t", 0)
	files.TestingSetDiskUsage(vfs.DiskUsage{AvailBytes: 5<<20 + 10, TotalBytes: 100 << 20})
	_, err := f.Append(id, Append{Batches: data(0, 0, 0, "").Bytes()})
	fails(t, err, "5.0 MiB is free for /low and 5.0 MiB must stay so")
	equal(t, "the error's kind", errors.Is(f.CheckSpace(), ErrLowSpace), true)
	files.TestingSetDiskUsage(vfs.DiskUsage{AvailBytes: 6 << 20, TotalBytes: 100 << 20})
	f.append(id, data(0, 0, 0, ""))
	equal(t, "the records", f.offsets(id, 0, replica.ReadCommitted), "0")
}
