package logstore

import (
	"encoding/json"
	"iter"

	"replicate.example/replicate/internal/logstore/engine"
)

// index is the engine's index with the meaning of its rows. Each kind of row adds its methods in the file of its
// subject, such as entries in pack.go and gaps in gaps.go.
type index struct {
	engine.Index
}

// collect returns all values of a sequence, or its error.
func collect[T any](values iter.Seq2[T, error]) ([]T, error) {
	var all []T
	for value, err := range values {
		if err != nil {
			return nil, err
		}
		all = append(all, value)
	}
	return all, nil
}

// collectUpTo returns the first values of a sequence, and does not read past them.
func collectUpTo[T any](values iter.Seq2[T, error], limit int) ([]T, error) {
	var page []T
	for value, err := range values {
		if err != nil {
			return nil, err
		}
		page = append(page, value)
		if len(page) == limit {
			break
		}
	}
	return page, nil
}

// first returns the first value of a sequence, or false if the sequence is empty.
func first[T any](values iter.Seq2[T, error]) (value T, found bool, err error) {
	for value, err := range values {
		return value, err == nil, err
	}
	return value, false, nil
}

// encodeJSON is for the rows that are rare and may gain fields.
func encodeJSON[T any](value T) []byte {
	data, err := json.Marshal(value)
	if err != nil {
		panic(err) // The types are this package's own, and all of them can be encoded.
	}
	return data
}

// getJSON decodes a row into a value, which stays as it is if there is no such row.
func getJSON[T any](x index, key []byte, into *T) error {
	return x.Get(key, func(value []byte) error { return json.Unmarshal(value, into) })
}
