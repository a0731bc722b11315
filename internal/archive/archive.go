// Package archive keeps a store's logs in an object store, and rebuilds stores from there.
//
// Each partition has a chain of numbered manifests, and every write is create-only. So whoever creates
// the next number has the partition, and nobody needs a lock. docs/archive-format.md has the format.
package archive

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"iter"
	"log/slog"
	"slices"
	"strconv"
	"time"

	"filippo.io/age"
	"golang.org/x/sync/errgroup"

	"replicate.example/replicate/internal/bucket"
	"replicate.example/replicate/internal/nearest"
	"replicate.example/replicate/internal/selection"
	"replicate.example/replicate/store"
)

const (
	maxManifest = 64 << 20
	maxObject   = 2 << 30 // A full segment and the largest batch.

	requestsAtOnce = 16
	requestTimeout = 30 * time.Second
	segmentTimeout = 15 * time.Minute
)

// Archive is an archive that is open for reading.
type Archive struct {
	// Identities open encrypted segments.
	Identities []age.Identity

	bucket bucket.Bucket
	url    string
	id     string
}

// marker makes a location an archive, and tells it from any other that is later put there.
type marker struct {
	Format int    `json:"format"`
	ID     string `json:"id"`
}

// Open opens the archive at a URL that bucket.Parse returned.
func Open(ctx context.Context, url string) (*Archive, error) {
	b, err := bucket.Open(ctx, url)
	if err != nil {
		return nil, fmt.Errorf("cannot open the archive at %s: %w", url, err)
	}
	a := &Archive{bucket: b, url: url}
	if _, err = a.readMarker(ctx); errors.Is(err, bucket.ErrNotFound) {
		err = fmt.Errorf("there is no archive at %s: give the URL that mirror --archive was given", url)
	} else if err != nil {
		err = fmt.Errorf("cannot read the archive at %s: %w", url, err)
	}
	if err != nil {
		return nil, errors.Join(err, b.Close())
	}
	return a, nil
}

// Close releases the archive.
func (a *Archive) Close() error { return a.bucket.Close() }

// damageError is an object that is missing or wrong, as opposed to one that cannot be reached.
type damageError struct {
	key   string
	cause error
}

func (e damageError) Error() string { return fmt.Sprintf("%s is damaged: %s", e.key, e.cause) }
func (e damageError) Unwrap() error { return e.cause }

func isDamage(err error) bool { return errors.As(err, new(damageError)) }

// read returns an object, or as much of it as shows that it is over the limit.
func (a *Archive) read(ctx context.Context, key string, limit int64, into []byte) ([]byte, error) {
	r, err := a.bucket.Open(ctx, key)
	if err != nil {
		return nil, err
	}
	defer r.Close()
	data := bytes.NewBuffer(into)
	if _, err := data.ReadFrom(io.LimitReader(r, limit+1)); err != nil {
		return nil, fmt.Errorf("%s: %w", key, err)
	}
	return data.Bytes(), nil
}

// inTime gives up on a request at a deadline, also if that is a system call on a mount that hangs.
func inTime[T any](ctx context.Context, limit time.Duration, request func(context.Context) (T, error)) (T, error) {
	ctx, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	type result struct {
		value T
		err   error
	}
	done := make(chan result, 1)
	go func() {
		value, err := request(ctx)
		done <- result{value, err}
	}()
	select {
	case r := <-done:
		return r.value, r.err
	case <-ctx.Done():
		var none T
		if errors.Is(ctx.Err(), context.DeadlineExceeded) {
			return none, errSilent
		}
		return none, ctx.Err()
	}
}

var errSilent = errors.New("the object store does not answer")

func (a *Archive) readSmall(ctx context.Context, key string) ([]byte, error) {
	return inTime(ctx, requestTimeout, func(ctx context.Context) ([]byte, error) { return a.read(ctx, key, maxManifest, nil) })
}

func (a *Archive) createSmall(ctx context.Context, key string, data []byte) error {
	_, err := inTime(ctx, requestTimeout, func(ctx context.Context) (struct{}, error) {
		return struct{}{}, a.bucket.Create(ctx, key, func(w io.Writer) error {
			_, err := w.Write(data)
			return err
		})
	})
	return err
}

// list may take several requests.
func (a *Archive) list(ctx context.Context, dir string) ([]string, error) {
	return inTime(ctx, 4*requestTimeout, func(ctx context.Context) ([]string, error) { return a.bucket.List(ctx, dir) })
}

func (a *Archive) readMarker(ctx context.Context) (data []byte, err error) {
	if data, err = a.readSmall(ctx, markerKey); err != nil {
		return nil, err
	}
	var m marker
	if json.Unmarshal(bytes.TrimPrefix(data, []byte("\ufeff")), &m) != nil || m.ID == "" {
		return nil, damageError{markerKey, errors.New(`it should be like {"format":1,"id":"..."}`)}
	}
	a.id = m.ID
	return data, checkFormat(m.Format)
}

func (a *Archive) manifest(ctx context.Context, key partitionKey, number int64) (*manifest, error) {
	object := key.object(manifestName(number))
	data, err := a.readSmall(ctx, object)
	if errors.Is(err, bucket.ErrNotFound) {
		return nil, damageError{object, errMissing}
	} else if err != nil {
		return nil, err
	}
	m, err := decodeManifest(data, key, number)
	if errors.Is(err, errNewer) {
		return nil, fmt.Errorf("%s: %w", object, err)
	} else if err != nil {
		return nil, damageError{object, err}
	}
	return m, nil
}

var errMissing = errors.New("it is missing")

