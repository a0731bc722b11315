package store

import (
	"context"

	"replicate.example/replicate/checkpoint"
	"replicate.example/replicate/internal/logstore"
	"replicate.example/replicate/internal/replica"
)

// VerifyIndex reads both copies of the index. It fails if either is damaged or they differ.
// Opening the store with Options.Repair mends one from the other.
func (v *View) VerifyIndex() error {
	return v.internal().VerifyIndex()
}

// Verify reads all of a log, and checks its checksums, offsets, epochs, transactions and checkpoint
// against each other. It returns what is wrong, with neighbouring ranges of one cause joined.
func (v *View) Verify(ctx context.Context, log Log) ([]*DamageError, error) {
	damage, err := v.internal().Verify(ctx, log.internal())
	return convertAll(damage, func(d *replica.DamageError) *DamageError { return (*DamageError)(d) }), publicError(err)
}

// RefetchFunc returns the batches that the source has for a log from one offset up to another, or none.
// SameHistory must be true only if the source is known to continue this very log past them.
type RefetchFunc func(ctx context.Context, log Log, from, to int64) (batches []byte, sameHistory bool, err error)

// RepairedRange is a damaged range and what became of it.
type RepairedRange struct {
	Log                    checkpoint.Identity
	StartOffset, EndOffset int64
	Restored               bool // Byte for byte. Otherwise the range is a gap, which holds what the source still had.
}

// Repair replaces every damaged batch, and drops the tables that held them. Nothing else may use the store meanwhile.
func (s *Store) Repair(ctx context.Context, refetch RefetchFunc) ([]RepairedRange, error) {
	refetchInternal := func(ctx context.Context, log replica.Log, from, to int64) ([]byte, bool, error) {
		return refetch(ctx, publicLog(log), from, to)
	}
	repaired, err := s.internal().Repair(ctx, refetchInternal)
	return convertAll(repaired, func(r logstore.RepairedRange) RepairedRange { return RepairedRange(r) }), publicError(err)
}
