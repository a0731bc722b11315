package logstore

import (
	"encoding/json"
	"errors"
	"fmt"
	"iter"
	"slices"

	"github.com/cockroachdb/pebble/v2"
)

// index reads the store's index, from whichever copy is intact.
type index struct {
	open func(*pebble.IterOptions) (*pebble.Iterator, error)
	dir  string
}

// row is a key and its value. Both are valid only until the next row.
type row struct{ key, value []byte }

var errStop = errors.New("stopped by the caller")

// scanCopy visits one copy's rows, forwards or backwards.
func (x index) scanCopy(prefix byte, s span, backwards bool, visit func(row) bool) error {
	it, err := x.open(&pebble.IterOptions{
		LowerBound: append([]byte{prefix}, s.start...), UpperBound: append([]byte{prefix}, s.end...),
	})
	if err != nil {
		return brief(err)
	}
	defer it.Close()
	move, next := it.First, it.Next
	if backwards {
		move, next = it.Last, it.Prev
	}
	for ; ; move = next {
		value, found, err := x.read(it, move)
		if err != nil || !found {
			return err
		}
		if !visit(row{it.Key()[1:], value}) {
			return errStop
		}
	}
}

func (x index) read(it *pebble.Iterator, move func() bool) (value []byte, found bool, err error) {
	defer recoverDamage(x.dir, &err)
	if !move() {
		return nil, false, brief(it.Error())
	}
	value, err = it.ValueAndErr()
	return value, true, brief(err)
}

// rows yields the rows of a span. At damage it carries on in the other copy, and fails only where both have some.
func (x index) rows(s span) iter.Seq2[row, error] {
	return func(yield func(row, error) bool) {
		for rest, turn, stuck := s, 0, 0; ; turn++ {
			var last []byte
			err := x.scanCopy(indexCopies[turn%2], rest, false, func(r row) bool {
				last = append(last[:0], r.key...)
				return yield(r, nil)
			})
			if err == nil || errors.Is(err, errStop) {
				return
			}
			if stuck++; last != nil {
				rest.start, stuck = after(last), 1
			}
			if stuck == len(indexCopies) {
				yield(row{}, x.bothDamaged(err))
				return
			}
		}
	}
}

// last returns a copy of a span's last row, which has no key if the span is empty.
func (x index) last(s span) (last row, err error) {
	for _, prefix := range indexCopies {
		err = x.scanCopy(prefix, s, true, func(r row) bool {
			last = row{slices.Clone(r.key), slices.Clone(r.value)}
			return false
		})
		if err == nil || errors.Is(err, errStop) {
			return last, nil
		}
	}
	return last, x.bothDamaged(err)
}

func (x index) bothDamaged(err error) error {
	return fmt.Errorf("both copies of the index in %s are unreadable: %w", x.dir, err)
}

// get passes a key's value to decode, if there is one.
func (x index) get(key []byte, decode func([]byte) error) error {
	r, err := x.last(span{key, after(key)})
	if err != nil || r.key == nil {
		return err
	}
	return x.malformed(r, decode(r.value))
}

func (x index) malformed(r row, err error) error {
	if err != nil {
		return fmt.Errorf("the index in %s is damaged at key %x: %w", x.dir, r.key, err)
	}
	return nil
}

// decoded yields a span's rows as values, and ends at the first error.
func decoded[T any](x index, s span, decode func(row) (T, error)) iter.Seq2[T, error] {
	return func(yield func(T, error) bool) {
		for r, err := range x.rows(s) {
			var value T
			if err == nil {
				value, err = decode(r)
				err = x.malformed(r, err)
			}
			if !yield(value, err) || err != nil {
				return
			}
		}
	}
}

// collect returns up to limit values of a sequence, or all of them if limit is 0.
func collect[T any](values iter.Seq2[T, error], limit int) ([]T, error) {
	var all []T
	for value, err := range values {
		if err != nil {
			return nil, err
		}
		if all = append(all, value); len(all) == limit {
			break
		}
	}
	return all, nil
}

// Records that are rare and may gain fields are JSON.
func decodeJSON[T any](r row) (value T, err error) { return value, json.Unmarshal(r.value, &value) }

func encodeJSON[T any](value T) []byte {
	data, err := json.Marshal(value)
	if err != nil {
		panic(err)
	}
	return data
}