// manifests yields a partition's manifests from first to last, and reads some ahead.
func (a *Archive) manifests(ctx context.Context, head *manifest, first, last int64) iter.Seq2[*manifest, error] {
	return func(yield func(*manifest, error) bool) {
		for width := int64(1); first <= last; first, width = first+width, min(2*width, requestsAtOnce) {
			found := make([]*manifest, min(width, last-first+1))
			errs := make([]error, len(found))
			var reading errgroup.Group
			for i := range found {
				reading.Go(func() error {
					if found[i] = head; first+int64(i) != head.Number {
						found[i], errs[i] = a.manifest(ctx, head.key(), first+int64(i))
					}
					return nil
				})
			}
			_ = reading.Wait()
			for i, m := range found {
				if !yield(m, errs[i]) {
					return
				}
			}
		}
	}
}

// newest returns the number of a partition's last manifest, or 0, and the segments that were
// uploaded for a later one, which never came.
func (a *Archive) newest(ctx context.Context, key partitionKey) (number int64, strays []string, err error) {
	names, err := a.list(ctx, key.dir())
	var thousands []int64
	for _, name := range names {
		if n, err := strconv.ParseUint(name, 10, 31); err == nil {
			thousands = append(thousands, int64(n))
		}
	}
	slices.Sort(thousands)
	for i := len(thousands) - 1; i >= 0 && number == 0 && err == nil; i-- {
		names, err = a.list(ctx, key.dirFor(thousands[i]*perDirectory))
		for _, name := range names {
			if n, isSegment, ok := parseName(name); ok && isSegment {
				strays = append(strays, name)
			} else if ok {
				number = max(number, n)
			}
		}
	}
	return number, slices.DeleteFunc(strays, func(name string) bool {
		n, _, _ := parseName(name)
		return n != number+1
	}), err
}

// head returns a partition's last manifest, or nil.
func (a *Archive) head(ctx context.Context, key partitionKey) (m *manifest, strays []string, err error) {
	number, strays, err := a.newest(ctx, key)
	if err == nil && number > 0 {
		m, err = a.manifest(ctx, key, number)
	}
	return m, strays, err
}

func (a *Archive) partitions(ctx context.Context) (keys []partitionKey, err error) {
	names, err := a.list(ctx, partitionsDir)
	for _, name := range names {
		if key, ok := parsePartition(name); ok {
			keys = append(keys, key)
		}
	}
	slices.SortFunc(keys, partitionKey.compare)
	return keys, err
}

// each runs work on several values at a time, and stops at the first error.
func each[T any](ctx context.Context, values []T, atOnce int, work func(ctx context.Context, i int, value T) error) error {
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(atOnce)
	for i, value := range values {
		group.Go(func() error {
			if err := ctx.Err(); err != nil {
				return err
			}
			return work(ctx, i, value)
		})
	}
	return group.Wait()
}

// selected is a partition and its last manifest, or the damage that keeps that from being read.
type selected struct {
	partitionKey
	head   *manifest
	damage error
	strays []string
}

// selectHeads reads the partitions that a filter takes. Naming what is not there is an error.
func (a *Archive) selectHeads(ctx context.Context, filter selection.Filter) ([]selected, error) {
	keys, err := a.partitions(ctx)
	if err != nil {
		return nil, err
	}
	topics := slices.Compact(convert(keys, func(k partitionKey) string { return k.topic }))
	for _, topic := range filter.Topics {
		if !slices.Contains(topics, topic) {
			return nil, fmt.Errorf("the archive has no topic %q%s", topic, nearest.Hint(topic, topics))
		}
	}
	keys = slices.DeleteFunc(keys, func(k partitionKey) bool { return !filter.Takes(k.topic, k.partition) })
	all := make([]selected, len(keys))
	err = each(ctx, keys, requestsAtOnce, func(ctx context.Context, i int, key partitionKey) error {
		head, strays, err := a.head(ctx, key)
		if all[i] = (selected{key, head, nil, strays}); isDamage(err) {
			all[i].damage, err = err, nil
		}
		return err
	})
	all = slices.DeleteFunc(all, func(s selected) bool { return s.head == nil && s.damage == nil && len(s.strays) == 0 })
	if err == nil && len(all) == 0 && filter.Narrows() {
		err = errors.New("no partition in the archive matches this selection: replicate offsets --archive lists them")
	}
	return all, err
}

// Logs returns the logs of the partitions that a filter takes, as a store would, but numbered afresh.
func (a *Archive) Logs(ctx context.Context, filter selection.Filter) ([]store.Log, error) {
	all, err := a.selectHeads(ctx, filter)
	for _, s := range all {
		if err == nil {
			err = s.damage
		}
	}
	return logsOf(all), err
}

// unlisted returns the keys of the segments that follow their partition's last manifest.
func unlisted(all []selected) (keys []string) {
	for _, s := range all {
		keys = append(keys, convert(s.strays, s.object)...)
	}
	return keys
}

// WarnOfUnlisted tells of segments that follow their partition's last manifest.
func WarnOfUnlisted(logger *slog.Logger, keys []string) {
	if len(keys) > 0 {
		logger.Warn("segments that no manifest lists are left out: an upload is under way or was interrupted, or a manifest is lost", "count", len(keys), "first", keys[0])
	}
}

// logsOf gives later generations higher ids, as a store does.
func logsOf(all []selected) (logs []store.Log) {
	for _, s := range all {
		if s.head != nil {
			logs = append(logs, convert(s.head.Logs, s.head.describe)...)
		}
	}
	for i := range logs {
		logs[i].ID = store.LogID(logs[i].Generation)<<32 + store.LogID(i)
	}
	return logs
}
