package kafkatest

import "testing"

// require ends the test if there is an error.
func require(tb testing.TB, err error) {
	tb.Helper()
	if err != nil {
		tb.Fatal(err)
	}
}
