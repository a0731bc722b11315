package manifest

import (
	"bytes"
	"slices"
	"testing"
	"time"

	"replicate.example/replicate/checkpoint"
)

func tellStories(t *testing.T, stories map[string]func(*story)) {
	for name, tell := range stories {
		t.Run(name, func(t *testing.T) { tell(newStory(t)) })
	}
}

func TestUploading(t *testing.T) {
	tellStories(t, map[string]func(*story){
		"a backlog goes one segment to a manifest": func(s *story) {
			s.fetchUntil(25).
				wantManifest("adds b1:0-10, log (partial) [b1:0-10]").
				wantManifest("adds b1:10-20, log (partial) [b1:0-20]").
				wantManifest("adds b1:20-25, log [b1:0-25]").
				wantNoManifest()
		},
		"hearing from the leader is no reason for a manifest": func(s *story) {
			s.fetchUntil(5).uploadAll()
			s.current().Status.ContactedAt = time.UnixMilli(1)
			s.current().Status.SourceHighWatermark = 9
			s.wantNoManifest()
		},
		"the archive keeps what the store prunes": func(s *story) {
			s.fetchUntil(10).uploadAll().pruneBefore(10).fetchUntil(12).
				wantManifest("adds b1:10-12, log [b1:0-12]")
		},
		"what was pruned before it was uploaded is a gap": func(s *story) {
			s.fetchUntil(5).uploadAll().fetchUntil(12).pruneBefore(8).
				wantManifest("adds b1:5-12, log [b1:0-12], gap 5-8")
		},
		"an old generation is finished before the new one begins": func(s *story) {
			s.fetchUntil(5).uploadAll().fetchUntil(8).recreateTopic().fetchUntil(3).
				wantManifest("adds b1:5-8, generation 1 [b1:0-8], log (partial) [], generation 0-0").
				wantManifest("adds b2:0-3, generation 1 [b1:0-8], log [b2:0-3], generation 0-0")
		},
		"a store that pulled only a part does not shorten the archive": func(s *story) {
			s.fetchUntil(10).uploadAll().fetchUntil(4).wantNoManifest()
		},
	})
}

func TestHowATruncationReachesTheArchive(t *testing.T) {
	tellStories(t, map[string]func(*story){
		"a cut inside the archive divides a span, and the log goes on in a new branch": func(s *story) {
			s.fetchUntil(10).uploadAll().fetchUntil(12).truncate(9, "A").fetchUntil(11).
				// The tail gets offset 9 from the archive, and 10 and 11 from the store.
				wantManifest("adds b1:10-12, log (partial) [b1:0-9], tail A [b1:9-12], truncation 9-12 (cut)").
				wantManifest("adds b2:9-11, log [b1:0-9 b2:9-11], tail A [b1:9-12], truncation 9-12 (cut)").
				wantNoManifest()
		},
		"a cut of archived batches alone needs no segment": func(s *story) {
			s.fetchUntil(10).uploadAll().truncate(6, "A").
				wantManifest("log [b1:0-6], tail A [b1:6-10], truncation 6-10 (cut)")
		},
		"a cut beyond the archive's end leaves the branch alone, and its tail is a new log": func(s *story) {
			s.fetchUntil(5).uploadAll().fetchUntil(12).truncate(8, "A").
				wantManifest("adds b2:8-12, log (partial) [b1:0-5], tail A [b2:8-12], truncation 8-12").
				wantManifest("adds b1:5-8, log [b1:0-8], tail A [b2:8-12], truncation 8-12")
		},
		"a cut below the store's start sets aside what only the archive has": func(s *story) {
			s.fetchUntil(10).uploadAll().pruneBefore(10).truncate(4, "A").
				wantManifest("log [b1:0-4], tail A [b1:4-10], truncation 4-10 (cut)")
		},
		"two cuts between uploads are repeated in their order": func(s *story) {
			s.fetchUntil(10).uploadAll().truncate(7, "A").truncate(3, "B").
				wantManifest("log [b1:0-3], tail A [b1:7-10], tail B [b1:3-7], truncation 7-10 (cut), truncation 3-7 (cut)")
		},
		"a later cut can take spans of several branches": func(s *story) {
			s.fetchUntil(10).uploadAll().truncate(7, "A").fetchUntil(9).uploadAll().truncate(5, "B").
				wantManifest("log [b1:0-5], tail A [b1:7-10], tail B [b1:5-7 b2:7-9], " +
					"truncation 7-10 (cut), truncation 5-9 (cut)")
		},
		"a cut from before the store joined the chain cuts nothing": func(s *story) {
			s.fetchUntil(10).uploadAll().pruneBefore(10).truncate(4, "A").fetchUntil(10)
			s.state.Since = s.local.LastEvent
			s.wantNoManifest()
		},
	})
}

