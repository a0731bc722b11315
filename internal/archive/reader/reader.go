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
	"iter"
	"slices"
	"strconv"
	"time"

	"filippo.io/age"
	"golang.org/x/sync/errgroup"

	"replicate.example/replicate/internal/archive/bucket"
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
		if keys, _ := a.partitions(ctx); len(keys) > 0 {
			err = errMarkerLost
		}
	}
	if errors.Is(err, bucket.ErrNotFound) {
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

var errMarkerLost = damageError{markerKey, errors.New(`it is missing, though there are partitions; see "Damage" in docs/archive.md`)}

func isDamage(err error) bool { return errors.As(err, new(damageError)) }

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
