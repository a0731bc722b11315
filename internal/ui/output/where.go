package output

import (
	"fmt"

	"replicate.example/replicate/checkpoint"
)

// Where says which log a row is about. Rows embed it, so that every such row begins with the same three fields.
type Where struct {
	Topic      string `json:"topic"`
	Partition  int32  `json:"partition"`
	Generation int32  `json:"generation"`
}

// At returns the Where of a log.
func At(log checkpoint.Identity) Where {
	return Where{Topic: log.Topic, Partition: log.Partition, Generation: log.Generation}
}

// Heading returns the names of the three columns, followed by the names of the row's other columns.
func (Where) Heading(others ...string) []string {
	return append([]string{"TOPIC", "PARTITION", "GENERATION"}, others...)
}

// Row returns the three cells, followed by the row's other values as fmt prints them.
func (w Where) Row(others ...any) []string {
	cells := []string{w.Topic, fmt.Sprint(w.Partition), fmt.Sprint(w.Generation)}
	for _, value := range others {
		cells = append(cells, fmt.Sprint(value))
	}
	return cells
}
