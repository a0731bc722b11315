package mirror

import (
	"time"

	"replicate.example/replicate/internal/follower"
	"replicate.example/replicate/internal/logstore"
	"replicate.example/replicate/internal/replica"
	"replicate.example/replicate/internal/ui/progress"
)

// Summary is what a run with Config.Once has copied.
type Summary struct {
	// Partitions are the selected partitions that have a log, ordered by topic and partition.
	Partitions []follower.Progress
	// Total adds up all selected partitions.
	Total progress.Sample
	// Elapsed runs from the probe of the source cluster until the services have finished.
	Elapsed time.Duration
}

// Outcome is what a run that succeeded has to tell.
type Outcome struct {
	// Losses are the loss events that no earlier run has reported, which may include those of earlier runs.
	// Only a run with Config.Once reports losses, and the store then counts them as reported.
	Losses []replica.Event
}

func summarize(partitions []follower.Progress, elapsed time.Duration) Summary {
	summary := Summary{Total: totalProgress(partitions), Elapsed: elapsed}
	for _, partition := range partitions {
		if partition.Log.ID != 0 {
			summary.Partitions = append(summary.Partitions, partition)
		}
	}
	return summary
}

// totalProgress adds up the progress of a mirror's partitions.
func totalProgress(partitions []follower.Progress) progress.Sample {
	total := progress.Sample{Partitions: len(partitions)}
	for _, partition := range partitions {
		// The durable log end is below the run's first offset before the log exists, and after a truncation.
		reached := max(partition.From, partition.Log.LogEnd)

		total.Bytes += partition.Bytes
		total.Done += reached - partition.From
		total.Left += max(0, partition.Target-reached)
		if partition.Error != "" {
			total.Troubled++
		}
	}
	return total
}

// conclude ends a run with Config.Once. runErr is the error of the follower or of a service, or nil.
//
// The losses are taken last, because the store reports each loss only once. A run that fails, even only
// at showing its summary, leaves the losses to the next run that succeeds.
func (s *supervisor) conclude(store *logstore.Store, summary Summary, runErr error) (Outcome, error) {
	failedBeforeAnyLog := runErr != nil && len(summary.Partitions) == 0
	if failedBeforeAnyLog || store.Err() != nil {
		return Outcome{}, runErr
	}

	if err := s.config.Hooks.ShowSummary(summary); err != nil {
		return Outcome{}, err
	}
	if runErr != nil {
		return Outcome{}, runErr
	}

	var outcome Outcome
	err := store.ReportLosses(func(losses []replica.Event) error {
		outcome.Losses = losses
		return nil
	})
	if err != nil {
		return Outcome{}, err
	}
	return outcome, nil
}
