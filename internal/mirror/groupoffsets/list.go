package groupoffsets

import (
	"fmt"
	"slices"
	"time"

	"replicate.example/replicate/checkpoint"
	"replicate.example/replicate/internal/logread"
	"replicate.example/replicate/internal/replica"
)

// Position is a group's saved offset in one log.
type Position struct {
	Log checkpoint.Identity
	replica.GroupOffset
}

// List returns the positions at a time, or the latest for the zero time. If groups are named, it
// returns only theirs, and each must have one.
func List(view logread.Reader, logs []replica.Log, names []string, at time.Time) (positions []Position, err error) {
	for _, log := range logs {
		offsets, err := view.GroupOffsets(log, at)
		if err != nil {
			return nil, err
		}
		for _, g := range offsets {
			if len(names) == 0 || slices.Contains(names, g.Group) {
				positions = append(positions, Position{log.Identity, g})
			}
		}
	}
	for _, name := range names {
		if !slices.ContainsFunc(positions, func(p Position) bool { return p.Group == name }) {
			return nil, fmt.Errorf("this selection has no saved offset of group %q: leave out -g to see which it has", name)
		}
	}
	return positions, nil
}
