// Package task has the waiting and the fan-out that background work shares.
//
// [Pause] and [Signal] make a loop that sleeps until it has work, and [Each] spreads work over goroutines. To space out
// retries, use package retry.
package task

import (
	"context"
	"time"

	"golang.org/x/sync/errgroup"
)

// Pause waits for a duration, or until the context ends. It reports whether the context is still alive, so it can be
// the condition of a loop.
func Pause(ctx context.Context, duration time.Duration) bool {
	return PauseUnless(ctx, duration, nil)
}

// PauseUnless is a Pause that also ends when it can receive from wake.
func PauseUnless(ctx context.Context, duration time.Duration, wake <-chan struct{}) bool {
	select {
	case <-time.After(duration):
	case <-wake:
	case <-ctx.Done():
	}
	return ctx.Err() == nil
}

// Signal wakes the goroutine that waits on a channel, and never blocks. The channel must have a buffer of one: a signal
// is then kept while the receiver is busy, and any further signals merge with it.
func Signal(wake chan<- struct{}) {
	select {
	case wake <- struct{}{}:
	default:
	}
}

// Each calls work for every value, with at most atOnce calls running at a time. The first error cancels the context of
// the calls that are running, and no further call is made. Each returns that error once all calls have returned.
func Each[T any](ctx context.Context, values []T, atOnce int, work func(context.Context, T) error) error {
	return EachIndexed(ctx, values, atOnce, func(ctx context.Context, _ int, value T) error {
		return work(ctx, value)
	})
}

// EachIndexed is Each for work that needs a value's index, such as to store its result without a lock.
func EachIndexed[T any](ctx context.Context, values []T, atOnce int, work func(context.Context, int, T) error) error {
	workers, ctx := errgroup.WithContext(ctx)
	workers.SetLimit(atOnce)
	for i, value := range values {
		workers.Go(func() error {
			if err := ctx.Err(); err != nil {
				return err
			}
			return work(ctx, i, value)
		})
	}
	return workers.Wait()
}
