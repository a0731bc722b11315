package archive

import (
	"fmt"
	"strings"
	"time"

	"replicate.example/replicate/internal/logstore/landmark"
)

const reminder = 5 * time.Minute

// trouble is the failure that is going on, so that it is logged once and not for each try.
type trouble struct {
	last             error
	began, remindAt  time.Time
	tries, everTried int64
	affected         map[partitionKey]bool
}

func (t *trouble) affect(key partitionKey, failing bool) {
	if t.affected == nil {
		t.affected = map[partitionKey]bool{}
	}
	if delete(t.affected, key); failing {
		t.affected[key] = true
	}
}

func (a *Archiver) failed(err error) {
	a.mu.Lock()
	defer a.mu.Unlock()
	t, now := &a.trouble, time.Now()
	switch {
	case isRefusal(t.last):
		return
	case isRefusal(err):
		a.fail(err)
	case t.last == nil:
		t.began, t.remindAt, t.tries = now, now.Add(reminder), 0
		a.logger.Warn("cannot archive for now", "url", a.url, "error", err.Error())
	case now.After(t.remindAt):
		t.remindAt = now.Add(reminder)
		a.logger.Warn("still cannot archive", "tries", t.tries, "for", now.Sub(t.began).Round(time.Second), "error", err.Error())
	}
	t.last, t.tries, t.everTried = err, t.tries+1, t.everTried+1
}

func (a *Archiver) recovered() {
	a.mu.Lock()
	defer a.mu.Unlock()
	if t := &a.trouble; t.last != nil && !isRefusal(t.last) && len(t.affected) == 0 {
		a.logger.Info("archiving again", "tries", t.tries)
		t.last = nil
	}
}

// inPartition names the partition in an error that does not already.
func inPartition(key partitionKey, err error) error {
	if isRefusal(err) || strings.Contains(err.Error(), key.dir()) {
		return err
	}
	return fmt.Errorf("%s: %w", key, err)
}

// Status is how far the archive is behind the store.
type Status struct {
	Records  int64         // Offsets that the store has and the archive lacks.
	Behind   time.Duration // Since the archive last had all of the log that has waited longest; 0 if Records is.
	Failures int64
}

// Status leaves out the partitions that another writer has.
func (a *Archiver) Status() (s Status) {
	logs := a.store.Logs()
	a.mu.Lock()
	defer a.mu.Unlock()
	for _, log := range logs {
		p, known := a.states[partitionKey{log.Topic, log.Partition}]
		lag, since := log.LogEnd-landmark.Unarchived(log.Checkpoint), a.started
		if lag <= 0 || known && p.fenced {
			continue
		}
		if known && p.checkedAt.After(since) {
			since = p.checkedAt
		}
		s.Records, s.Behind = s.Records+lag, max(s.Behind, time.Since(since))
	}
	s.Failures = a.trouble.everTried
	return s
}
