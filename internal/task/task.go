// Package task has the waiting and the fan-out that background work shares.
package task

import (
	"context"
	"time"

	"golang.org/x/sync/errgroup"
)

// Pause waits for a while, and reports whether the context is still alive.
func Pause(ctx context.Context, d time.Duration) bool { return PauseUnless(ctx, d, nil) }

// PauseUnless is a Pause that a signal cuts short.
func PauseUnless(ctx context.Context, d time.Duration, signal <-chan struct{}) bool {
	select {
	case <-time.After(d):
	case <-signal:
	case <-ctx.Done():
	}
	return ctx.Err() == nil
}

// Signal never blocks. The channel must have room for one, in which signals that nobody has taken merge.
func Signal(c chan<- struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}

// Each runs work on several values at a time, and stops at the first error.
func Each[T any](ctx context.Context, values []T, atOnce int, work func(context.Context, T) error) error {
	return EachIndexed(ctx, values, atOnce, func(ctx context.Context, _ int, value T) error { return work(ctx, value) })
}

// EachIndexed is Each for work that needs a value's index.
func EachIndexed[T any](ctx context.Context, values []T, atOnce int, work func(context.Context, int, T) error) error {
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
