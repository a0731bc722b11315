package serve

import (
	"replicate.example/replicate/internal/logread"
	"replicate.example/replicate/internal/replica"
)

// Live forwards to NewLiveSource.
func Live[R logread.Reader](store interface {
	ClusterID() string
	Logs() []replica.Log
	View() (R, error)
}, commits *Commits) Source {
	return NewLiveSource(LiveBackup{ClusterID: store.ClusterID, Logs: store.Logs, NextCommit: commits.Next, Open: func() (logread.Reader, error) { return store.View() }})
}
