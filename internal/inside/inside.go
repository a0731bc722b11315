// Package inside opens the parts of the public packages that only replicate itself may use.
package inside

// Key is asked for by methods that are no part of the public API. No other module can name it.
type Key struct{ _ struct{} }
