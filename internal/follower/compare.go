package follower

import (
	"errors"

	"replicate.example/replicate/internal/kafka/batch"
	"replicate.example/replicate/internal/logstore"
	"replicate.example/replicate/internal/replica"
)

// compareFirstBatch compares the first batch of a reply with the first of our batches that it overlaps, or with
// the landmark that the check is asking about. The caller holds mu.
//
// The verdict nothingToCompare lets the check pass. So it is given only where trying again could not help:
// our batch is absent, damaged or undecodable. Any other failure to read the store is returned as an error.
func (p *partition) compareFirstBatch(records []byte) (comparison, error) {
	theirs, err := batch.Next(records)
	if theirs == nil {
		return comparison{verdict: noBatch}, err
	}
	if err := theirs.Check(); err != nil {
		return comparison{}, err
	}

	start, _ := theirs.FirstOffset() // If the batch cannot be decoded, its last offset must do.
	result := comparison{verdict: nothingToCompare, start: start, end: theirs.End()}
	if archived := p.machine.check.archived; archived.comparing {
		result.verdict = archived.compare(theirs, start)
		return result, nil
	}

	view, log, err := p.manager.viewIncluding(p.log)
	if err != nil {
		return comparison{}, err
	}
	defer view.Close()

	for stored, err := range view.Batches(log, start, theirs.End()) {
		if errors.As(err, new(*replica.DamageError)) {
			break // Damage to an old batch must not cost the records that are still to come.
		}
		if err != nil {
			return comparison{}, err
		}
		return compareBatches(stored.Data, theirs, result), nil
	}
	return result, nil
}

// compareBatches compares two batches. It returns inconclusive if they cannot be compared.
func compareBatches(ours, theirs batch.Batch, inconclusive comparison) comparison {
	// Only its records tell where a compressed message of an old format begins, so the store may have returned
	// a message that lies wholly after the leader's.
	if ourStart, _ := ours.FirstOffset(); ourStart >= theirs.End() {
		return inconclusive
	}

	same, err := batch.SameOrigin(ours, theirs)
	switch {
	case err != nil:
		// Records that cannot be decoded must not stop the mirror, which promises only to keep their bytes.
		return inconclusive
	case same:
		return comparison{verdict: sameBatch, start: inconclusive.start, end: ours.End()}
	}
	return comparison{verdict: differentBatch, start: inconclusive.start, end: theirs.End()}
}

// viewIncluding returns a view that shows all that has been appended to a log, and the log as that view has it.
// A view shows only what is durable, so the store is synced if the first view lags.
func (m *Manager) viewIncluding(latest replica.Log) (*logstore.View, replica.Log, error) {
	view, err := m.store.View()
	if err != nil {
		return nil, replica.Log{}, err
	}
	log, err := view.Log(latest.ID)
	if err == nil && log.LogEnd == latest.LogEnd {
		return view, log, nil
	}
	_ = view.Close()

	if err := m.store.Sync(); err != nil {
		return nil, replica.Log{}, err
	}
	view, err = m.store.View()
	if err != nil {
		return nil, replica.Log{}, err
	}
	log, err = view.Log(latest.ID)
	if err != nil {
		_ = view.Close()
		return nil, replica.Log{}, err
	}
	return view, log, nil
}
