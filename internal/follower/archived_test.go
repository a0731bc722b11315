package follower

import (
	"context"
	"slices"

	"replicate.example/replicate/internal/kafka/batch"
	"replicate.example/replicate/internal/logstore"
	"replicate.example/replicate/internal/logstore/landmark"
	"replicate.example/replicate/internal/replica"
	"replicate.example/replicate/internal/testing/fakecluster"
)

// In a simulation with an archive, logs are often pruned to nothing, as a new member's is. What they
// held is then known only by its landmarks.

type archivedBatch struct {
	*fakecluster.Origin
	landmark.Landmark
}

func (s *simulation) attachArchive() {
	s.archived = map[replica.LogID][]archivedBatch{}
	s.must(s.store.SetArchiveLink(landmark.Link{URL: "file:///archive", ID: "a", Confirmed: true}))
}

// earlier returns the archived batches that come before a log's start.
func (s *simulation) earlier(log replica.Log) []archivedBatch {
	return slices.DeleteFunc(slices.Clone(s.archived[log.ID]), func(b archivedBatch) bool { return b.End > log.LogStart })
}

func (s *simulation) lastArchived(log replica.Log) *fakecluster.Origin {
	if before := s.earlier(log); len(before) > 0 && log.SetAside == "" {
		return before[len(before)-1].Origin
	}
	return nil
}

func (s *simulation) archiveEndsInLoss(log replica.Log) bool {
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
	logs := slices.DeleteFunc(s.store.Logs(), func(log replica.Log) bool { return !log.Current() || log.Bytes == 0 })
	if len(logs) == 0 {
		return
	}
	log, archiving := logs[s.random.IntN(len(logs))], s.store
	all, before := s.earlier(log), log.BatchEnd
	for b, err := range v.Batches(log, 0, log.LogEnd) {
		open, openErr := v.OpenTransactionsAt(log, b.EndOffset)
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
	err = archiving.SaveUploadState(log.Topic, log.Partition, []byte("{}"), archiving.TruncationCount(), []landmark.Reach{{Log: int64(log.ID), End: log.LogEnd, Landmarks: landmarks}})
	if err == nil {
		err = s.store.Prune(context.Background(), []logstore.Removal{{Log: log, Before: before, Reason: replica.ReasonRequested}})
	}
	if err != nil && s.store.Err() == nil {
		s.tb.Fatal(err)
	}
}
