// Package conventions holds the tests that keep the code in the shape that docs/architecture.md describes.
//
// imports_test.go has the rules on which package may use which, and words_test.go has those on how code
// and messages are written.
package conventions
