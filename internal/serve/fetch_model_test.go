package serve

import (
	"fmt"
	"math"
	"math/rand/v2"
	"strings"
	"testing"

	"replicate.example/replicate/internal/logstore"
	"replicate.example/replicate/internal/testing/batchtest"
)

// Lost markers and selections that cut a transaction have no counterpart on a broker, so there is no broker to compare
// with. This test writes random histories, reads them over random ranges, and compares with a model.
func TestReadsAgreeWithAModel(t *testing.T) {
	const seeds, stepsPerHistory, rangesPerHistory = 6, 80, 12

	for seed := range uint64(seeds) {
		random := rand.New(rand.NewPCG(seed, 0))
		f := newFixture(t)
		model := &historyModel{fixture: f, random: random, open: map[int64][]*modelRecord{}}
		for range stepsPerHistory {
			model.step()
		}
		logEnd := f.synced(f.store.Log(f.log.ID)).LogEnd

		for range rangesPerHistory {
			from := random.Int64N(logEnd / 2)
			to := min(from+random.Int64N(logEnd), logEnd)
			f.serveFixed(fmt.Sprintf("%d:%d", from, to))

			for _, isolation := range []int8{readUncommitted, readCommitted} {
				want := model.visibleValues(from, to, isolation)
				for _, maxBytes := range []int32{1, 400, ampleBytes} {
					what := fmt.Sprintf("seed %d, %d:%d, isolation %d, %d bytes", seed, from, to, isolation, maxBytes)
					equal(t, what, f.consume(from, isolation, maxBytes), want)
				}
			}
		}
	}
}

const (
	modelEpoch       = 1
	nonTransactional = 0 // The model's producer that uses no transactions.
	neverCommitted   = math.MaxInt64
)

// modelRecord is a record whose value is its offset.
type modelRecord struct {
	offset int64

	// committedAt is the offset after the record's commit marker. A read_committed consumer sees the record only in
	// a selection that reaches this far. It is 0 outside a transaction.
	committedAt int64
}

// historyModel writes a random history to the fixture's log, and remembers which records a consumer should see.
// Its producers commit, abort, lose their marker or stay open, and its log has holes and gaps.
type historyModel struct {
	fixture *fixture
	random  *rand.Rand

	nextOffset int64
	records    []*modelRecord
	open       map[int64][]*modelRecord // The records of each producer's open transaction.
}

func (m *historyModel) step() {
	producer := m.random.Int64N(4)
	choice := m.random.IntN(20)

	switch {
	case choice < 12:
		spec := data(modelEpoch, m.nextOffset, m.nextOffset+m.random.Int64N(4), "").In(producer)
		switch {
		case choice == 0:
			m.writeAcrossGap(producer)
		case choice < 4:
			spec.Last += 2 // Compaction has removed the batch's last two records.
			m.write(producer, spec, m.nextOffset)
		default:
			m.write(producer, spec, m.nextOffset)
		}
	case producer == nonTransactional:
		// This producer has no transaction to end.
	case choice < 16:
		m.endTransaction(producer, true)
	case choice < 18:
		m.endTransaction(producer, false)
	default:
		m.append(logstore.Append{Undecided: []int64{producer}})
		delete(m.open, producer)
	}
}

// writeAcrossGap makes a gap that ends inside the next batch. The gap leaves every open transaction undecided.
func (m *historyModel) writeAcrossGap(producer int64) {
	gapEnd := m.nextOffset + 3
	m.fixture.synced(m.fixture.store.RestartAt(m.fixture.log.ID, gapEnd))
	clear(m.open)
	m.write(producer, data(modelEpoch, gapEnd-1, gapEnd+3, "").In(producer), gapEnd)
}

// write appends a batch, of which the records below firstVisible lie in a gap. A hole may follow the batch.
func (m *historyModel) write(producer int64, spec batchtest.Spec, firstVisible int64) {
	for _, written := range spec.Records {
		if written.Offset < firstVisible {
			continue
		}
		record := &modelRecord{offset: written.Offset}
		if producer != nonTransactional {
			record.committedAt = neverCommitted
			m.open[producer] = append(m.open[producer], record)
		}
		m.records = append(m.records, record)
	}

	m.append(logstore.Append{Batches: spec.Bytes()})
	holeLength := m.random.Int64N(2)
	m.nextOffset = spec.Last + 1 + holeLength
}

func (m *historyModel) endTransaction(producer int64, commit bool) {
	m.append(logstore.Append{Batches: marker(modelEpoch, m.nextOffset, producer, commit).Bytes()})
	m.nextOffset++

	if commit {
		for _, record := range m.open[producer] {
			record.committedAt = m.nextOffset
		}
	}
	delete(m.open, producer)
}

// append does not wait for a sync.
func (m *historyModel) append(change logstore.Append) {
	_, err := m.fixture.store.Append(m.fixture.log.ID, change)
	must(m.fixture.tb, err)
}

// visibleValues returns what fixture.consume should return for a selection.
func (m *historyModel) visibleValues(from, to int64, isolation int8) string {
	var values []string
	for _, record := range m.records {
		selected := from <= record.offset && record.offset < to
		hidden := isolation == readCommitted && record.committedAt > to
		if selected && !hidden {
			values = append(values, fmt.Sprint(record.offset))
		}
	}
	return strings.Join(values, " ")
}
