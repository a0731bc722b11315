package archive

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"replicate.example/replicate/internal/archive/bucket"
	"replicate.example/replicate/internal/task"
)

// refusal is an error that waiting will not mend, and that ends the mirror.
type refusal struct{ error }

func (r refusal) Unwrap() error { return r.error }

func isRefusal(err error) bool { return errors.As(err, new(refusal)) }

// connect checks the object store, and that the store descends from what the archive has.
func (a *Archiver) connect(ctx context.Context) error {
	err := a.identify(ctx)
	if err == nil {
		err = a.noteEncryption(ctx)
	}
	if err == nil {
		err = a.checkDescent(ctx)
	}
	// A store that has used this archive keeps mirroring whatever has happened to its credentials.
	if errors.Is(err, errNewer) || !a.link.Confirmed && (errors.Is(err, bucket.ErrDenied) || isDamage(err)) {
		return refusal{fmt.Errorf("cannot use the archive at %s: %w", a.url, err)}
	} else if err != nil {
		return err
	}
	a.link.ID, a.link.Confirmed = a.id, true
	return a.store.SetArchiveLink(a.link)
}

func (a *Archiver) identify(ctx context.Context) error {
	data, err := a.readMarker(ctx)
	if errors.Is(err, bucket.ErrNotFound) && a.link.Confirmed {
		return fmt.Errorf("its %s, with the id %s, is not there; if the archive is gone for good, run once with --archive none", markerKey, a.link.ID)
	} else if errors.Is(err, bucket.ErrNotFound) {
		data, err = a.createMarker(ctx)
	}
	if err != nil {
		return err
	}
	if a.link.Confirmed && a.id != a.link.ID {
		return refusal{fmt.Errorf("%s now holds another archive than the one that this store wrote to, whose id was %s; if that is meant, run once with --archive none", a.url, a.link.ID)}
	}
	// The bytes are the same, so an object store that fails this test comes to no harm.
	if err = a.createSmall(ctx, markerKey, data); err == nil {
		return refusal{fmt.Errorf("the object store at %s ignores conditional writes (If-None-Match), so two mirrors could overwrite each other's work: upgrade it, or use another", a.url)}
	} else if errors.Is(err, bucket.ErrExists) {
		return nil
	}
	return err
}

// createMarker begins an archive, unless that would give a new id to one that has lost its marker.
func (a *Archiver) createMarker(ctx context.Context) ([]byte, error) {
	keys, err := a.partitions(ctx)
	if err == nil && len(keys) == 0 {
		err = a.createSmall(ctx, markerKey, append(toJSON(marker{format, newID()}), '\n'))
	}
	if err != nil && !errors.Is(err, bucket.ErrExists) {
		return nil, err
	}
	data, err := a.readMarker(ctx)
	if errors.Is(err, bucket.ErrNotFound) && len(keys) > 0 {
		err = errMarkerLost
	}
	return data, err
}

// noteEncryption keeps a mirror that lacks the recipients from adding readable partitions to an encrypted archive.
func (a *Archiver) noteEncryption(ctx context.Context) error {
	if a.link.Plain {
		return nil
	}
	_, err := a.readSmall(ctx, encryptedKey)
	switch absent := errors.Is(err, bucket.ErrNotFound); {
	case err == nil && len(a.recipients) == 0:
		return needsRecipient("the archive at " + a.url)
	case absent && len(a.recipients) > 0:
		if err = a.createSmall(ctx, encryptedKey, []byte("Mirrors that write here need --archive-recipient.\n")); !errors.Is(err, bucket.ErrExists) {
			return err
		}
	case !absent:
		return err
	}
	return nil
}

func needsRecipient(what string) error {
	return refusal{fmt.Errorf("%s is encrypted: give --archive-recipient, which may be none to stop encrypting", what)}
}

func (a *Archiver) checkDescent(ctx context.Context) error {
	keys, err := a.partitions(ctx)
	if err != nil {
		return err
	}
	keys = slices.DeleteFunc(keys, func(key partitionKey) bool { return !a.mustDescend(key) })
	archived := len(keys)
	for _, log := range a.store.Logs() {
		key := partitionKey{log.Topic, log.Partition}
		if _, found := slices.BinarySearchFunc(keys[:archived], key, partitionKey.compare); !found && (len(keys) == archived || keys[len(keys)-1] != key) {
			keys = append(keys, key)
		}
	}
	return task.Each(ctx, keys, requestsAtOnce, func(ctx context.Context, key partitionKey) error {
		n, h, err := a.catalog.load(a.store, key, a.id)
		if err != nil {
			return err
		}
		p := a.partition(key)
		if len(h.logs) == 0 && a.link.ID == a.id {
			a.postpone(p) // It was pruned or not pulled, and the source may no longer have it.
			return nil
		}
		number, strays, err := a.newest(ctx, key)
		if p.strays = a.held(key, strays); err != nil {
			return err
		}
		a.sent.Add(1)
		switch {
		case number < n.Head.number():
			return a.lostManifests(key, number, n.Head.Number)
		case number != n.Head.number() && (n.Pending == nil || number != n.Pending.Number):
			return a.overtaken(p)
		}
		return a.checkEncryption(n.Head)
	})
}

func (a *Archiver) lostManifests(key partitionKey, found, known int64) error {
	return refusal{fmt.Errorf("the archive at %s has lost manifests of %s: its last is %d, and this store knows another, numbered %d; bring them back, or archive to a new URL",
		a.url, key, found, known)}
}

// postpone leaves the question of descent to the partition's first upload, which is then made at once.
func (a *Archiver) postpone(p *partition) {
	a.mu.Lock()
	defer a.mu.Unlock()
	p.eager = true
}

// mustDescend reports whether this mirror alone is to write a partition.
func (a *Archiver) mustDescend(key partitionKey) bool {
	return a.group == nil && a.selection.Takes(key.topic, key.partition)
}

// overtaken deals with a partition whose last manifest is not one that the store descends from.
func (a *Archiver) overtaken(p *partition) error {
	if a.mustDescend(p.key) {
		return refusal{fmt.Errorf("this store does not descend from what the archive has of %s: %s", p.key, a.remedy(p.key))}
	}
	if a.group == nil {
		a.warnOnce("another mirror archives partitions that this one has but does not select, so this store's logs of them stay out", "first", p.key.String())
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	p.fenced = true
	return nil
}

func (a *Archiver) remedy(key partitionKey) string {
	if n, _, err := a.catalog.load(a.store, key, a.id); err == nil && n.Head == nil && a.link.Confirmed {
		selected := fmt.Sprintf("-t '%s'", key.topic)
		if len(a.selection.Partitions) > 0 { // The others may be another mirror's.
			selected += " -p " + strings.Join(convert(a.selection.Partitions, func(p int32) string { return fmt.Sprint(p) }), ",")
		}
		return fmt.Sprintf("that log was pruned whole or never pulled, or another mirror writes there\n"+
			"To go on from the archive's end, run replicate pull '%s' -d '%s' %s -o end, which sets aside what was fetched meanwhile", a.url, a.store.Dir(), selected)
	}
	return fmt.Sprintf("it is new or an old copy, or another mirror writes there\n"+
		"Run replicate pull '%s' into a new or empty directory (-o end leaves out the records), and mirror from that", a.url)
}

func (a *Archiver) checkEncryption(head *manifest) error {
	if head != nil && head.Encrypted && len(a.recipients) == 0 && !a.link.Plain {
		return needsRecipient("the archive of " + head.key().String())
	}
	return nil
}
