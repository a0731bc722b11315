// Package compat holds the tests that keep a release's two promises: a program written against it keeps
// working, and a store or archive written by it opens whole.
//
// Each folder of testdata is what one release wrote and printed, and is never changed. The listings beside
// the folders name all that is promised, and only grow.
//
// Start at stored_test.go, which opens what each release wrote, and first_release_test.go, which takes turns
// with the first release's own binary.
//
//	go test ./internal/compat -release NAME    seal a release: write testdata/NAME, and record
//	go test ./internal/compat -record          add what is new to the listings
package compat
