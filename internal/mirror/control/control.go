// Package control prunes a store whether or not a mirror has it open. A running mirror is the only
// process that may write, so it takes the request over a Unix socket in the store's directory.
package control

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"path/filepath"
	"runtime"
	"sync"

	"replicate.example/replicate/checkpoint"
	"replicate.example/replicate/internal/logstore"
	"replicate.example/replicate/internal/replica"
)

const (
	socketName = "control.sock"
	maxRequest = 64 << 20
)

type request struct {
	Removals []removal `json:"removals"`
}

type removal struct {
	Log      replica.LogID  `json:"log"`
	LogStart int64          `json:"log_start"`
	Before   int64          `json:"before"`
	Whole    bool           `json:"whole"`
	Reason   replica.Reason `json:"reason"`
}

type reply struct {
	Error string `json:"error"`
}

// withAddress calls use with a path to the socket that fits the system's limit of about 100 bytes.
func withAddress(dir string, use func(address string) error) error {
	if address := filepath.Join(dir, socketName); len(address) < 100 && address[0] != '@' {
		return use(address)
	}
	if runtime.GOOS == "linux" {
		d, err := os.Open(dir)
		if err != nil {
			return err
		}
		defer d.Close()
		return use(fmt.Sprintf("/proc/self/fd/%d/%s", d.Fd(), socketName))
	}
	short, err := os.MkdirTemp("", "")
	if err != nil {
		return err
	}
	defer os.RemoveAll(short)
	if dir, err = filepath.Abs(dir); err != nil {
		return err
	}
	if err := os.Symlink(dir, filepath.Join(short, "d")); err != nil {
		return err
	}
	return use(filepath.Join(short, "d", socketName))
}

// Listen takes requests for the store until the returned function is called.
func Listen(s *logstore.Store) (stop func(), err error) {
	path := filepath.Join(s.Dir(), socketName)
	_ = os.Remove(path) // We hold the store's lock, so it can only be a dead mirror's.
	var listener *net.UnixListener
	if err := withAddress(s.Dir(), func(address string) (err error) {
		listener, err = net.ListenUnix("unix", &net.UnixAddr{Name: address})
		return err
	}); err != nil {
		return nil, err
	}
	listener.SetUnlinkOnClose(false)
	ctx, cancel := context.WithCancel(context.Background())
	var running sync.WaitGroup
	stop = func() {
		cancel()
		_ = listener.Close()
		running.Wait()
		_ = os.Remove(path)
	}
	if err := os.Chmod(path, 0o600); err != nil {
		stop()
		return nil, err
	}
	running.Go(func() {
		for {
			conn, err := listener.Accept()
			if err != nil {
				return
			}
			running.Go(func() { answer(ctx, conn, s) })
		}
	})
	return stop, nil
}

func answer(ctx context.Context, conn net.Conn, s *logstore.Store) {
	defer conn.Close()
	defer context.AfterFunc(ctx, func() { _ = conn.Close() })()
	var r request
	err := json.NewDecoder(io.LimitReader(conn, maxRequest)).Decode(&r)
	if err == nil {
		removals := make([]logstore.Removal, len(r.Removals))
		for i, w := range r.Removals {
			log := replica.Log{ID: w.Log, Checkpoint: checkpoint.Checkpoint{LogStart: w.LogStart}}
			removals[i] = logstore.Removal{Log: log, Before: w.Before, Whole: w.Whole, Reason: w.Reason}
		}
		err = apply(ctx, s, removals)
	}
	var result reply
	if err != nil {
		result.Error = err.Error()
	}
	_ = json.NewEncoder(conn).Encode(result) // The caller may have gone.
}

func apply(ctx context.Context, s *logstore.Store, removals []logstore.Removal) error {
	if err := s.Prune(ctx, removals); err != nil {
		return err
	}
	return s.Reclaim(ctx)
}

// Prune carries out the removals, and returns once their disk space is free.
func Prune(ctx context.Context, dir string, options logstore.Options, removals []logstore.Removal) error {
	options.MustExist = true
	s, err := logstore.Open(dir, options)
	if err == nil {
		if err = apply(ctx, s, removals); err != nil {
			_ = s.Close()
			return err
		}
		return s.Close()
	}
	locked, ok := errors.AsType[*logstore.LockedError](err)
	if !ok {
		return err
	}
	var conn net.Conn
	if err := withAddress(dir, func(address string) (err error) {
		conn, err = new(net.Dialer).DialContext(ctx, "unix", address)
		return err
	}); err != nil {
		return fmt.Errorf("%w, which takes no requests (%s); try again, as the user that runs it", locked, err.Error())
	}
	defer conn.Close()
	defer context.AfterFunc(ctx, func() { _ = conn.Close() })()
	var r request
	for _, w := range removals {
		r.Removals = append(r.Removals, removal{w.Log.ID, w.Log.LogStart, w.Before, w.Whole, w.Reason})
	}
	var result reply
	if err = json.NewEncoder(conn).Encode(r); err == nil {
		err = json.NewDecoder(conn).Decode(&result)
	}
	if err != nil {
		return fmt.Errorf("the mirror did not say that it has finished pruning, so run this again: %w", err)
	}
	if result.Error != "" {
		return errors.New(result.Error)
	}
	return nil
}
