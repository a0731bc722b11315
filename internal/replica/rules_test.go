package replica

import (
	"slices"
	"testing"

	"replicate.example/replicate/checkpoint"
	"replicate.example/replicate/epochcache"
)

func requireEqual[T comparable](t *testing.T, what string, got []T, want ...T) {
	t.Helper()
	if !slices.Equal(got, want) {
		t.Errorf("%s: got %v, want %v", what, got, want)
	}
}

func gap(start, end int64) Gap {
	return Gap{StartOffset: start, EndOffset: end, Reason: ReasonSourceRetention}
}

func open(producerID, firstOffset int64) checkpoint.Transaction {
	return checkpoint.Transaction{ProducerID: producerID, FirstOffset: firstOffset}
}

func undecided(producerID, firstOffset, endOffset int64) Transaction {
	return Transaction{ProducerID: producerID, FirstOffset: firstOffset, EndOffset: endOffset, Outcome: Undecided}
}

func TestACutDividesGaps(t *testing.T) {
	kept, setAside := Cut{Offset: 10}.Gaps([]Gap{gap(0, 2), gap(5, 10), gap(8, 12), gap(10, 11), gap(14, 20)})
	requireEqual(t, "kept", kept, gap(0, 2), gap(5, 10), gap(8, 10))
	requireEqual(t, "set aside", setAside, gap(8, 12), gap(10, 11), gap(14, 20))
}

func TestATransactionGoesWithItsMarker(t *testing.T) {
	cut := Cut{Offset: 10}
	endsAtCut, spansCut, beginsAtCut := undecided(1, 2, 10), undecided(2, 9, 11), undecided(3, 10, 12)

	kept, setAside := cut.Transactions([]Transaction{endsAtCut, spansCut, beginsAtCut})
	requireEqual(t, "kept", kept, endsAtCut)
	requireEqual(t, "set aside", setAside, spansCut, beginsAtCut)

	reopened := []bool{cut.Reopens(endsAtCut), cut.Reopens(spansCut), cut.Reopens(beginsAtCut)}
	requireEqual(t, "reopened", reopened, false, true, false)
}

func TestTheEpochThatSpansACutIsInBothParts(t *testing.T) {
	kept, setAside := Cut{Offset: 10}.Epochs(epochcache.Cache{}.Assign(1, 0).Assign(2, 5).Assign(3, 12))
	requireEqual(t, "kept", kept.Entries(),
		epochcache.Entry{Epoch: 1, StartOffset: 0}, epochcache.Entry{Epoch: 2, StartOffset: 5})
	requireEqual(t, "set aside", setAside.Entries(),
		epochcache.Entry{Epoch: 2, StartOffset: 10}, epochcache.Entry{Epoch: 3, StartOffset: 12})
}

func TestTheTrackerNeverChangesAListThatOthersHave(t *testing.T) {
	given := []checkpoint.Transaction{open(1, 0), open(2, 3), open(3, 4)}
	tracker := TrackTransactions(given)

	tracker.GiveUp(1, 5)
	returned := tracker.Open()
	tracker.GiveUpAll(7)

	requireEqual(t, "the list given", given, open(1, 0), open(2, 3), open(3, 4))
	requireEqual(t, "the list returned", returned, open(2, 3), open(3, 4))
	requireEqual(t, "open", tracker.Open())
	requireEqual(t, "ended", tracker.Ended(), undecided(1, 0, 5), undecided(2, 3, 7), undecided(3, 4, 7))
}

func TestReplayingSparesALaterTransactionOfTheSameProducer(t *testing.T) {
	tracker := TrackTransactions([]checkpoint.Transaction{open(2, 1), open(1, 5)})
	rest := tracker.ReplayUndecided([]Transaction{undecided(1, 0, 5), undecided(2, 1, 6), undecided(1, 5, 7)}, 6)

	requireEqual(t, "open", tracker.Open(), open(1, 5))
	requireEqual(t, "left to replay", rest, undecided(1, 5, 7))
}

func TestMergingKeepsTheEarlierFirstOffset(t *testing.T) {
	tracker := TrackTransactions([]checkpoint.Transaction{open(1, 10), open(2, 11)})
	tracker.Merge([]checkpoint.Transaction{open(2, 3), open(3, 7), open(1, 12)})
	requireEqual(t, "open", tracker.Open(), open(2, 3), open(3, 7), open(1, 10))
}
