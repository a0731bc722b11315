package archive

import (
	"cmp"
	"context"
	"errors"
	"slices"

	"replicate.example/replicate/internal/archive/bucket"
	"replicate.example/replicate/internal/logstore/landmark"
	"replicate.example/replicate/internal/replica"
)

// errOvertaken means that another writer has created the manifest that was to be ours.
var errOvertaken = errors.New("another mirror has written to it")

// step uploads at most one segment of a partition, and then the manifest that lists it.
// It sends nothing if nothing has changed. The caller holds the partition.
func (a *Archiver) step(ctx context.Context, p *partition) (more bool, err error) {
	cuts := a.store.TruncationCount()
	n, d, changed, err := a.prepare(ctx, p)
	switch {
	case err != nil:
		return false, err
	case n.Pending != nil:
		// What it reaches is judged by the next step, since a log may have been cut after it was drafted.
		return true, a.publish(ctx, p, n, 0, nil)
	case changed:
		return d.more, a.propose(ctx, p, n, d.manifest, cuts, d.reach(d.local))
	}
	reached := d.reach(d.local)
	if !slices.EqualFunc(reached, d.local, func(r landmark.Reach, log replica.Log) bool { return r.End == log.ArchivedOffset }) {
		err = n.save(a.store, p.key, cuts, reached)
	}
	return false, err
}

// prepare drafts the next manifest, unless one is pending.
func (a *Archiver) prepare(ctx context.Context, p *partition) (n note, d *draft, changed bool, err error) {
	view, err := a.store.View()
	if err != nil {
		return n, nil, false, err
	}
	defer view.Close()
	if n, err = readNote(view, p.key, a.id); err != nil || n.Pending != nil {
		return n, nil, false, err
	}
	h, err := a.catalog.read(view, p.key)
	if err != nil {
		return n, nil, false, err
	}
	d = &draft{manifest: n.next(p.key), archiver: a, view: view, local: h.logs}
	if len(h.logs) == 0 {
		return n, d, false, nil
	}
	if err := a.checkEncryption(n.Head); err != nil {
		return n, nil, false, err
	}
	if n.Head == nil {
		// That the first manifest's name is free is not enough: it may have been lost.
		if number, _, err := a.newest(ctx, p.key); err != nil || number > 0 {
			return n, nil, false, cmp.Or(err, errOvertaken)
		}
	}
	d.Encrypted = len(a.recipients) > 0
	before := d.substance()
	if err := d.catchUp(ctx, h.events, n.Since); err != nil {
		p.unsure = true
		return n, nil, false, err
	}
	return n, d, d.substance() != before, nil
}

// propose makes a draft durable in the store, so that it is known for ours after a crash, and then publishes it.
func (a *Archiver) propose(ctx context.Context, p *partition, n note, m *manifest, cuts int64, reached []landmark.Reach) error {
	if p.unsure {
		if _, strays, err := a.newest(ctx, p.key); err == nil {
			p.strays, p.unsure = append(p.strays, a.held(p.key, strays)...), false
		}
	}
	for _, name := range p.strays {
		listed := slices.Contains(m.Obsolete, name) || slices.ContainsFunc(m.Segments, func(s segment) bool { return s.Name == name })
		if number, _, _ := parseName(name); number <= m.Number && !listed {
			m.Obsolete = append(m.Obsolete, name)
		}
	}
	p.strays, m.WrittenAt, n.Pending = nil, now(), m
	// What could not be read again must not be written.
	if _, err := decodeManifest(m.encode(), p.key, m.Number); err != nil {
		return errors.Join(errors.New("the next manifest would be malformed"), err)
	}
	if err := n.save(a.store, p.key, 0, nil); err != nil {
		return err
	}
	return a.publish(ctx, p, n, cuts, reached)
}

// publish creates the pending manifest, or finds that it already has.
func (a *Archiver) publish(ctx context.Context, p *partition, n note, cuts int64, reached []landmark.Reach) error {
	m := n.Pending
	ours := convert(m.Segments, func(s segment) string { return s.Name })
	p.strays = slices.DeleteFunc(p.strays, func(name string) bool { return slices.Contains(ours, name) })
	err := a.create(ctx, m)
	if errors.Is(err, errOvertaken) {
		a.remove(ctx, p.key, ours)
		n.Pending = nil
		return errors.Join(n.save(a.store, p.key, 0, nil), err)
	} else if err != nil {
		return err
	}
	m.Obsolete = a.remove(ctx, p.key, m.Obsolete)
	return note{Head: m, Wrote: true, Since: n.Since}.save(a.store, p.key, cuts, reached)
}

func (a *Archiver) create(ctx context.Context, m *manifest) error {
	err := a.createSmall(ctx, m.key().object(manifestName(m.Number)), m.encode())
	if errors.Is(err, bucket.ErrExists) {
		var found *manifest
		if found, err = a.manifest(ctx, m.key(), m.Number); err == nil && found.ID != m.ID {
			err = errOvertaken
		}
	}
	if err == nil {
		a.sent.Add(1)
	}
	return err
}

// remove deletes objects, and returns those that are worth another try.
func (a *Archiver) remove(ctx context.Context, key partitionKey, names []string) (left []string) {
	for i, name := range names {
		attempt, cancel := context.WithTimeout(ctx, requestTimeout)
		err := a.bucket.Delete(attempt, key.object(name))
		cancel()
		if errors.Is(err, bucket.ErrDenied) {
			a.warnOnce("objects that the archive no longer needs cannot be deleted, and stay", "error", err.Error())
			return nil
		} else if err != nil {
			return names[i:]
		}
		a.sent.Add(1)
	}
	return nil
}
