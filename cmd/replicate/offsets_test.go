package main

import (
	"bytes"
	"errors"
	"strings"
	"testing"

	"replicate.example/replicate/checkpoint"
	"replicate.example/replicate/internal/follower"
	"replicate.example/replicate/internal/logstore"
)

// storeWithStatus returns the directory of a store with one log, which has the given status.
func storeWithStatus(t *testing.T, status checkpoint.Status) string {
	dir := t.TempDir()
	store, err := logstore.Open(dir, logstore.Options{})
	if err != nil {
		t.Fatal(err)
	}
	log, createErr := store.Create(logstore.LogSpec{Identity: checkpoint.Identity{Topic: "orders", Generation: 1}})
	if err := errors.Join(createErr, store.SetStatus(log.ID, status), store.Close()); err != nil {
		t.Fatal(err)
	}
	return dir
}

func TestOffsetsSaysHowToRepairADamagedLog(t *testing.T) {
	damaged := checkpoint.Status{State: checkpoint.Failed, Error: "damage; " + follower.ErrRepairNeeded.Error()}
	unreachable := checkpoint.Status{State: checkpoint.Retrying, Error: "connection reset"}

	for name, c := range map[string]struct {
		status     checkpoint.Status
		flags      []string
		wantAdvice bool
	}{
		"damage":         {status: damaged, wantAdvice: true},
		"damage in JSON": {status: damaged, flags: []string{"--json"}},
		"another error":  {status: unreachable},
	} {
		args := append([]string{"replicate", "offsets", "-d", storeWithStatus(t, c.status)}, c.flags...)
		var printed bytes.Buffer
		exitCode := run(t.Context(), args, nil, &printed, &printed)

		hasAdvice := strings.Contains(printed.String(), "replicate verify --repair")
		if exitCode != 0 || hasAdvice != c.wantAdvice {
			t.Errorf("%s: offsets exited with %d, and printed:\n%s", name, exitCode, &printed)
		}
	}
}
