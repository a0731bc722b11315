package retry

import (
	"context"
	"slices"
	"testing"
	"testing/synctest"
	"time"
)

func TestWaitsDoubleUpToTheirLimitUntilTheContextEnds(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, cancel := context.WithTimeout(t.Context(), 20*time.Second)
		defer cancel()

		var seconds []float64
		for attempt := range (Backoff{First: time.Second, Max: 5 * time.Second}).Attempts(ctx) {
			seconds = append(seconds, time.Since(attempt.Began).Seconds())
			if attempt.Number != len(seconds) {
				t.Errorf("attempt %d has the number %d", len(seconds), attempt.Number)
			}
		}
		if want := []float64{0, 1, 3, 7, 12, 17}; !slices.Equal(seconds, want) {
			t.Errorf("the attempts were at %v seconds, want %v", seconds, want)
		}
	})
}
