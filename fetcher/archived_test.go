package fetcher

import (
	"context"
	"slices"

	"replicate.example/replicate/internal/inside"
	"replicate.example/replicate/internal/kafka/batch"
	"replicate.example/replicate/internal/logstore/landmark"
	"replicate.example/replicate/internal/testing/fakecluster"
	"replicate.example/replicate/store"
)

// In a simulation with an archive, logs are often pruned to nothing, as a new member's is. What they
// held is then known only by its landmarks.

type archivedBatch struct {
	*fakecluster.Origin
	landmark.Landmark
}

func (s *simulation) attachArchive() {
	s.archived = map[store.LogID][]archivedBatch{}
	s.must(s.store.Archiving(inside.Key{}).SetLink(landmark.Link{URL: "file:///archive", ID: "a", Confirmed: true}))
}

// earlier returns the archived batches that come before a log's start.
func (s *simulation) earlier(log store.Log) []archivedBatch {
	return slices.DeleteFunc(slices.Clone(s.archived[log.ID]), func(b archivedBatch) bool { return b.End > log.LogStart })
}

func (s *simulation) lastArchived(log store.Log) *fakecluster.Origin {
	if before := s.earlier(log); len(before) > 0 && log.SetAside == "" {
		return before[len(before)-1].Origin
	}
	return nil
}

func (s *simulation) archiveEndsInLoss(log store.Log) bool {
	last := s.lastArchived(log)
	return last != nil && last.Lost
}

func (s *simulation) archiveAndPrune() {
	if s.store.Sync() != nil {
		return
	}
	s.observe()
	v, err := s.store.View()
	if err != nil {
		return
	}
	defer v.Close()
	logs := slices.DeleteFunc(s.store.Logs(), func(log store.Log) bool { return !log.Current() || log.Bytes == 0 })
	if len(logs) == 0 {
		return
	}
	log, archiving := logs[s.random.IntN(len(logs))], s.store.Archiving(inside.Key{})
	all, before := s.earlier(log), log.BatchEnd
	for b, err := range v.Batches(log, 0, log.LogEnd) {
		open, openErr := v.Archiving(inside.Key{}).OpenAt(log, b.EndOffset)
		if err != nil || openErr != nil {
			return // The store has failed.
		}
		if all = append(all, archivedBatch{s.cluster.OriginOf(b.Data), landmark.Mark(batch.Batch(b.Data), open)}); s.random.IntN(8) == 0 {
			before = b.EndOffset
		}
	}
	var landmarks landmark.Landmarks
	for i, b := range all {
		if b.End <= before {
			delete(s.announced, b.Origin)
		}
		if i == len(all)-1 || s.random.IntN(4) > 0 {
			landmarks = append(landmarks, b.Landmark)
		}
	}
	s.tell("archive %s, and prune it before %d", log.Identity, before)
	s.archived[log.ID] = all
	err = archiving.SaveNote(log.Topic, log.Partition, []byte("{}"), archiving.Cuts(), []landmark.Reach{{Log: int64(log.ID), End: log.LogEnd, Landmarks: landmarks}})
	if err == nil {
		err = s.store.Prune(context.Background(), []store.Removal{{Log: log, Before: before, Reason: store.ReasonRequested}})
	}
	if err != nil && s.store.Err() == nil {
		s.tb.Fatal(err)
	}
}
