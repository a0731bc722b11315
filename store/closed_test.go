package store_test

import (
	"testing"

	"replicate.example/replicate/checkpoint"
	"replicate.example/replicate/store"
)

// The first release answers these from memory, so a program may ask after it has closed the store.
func TestAClosedStoreStillKnowsItsLogsAndItsSpace(t *testing.T) {
	s, err := store.Open(t.TempDir(), store.Options{MinFree: 1})
	if err != nil {
		t.Fatal(err)
	}
	log, err := s.Create(store.LogSpec{Identity: checkpoint.Identity{Topic: "t", Generation: 1}, Start: 7})
	if err != nil {
		t.Fatal(err)
	}
	if err := s.Close(); err != nil {
		t.Fatal(err)
	}

	if got, err := s.Log(log.ID); err != nil || got.LogEnd != 7 {
		t.Errorf("Log returned the log end %d and the error %v, want 7 and none", got.LogEnd, err)
	}
	if err := s.CheckSpace(); err != nil {
		t.Errorf("CheckSpace: %v", err)
	}
}
