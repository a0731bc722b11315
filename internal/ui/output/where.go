package output

import (
	"fmt"

	"replicate.example/replicate/checkpoint"
)

// Where is the three fields with which every line about a log begins.
type Where struct {
	Topic      string `json:"topic"`
	Partition  int32  `json:"partition"`
	Generation int32  `json:"generation"`
}

// At returns those fields of a log.
func At(id checkpoint.Identity) Where { return Where{id.Topic, id.Partition, id.Generation} }

// Heading returns their column names, followed by the others.
func (Where) Heading(others ...string) []string {
	return append([]string{"TOPIC", "PARTITION", "GENERATION"}, others...)
}

// Row returns their cells, followed by the others as fmt prints them.
func (w Where) Row(others ...any) []string {
	cells := []string{w.Topic, fmt.Sprint(w.Partition), fmt.Sprint(w.Generation)}
	for _, cell := range others {
		cells = append(cells, fmt.Sprint(cell))
	}
	return cells
}
