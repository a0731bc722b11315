// Package repair mends a damaged store with records from its source cluster. It is the only part of verify that
// writes.
//
// Start at [Store]. The store finds its own damage and rewrites it; this package supplies the records.
package repair

import (
	"context"
	"errors"

	"replicate.example/replicate/internal/logstore"
	"replicate.example/replicate/internal/replica"
	"replicate.example/replicate/internal/verify"
	"replicate.example/replicate/internal/verify/source"
)

// ErrNoSource means that records are damaged, and that there is neither a cluster to fetch them from nor
// permission to give them up.
var ErrNoSource = errors.New("the records are damaged, and no source cluster was given to fetch them from")

// Store repairs every damaged range of a store, and returns a finding for each range that it has dealt with,
// even beside an error. What the cluster cannot supply becomes a gap.
//
// If cluster is nil, all damaged ranges become gaps, but only if sourceGone is set: a gap is for good, and the
// user may merely have forgotten to name the cluster.
func Store(ctx context.Context, store *logstore.Store, cluster *source.Cluster, sourceGone bool) ([]verify.Finding, error) {
	var refetch logstore.RefetchFunc
	switch {
	case cluster != nil:
		refetch = cluster.Refetch(store)
	case sourceGone:
		refetch = refetchNothing
	default:
		refetch = refuseToRefetch
	}

	ranges, err := store.Repair(ctx, refetch)

	var findings []verify.Finding
	for _, repaired := range ranges {
		result := verify.Gap
		if repaired.Restored {
			result = verify.Repaired
		}
		findings = append(findings, verify.Finding{
			Log:         &repaired.Log,
			Result:      result,
			StartOffset: repaired.StartOffset,
			EndOffset:   repaired.EndOffset,
		})
	}
	return findings, err
}

func refetchNothing(context.Context, replica.Log, int64, int64) ([]byte, bool, error) {
	return nil, false, nil
}

func refuseToRefetch(context.Context, replica.Log, int64, int64) ([]byte, bool, error) {
	return nil, false, ErrNoSource
}
