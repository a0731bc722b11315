package follower

import (
	"fmt"
	"slices"

	"replicate.example/replicate/checkpoint"
	"replicate.example/replicate/internal/kafka/batch"
	"replicate.example/replicate/internal/logstore"
	"replicate.example/replicate/internal/replica"
)

// holeCheck decides whether a hole in the offsets may hide the marker of one of our open transactions.
// If it does, the producer's next marker belongs to another transaction and must not decide this one.
// The log cleaner removes a marker only after all of its transaction's batches, so the marker is safe
// while the leader still has any of them.
type holeCheck struct {
	end      int64 // The hole reaches from our log end to here.
	suspects []checkpoint.Transaction
	at       int64 // How far the leader's log has been searched for their batches.
	done     bool  // The suspects that are left have none.
}

// fetched picks the batches of a reply that can be appended now.
func (m machine) fetched(log replica.Log, a answer) (machine, action) {
	var undecided []int64
	unseen := log.Open // A transaction with a batch in this very reply cannot have lost its marker.
	next, size := log.LogEnd, 0
	for !m.bounded || next < m.target {
		b, err := batch.Next(a.records[size:])
		if err != nil {
			return m.backOff(log, fmt.Errorf("%w: %w", logstore.ErrBadBatch, err))
		}
		if b == nil {
			break
		}
		// A deposed leader can rewrite its file while the reply is being sent (KAFKA-18723).
		if m.leader.epoch != unknown && b.Epoch() > m.leader.epoch {
			if size == 0 {
				return m.backOff(log, errNewerEpoch)
			}
			break
		}
		if base, _ := b.BaseOffset(); base > next && len(unseen) > 0 {
			if size > 0 {
				break
			}
			if !m.holes.done || base > m.holes.end {
				return m.suspect(log, base), action{}
			}
			for _, t := range m.holes.suspects {
				undecided = append(undecided, t.ProducerID)
				unseen = without(unseen, t.ProducerID)
			}
		}
		if b.Transactional() {
			unseen = without(unseen, b.ProducerID())
		}
		next, size = b.End(), size+len(b)
	}
	m.refused = false
	if size == 0 {
		return m, action{}
	}
	m.holes, m.withoutEpoch = holeCheck{}, false
	return m, action{kind: doAppend, offset: next, append: logstore.Append{
		Batches: a.records[:size], Undecided: undecided, CompactionGap: a.behindTooLong && (log.Bytes > 0 || log.LastEpoch != unknown),
	}}
}

func without(transactions []checkpoint.Transaction, producer int64) []checkpoint.Transaction {
	i := slices.IndexFunc(transactions, func(t checkpoint.Transaction) bool { return t.ProducerID == producer })
	if i < 0 {
		return transactions
	}
	return slices.Concat(transactions[:i], transactions[i+1:])
}

func (m machine) suspect(log replica.Log, holeEnd int64) machine {
	m.holes = holeCheck{end: holeEnd, suspects: log.Open, at: m.leaderStart}
	return m.scanned(log, answer{})
}

// scanned clears the suspects that have a batch in the reply, and moves the search on.
func (m machine) scanned(log replica.Log, a answer) machine {
	h := &m.holes
	for b := range batch.All(a.records) {
		h.at = max(h.at, b.End())
		if b.End() > log.LogEnd || !b.Transactional() || b.Control() {
			continue
		}
		for _, t := range h.suspects {
			if t.ProducerID == b.ProducerID() && t.FirstOffset < b.End() {
				h.suspects = without(h.suspects, t.ProducerID)
			}
		}
	}
	if len(h.suspects) > 0 {
		h.at = max(h.at, h.suspects[0].FirstOffset)
	}
	m.asking = askTransactions
	if h.done = len(h.suspects) == 0 || h.at >= log.LogEnd; h.done {
		m.asking = askRecords
	}
	return m
}
