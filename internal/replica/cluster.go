package replica

import "fmt"

// ClusterMismatchError means that the brokers belong to another cluster than the one that the store mirrors.
type ClusterMismatchError struct{ Stored, Found string }

func (e *ClusterMismatchError) Error() string {
	return fmt.Sprintf("the store mirrors cluster %q, but these brokers are cluster %q", e.Stored, e.Found)
}
