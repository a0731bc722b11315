package follower

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// fetcherKey names a fetcher, as Kafka names its threads: by source broker and fetcher id.
type fetcherKey struct {
	broker  int32
	address string
	id      int
}

// fetcher puts its partitions' questions to one broker, one request at a time, each for all that ask the same.
type fetcher struct {
	fetcherKey
	manager  *Manager
	endpoint endpoint
	wake     chan struct{}
	stop     context.CancelFunc

	mu         sync.Mutex
	partitions []*partition // In fetch order: those that got data go to the back.

	// Owned by the fetcher's goroutine.
	versions  map[kmsg.Key]int16 // The broker's highest. Nil until greeted.
	connects  int64
	roundTrip time.Duration // The quickest since the greeting.
	session   session
	pace      pace
	errands   []errand
	wanted    []wanted
}

func (f *fetcher) add(p *partition) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.partitions = append(f.partitions, p)
}

// retain drops the partitions that have gone elsewhere, and returns how many are left.
func (f *fetcher) retain(stays func(*partition) bool) int {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.partitions = slices.DeleteFunc(f.partitions, func(p *partition) bool { return !stays(p) })
	return len(f.partitions)
}

func (f *fetcher) list() []*partition {
	f.mu.Lock()
	defer f.mu.Unlock()
	return slices.Clone(f.partitions)
}

func (f *fetcher) run(ctx context.Context) {
	defer f.endpoint.Close()
	for ctx.Err() == nil {
		wait, interruptible := f.round(ctx)
		if wait <= 0 {
			continue
		}
		var wake chan struct{}
		if interruptible {
			wake = f.wake
		}
		select {
		case <-time.After(wait):
		case <-wake:
		case <-ctx.Done():
		}
	}
}

// round asks all that the partitions want to know, then fetches once. It returns how long to rest,
// and whether new work may cut that short: it may not when a quota or the rate limit asks for the rest.
func (f *fetcher) round(ctx context.Context) (wait time.Duration, interruptible bool) {
	errands, wait := f.gather()
	if len(errands) == 0 {
		return wait, true
	}
	err := f.manager.store.CheckSpace()
	if err == nil && f.versions == nil {
		err = f.greet(ctx)
	}
	if err == nil && slices.ContainsFunc(errands, func(e errand) bool { return !e.isFetch() }) {
		if err = f.ask(ctx, errands); err == nil {
			errands, _ = f.gather()
		}
	}
	if wait = 0; err == nil {
		wait, err = f.fetch(ctx, errands)
	}
	if err != nil && ctx.Err() == nil {
		f.disconnected(err)
	}
	return wait, false
}

func (f *fetcher) gather() (errands []errand, wait time.Duration) {
	now := f.manager.now()
	errands, wait = f.errands[:0], time.Hour
	for _, p := range f.list() {
		if e, ok, notBefore := p.errand(f, now); ok {
			errands = append(errands, e)
		} else if !notBefore.IsZero() {
			wait = min(wait, notBefore.Sub(now))
		}
	}
	f.errands = errands
	return errands, wait
}

var errReconnected = errors.New("reconnected")

// disconnected starts every partition's check again, after a back-off unless the broker is already back.
func (f *fetcher) disconnected(err error) {
	f.versions = nil
	f.session.restart()
	for _, p := range f.list() {
		p.mu.Lock()
		if p.fetcher == f && !p.finished() {
			if p.recheck(); !errors.Is(err, errReconnected) {
				p.fail(err)
			}
		}
		p.mu.Unlock()
	}
}

// greet learns the broker's versions, and opens both of kgo's connections to it.
func (f *fetcher) greet(ctx context.Context) error {
	request := kmsg.NewPtrApiVersionsRequest()
	request.ClientSoftwareName, request.ClientSoftwareVersion = "replicate", "1"
	response, err := request.RequestWith(ctx, f.endpoint)
	if err == nil {
		err = kerr.ErrorForCode(response.ErrorCode)
	}
	if err == nil {
		_, err = f.endpoint.Request(ctx, kmsg.NewPtrFetchRequest())
	}
	if err != nil {
		return f.unreachable(err)
	}
	f.versions, f.connects, f.roundTrip = map[kmsg.Key]int16{}, f.endpoint.connects(), time.Hour
	for _, key := range response.ApiKeys {
		f.versions[kmsg.Key(key.ApiKey)] = key.MaxVersion
	}
	return nil
}

func (f *fetcher) unreachable(err error) error {
	return networkError{fmt.Errorf("broker %d at %s: %w", f.broker, f.address, f.manager.config.Explain(err))}
}

// Request sends a request over the connections that greet opened, or fails.
func (f *fetcher) Request(ctx context.Context, request kmsg.Request) (kmsg.Response, error) {
	// A broker that hangs has often lost its partitions long before the request times out.
	overdue := time.AfterFunc(f.manager.config.Fetch.MaxWait+time.Second, f.manager.beginOverdue)
	started := f.manager.now()
	response, err := f.endpoint.Request(ctx, request)
	f.roundTrip = min(f.roundTrip, f.manager.now().Sub(started))
	if !overdue.Stop() {
		f.manager.overdue.Add(-1)
	}
	if err != nil {
		return nil, f.unreachable(err)
	}
	if f.endpoint.connects() != f.connects {
		return nil, errReconnected
	}
	return response, nil
}

func (f *fetcher) byName(l leader) bool {
	return l.topicID.IsZero() || f.versions[kmsg.Fetch] <= lastFetchByName
}
