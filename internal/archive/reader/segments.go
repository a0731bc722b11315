package archive

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"slices"
	"strings"

	"filippo.io/age"

	"replicate.example/replicate/internal/archive/bucket"
	"replicate.example/replicate/internal/kafka/batch"
)

// contents is what a log's manifests list.
type contents struct {
	pieces []piece
	groups []groupOffset
	damage error // Why a manifest could not be read. Its segment is then absent from the pieces.
}

// piece is the part of a segment that belongs to a log. A piece without a name is one that none of those read lists.
type piece struct {
	segment
	from, to int64
}

// firstReaching returns a manifest before which the log had not reached the offset and the timestamp.
func (a *Archive) firstReaching(ctx context.Context, key partitionKey, l *archivedLog, from highest) (int64, error) {
	low := l.FirstManifest
	if from.Offset <= l.Start && from.Timestamp <= 0 {
		return low, nil
	}
	for high := l.LastManifest; low < high; {
		middle := low + (high-low)/2
		m, err := a.manifest(ctx, key, middle)
		if isDamage(err) {
			high = middle
			continue
		} else if err != nil {
			return 0, err
		}
		// Before its truncation a tail is not listed, and may have been reached.
		if then := m.log(l.Generation, l.SetAside); then != nil && (then.Highest.Offset < from.Offset || then.Highest.Timestamp < from.Timestamp) {
			low = middle + 1
		} else {
			high = middle
		}
	}
	return low, nil
}

// contents passes over the manifests that list only what lies before an offset or a time.
func (a *Archive) contents(ctx context.Context, head *manifest, l *archivedLog, from highest) (c contents, err error) {
	first, err := a.firstReaching(ctx, head.key(), l, from)
	if err != nil {
		return c, err
	}
	var segments []segment
	for m, err := range a.manifests(ctx, head, first, l.LastManifest) {
		if err != nil && (!isDamage(err) || c.damage != nil && l.LastManifest-l.FirstManifest > maxManifests) {
			return c, err
		} else if err != nil {
			c.damage = err
			continue
		}
		segments = append(segments, m.Segments...)
		if then := m.log(l.Generation, l.SetAside); then != nil {
			c.groups = append(c.groups, then.PassedGroups...)
			c.groups = append(c.groups, then.Groups...)
			if len(c.groups) > 1<<10 && len(c.groups) > cap(c.groups)*7/8 {
				c.groups = distinct(c.groups)
			}
		}
	}
	c.groups = append(c.groups, l.Groups...)
	for _, s := range l.Spans {
		next := s.Start
		for _, found := range segments {
			if found.overlaps(span{s.Branch, next, s.End, 0}) && next < s.End {
				if found.Start > next {
					c.pieces = append(c.pieces, piece{from: next, to: found.Start})
				}
				c.pieces = append(c.pieces, piece{found, max(next, found.Start), min(found.End, s.End)})
				next = min(found.End, s.End)
			}
		}
		if next < s.End {
			c.pieces = append(c.pieces, piece{from: next, to: s.End})
		}
	}
	return c, nil
}

// maxManifests is ten years of one a minute. Beyond it, missing manifests are not sought one by one.
const maxManifests = 5 << 20

// distinct drops the repeats of a group that stood still from one manifest to the next.
func distinct(offsets []groupOffset) []groupOffset {
	seen := map[groupOffset]bool{}
	return slices.DeleteFunc(offsets, func(g groupOffset) bool {
		again := seen[g]
		seen[g] = true
		return again
	})
}

func (s segment) encrypted() bool { return strings.HasSuffix(s.Name, encryptedSuffix) }

// ErrNoIdentity means that a segment is encrypted, and that no identity at hand opens it.
var ErrNoIdentity = errors.New("it is encrypted")

