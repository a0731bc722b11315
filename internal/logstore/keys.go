package logstore

import (
	"encoding/binary"
	"slices"

	"replicate.example/replicate/internal/replica"
)

// The key space has three parts. Batches lie in the heap, in order of arrival, so that Pebble never
// has to merge them. Everything else is the index, which is small and is written twice, on either
// side of the heap, so that no table holds both copies. docs/storage.md lists every key.
const (
	firstCopy  = 1
	heapSpace  = 2
	secondCopy = 3
)

var indexCopies = [2]byte{firstCopy, secondCopy}

// The first byte of an index key.
const (
	noteKind       = 'a'
	checkpointKind = 'c'
	epochsKind     = 'e'
	garbageKind    = 'g'
	rowKind        = 'l'
	identityKind   = 'n'
	topicKind      = 't'
	eventKind      = 'v'
)

// The tables of rows that each log has, keyed by an offset.
const (
	gapRows         = 'g'
	packRows        = 'p'
	transactionRows = 'x'
)

// landmarkRow is a log's one row of landmarks.
const landmarkRow = 'a'

var (
	countersKey = []byte{'N'}
	positionKey = []byte{'P'}
	settingsKey = []byte{'S'}
)

// extend returns the key followed by numbers that sort as their values do. None may be negative.
func extend(key []byte, numbers ...int64) []byte {
	key = slices.Grow(slices.Clip(key), 8*len(numbers)+1)
	for _, n := range numbers {
		key = binary.BigEndian.AppendUint64(key, uint64(n))
	}
	return key
}

// number returns the nth number from the end of a key, counting from 1, or -1 if the key is too short.
func number(key []byte, nth int) int64 {
	if len(key) < 8*nth {
		return -1
	}
	return int64(binary.BigEndian.Uint64(key[len(key)-8*nth:]))
}

func logKey(kind byte, id replica.LogID) []byte { return extend([]byte{kind}, int64(id)) }

func rowKey(id replica.LogID, rows byte, numbers ...int64) []byte {
	return extend(append(logKey(rowKind, id), rows), numbers...)
}

func segmentKey(segment int64) []byte { return extend([]byte{heapSpace}, segment) }

// span is a range of index keys, without its end.
type span struct{ start, end []byte }

func kindSpan(kind byte) span { return span{[]byte{kind}, []byte{kind + 1}} }

func rowsFrom(id replica.LogID, rows byte, offset int64) span {
	return span{rowKey(id, rows, offset), rowKey(id, rows+1)}
}

func rowsBelow(id replica.LogID, rows byte, offset int64) span {
	return span{rowKey(id, rows), rowKey(id, rows, offset)}
}

// after returns the least key above the given one.
func after(key []byte) []byte { return append(slices.Clone(key), 0) }

// spanEnd returns where a table that starts at the key must end: no table crosses out of a segment or a copy.
func spanEnd(key []byte) []byte {
	if key[0] == heapSpace && len(key) >= 9 {
		return segmentKey(number(key[:9], 1) + 1)
	}
	return []byte{key[0] + 1}
}