func TestExpiring(t *testing.T) {
	tellStories(t, map[string]func(*story){
		"whole segments go, and a writer's first manifest stays": func(s *story) {
			s.fetchUntil(30).uploadAll().
				wantExpiry(9, "no manifest").
				wantExpiry(15, "log [b1:10-30], prune 0-10, deletes segment at 0").
				wantExpiry(20, "log [b1:20-30], prune 0-20, deletes segment at 10, deletes manifest 2")
		},
		"a segment stays while a tail needs a part of it": func(s *story) {
			s.fetchUntil(10).uploadAll().truncate(6, "A").uploadAll().
				wantExpiry(6, "log [], tail A [b1:6-10], truncation 6-10 (cut), prune 0-6")
		},
		"nothing expires until the archive knows of a truncation": func(s *story) {
			s.fetchUntil(20).uploadAll().truncate(5, "A").wantExpiry(20, "no manifest")
		},
		"nothing expires until the archive knows of a new generation": func(s *story) {
			s.fetchUntil(20).uploadAll().recreateTopic().wantExpiry(20, "no manifest")
		},
	})
}

func TestOnlyAWritersFirstManifestIsAFence(t *testing.T) {
	s := newStory(t).fetchUntil(20).uploadAll()
	fence := NewFence(s.state.Head, s.stamp())
	if !s.chain[0].Fence || s.chain[1].Fence || !fence.Fence {
		t.Errorf("the fences are %t, %t and %t", s.chain[0].Fence, s.chain[1].Fence, fence.Fence)
	}
	if got := render(s.publish(fence)); got != "log [b1:0-20]" {
		t.Errorf("a takeover says %s", got)
	}
}

func TestDecisionDependsOnlyOnItsArgumentsAndLeavesThemAlone(t *testing.T) {
	s := newStory(t).fetchUntil(10).uploadAll().truncate(6, "A").fetchUntil(15).pruneBefore(8)
	state, logs := s.state.Encode(), slices.Clone(s.local.Logs)

	first, second := s.decide().Manifest, s.decide().Manifest
	if !bytes.Equal(first.Encode(NewestFormat), second.Encode(NewestFormat)) {
		t.Errorf("the same facts gave\n%s\n%s", first.Encode(NewestFormat), second.Encode(NewestFormat))
	}
	if !bytes.Equal(s.state.Encode(), state) || !bytes.Equal(toJSON(s.local.Logs), toJSON(logs)) {
		t.Error("deciding changed its arguments")
	}
}

func TestTransactionThatWasOpenAtAGapIsUndecided(t *testing.T) {
	s := newStory(t).fetchUntil(5)
	s.current().Open = []checkpoint.Transaction{{ProducerID: 7, FirstOffset: 3}}
	s.uploadAll().fetchUntil(12).pruneBefore(8)
	s.current().Open = nil
	s.wantManifest("adds b1:5-12, log [b1:0-12], gap 5-8, undecided 3-5")

	log := s.state.Head.Current()
	if want := []Transaction{{ProducerID: 7, FirstOffset: 3, EndOffset: 5}}; !slices.Equal(log.Undecided, want) {
		t.Errorf("the undecided transactions are %+v", log.Undecided)
	}
}
