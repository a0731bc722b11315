package archive

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"time"
)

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