// download returns a piece's object, having checked its size and checksum.
func (a *Archive) download(ctx context.Context, key partitionKey, c contents, p piece) ([]byte, error) {
	if p.Name == "" {
		if c.damage != nil {
			return nil, c.damage
		}
		return nil, damageError{key.dir(), errors.New("no manifest lists a segment for these offsets")}
	}
	ctx, cancel := context.WithTimeout(ctx, segmentTimeout)
	defer cancel()
	object := key.object(p.Name)
	data, err := a.read(ctx, object, p.Size, make([]byte, 0, min(p.Size, 2*segmentBytes)+bytes.MinRead))
	switch {
	case errors.Is(err, bucket.ErrNotFound):
		return nil, damageError{object, errMissing}
	case err == nil && (int64(len(data)) != p.Size || crc32.Checksum(data, castagnoli) != p.CRC):
		return nil, damageError{object, errors.New("it does not match its size and checksum")}
	}
	return data, err
}

// batches returns the checked batches of a piece.
func (a *Archive) batches(ctx context.Context, key partitionKey, c contents, p piece) ([]byte, error) {
	data, err := a.download(ctx, key, c, p)
	if err != nil {
		return nil, err
	}
	object := key.object(p.Name)
	if p.encrypted() {
		if data, err = a.decrypt(object, data); err != nil {
			return nil, err
		}
	}
	var size, end int64
	for b := range batch.All(data) {
		if base, _ := b.BaseOffset(); base < end {
			return nil, damageError{object, errors.New("its offsets do not rise")}
		}
		if err := b.Check(); err != nil {
			return nil, damageError{object, err}
		}
		size, end = size+int64(len(b)), b.End()
	}
	if size != p.Bytes || size != int64(len(data)) || end != p.End {
		return nil, damageError{object, errors.New("its batches are not those that the manifest describes")}
	}
	return within(data, p.from, p.to), nil
}

// decrypt works in place: the plain text is shorter, and trails what has been read.
func (a *Archive) decrypt(object string, data []byte) ([]byte, error) {
	if len(a.Identities) == 0 {
		return nil, fmt.Errorf("%s: %w: give its key with --identity", object, ErrNoIdentity)
	}
	plain, err := age.Decrypt(bytes.NewReader(data), a.Identities...)
	if errors.As(err, new(*age.NoIdentityMatchError)) {
		return nil, fmt.Errorf("%s: %w for another key than those of --identity", object, ErrNoIdentity)
	}
	for n := 0; err == nil; {
		var read int
		if read, err = plain.Read(data[n:]); errors.Is(err, io.EOF) {
			return data[:n+read], nil
		}
		n += read
	}
	return nil, damageError{object, err}
}

// within returns the batches that reach into a range of offsets.
func within(data []byte, from, to int64) []byte {
	start, end, next := 0, 0, from
	for b := range batch.All(data) {
		if base, known := b.BaseOffset(); b.End() <= from {
			start += len(b)
		} else if next >= to || known && base >= to {
			break
		}
		end, next = end+len(b), max(next, b.End())
	}
	return data[start:end]
}

// offsetForTime returns the first offset stamped at or after a time, or else the log's end.
func (a *Archive) offsetForTime(ctx context.Context, head *manifest, l *archivedLog, timestamp int64) (int64, error) {
	c, err := a.contents(ctx, head, l, highest{Timestamp: timestamp})
	if err != nil {
		return 0, err
	}
	for _, p := range c.pieces {
		if p.Name == "" && c.damage == nil || p.Name != "" && p.MaxTimestamp < timestamp {
			continue
		}
		data, err := a.batches(ctx, head.key(), c, p)
		if err != nil {
			return 0, err
		}
		for b := range batch.All(data) {
			if b.MaxTimestamp() < timestamp {
				continue
			}
			records, err := b.Records()
			if err != nil {
				return 0, err
			}
			for _, r := range records {
				if r.Offset >= p.from && batch.Timestamp(r) >= timestamp {
					return r.Offset, nil
				}
			}
		}
	}
	return l.End, nil
}
