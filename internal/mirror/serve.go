package mirror

import (
	"context"
	"time"

	"replicate.example/replicate/internal/logread"
	"replicate.example/replicate/internal/logstore"
	"replicate.example/replicate/internal/serve"
)

// serveService shows the store as a read-only Kafka broker, with the records that the follower adds.
type serveService struct {
	config  Config
	commits serve.Commits // Wakes the fetches that wait for new records.
	server  *serve.Server
}

// observe has the store announce its commits to the broker. Call it before the store is opened.
func (s *serveService) observe(options *logstore.Options) {
	otherObserver := options.OnCommit
	options.OnCommit = func(took time.Duration) {
		s.commits.Notify()
		if otherObserver != nil {
			otherObserver(took)
		}
	}
}

func (s *serveService) start(_ context.Context, opened opening) (err error) {
	source := serve.NewLiveSource(serve.LiveBackup{
		ClusterID:  opened.store.ClusterID,
		Logs:       opened.store.Logs,
		Open:       func() (logread.Reader, error) { return opened.store.View() },
		NextCommit: s.commits.Next,
	})
	s.server, err = serve.Start(s.config.Serve, source, s.config.Logger)
	return err
}

func (s *serveService) finish(context.Context) error { return nil }

func (s *serveService) stop() { s.server.Close() }
