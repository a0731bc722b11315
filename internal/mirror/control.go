package mirror

import (
	"context"

	"replicate.example/replicate/internal/mirror/control"
)

// controlService lets another process prune the store, whose lock the mirror holds.
type controlService struct {
	config Config
	server *control.Server // Nil if the socket could not be opened.
}

// start never fails, because a mirror that cannot be pruned is better than no mirror.
func (c *controlService) start(_ context.Context, opened opening) error {
	server, err := control.Listen(opened.store, c.config.Logger, c.config.Hooks.Advise)
	if err != nil {
		c.config.Logger.Warn("the control socket cannot be opened, so the store cannot be pruned until this mirror stops",
			"error", err)
	}
	c.server = server
	return nil
}

func (c *controlService) finish(context.Context) error { return nil }

func (c *controlService) stop() {
	if c.server != nil {
		c.server.Close()
	}
}
