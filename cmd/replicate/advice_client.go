package main

import (
	"errors"

	"replicate.example/replicate/internal/kafka/clientconfig"
)

// clientLabels are the flags that clientconfig's errors and warnings refer to.
var clientLabels = clientconfig.Labels{
	Property:  "-X",
	Bootstrap: "-b",
	Alternatives: map[string]string{
		"isolation.level":   "to read only committed records, replicate dump has --isolation-level",
		"auto.offset.reset": "a new log starts at --offset",
	},
}

// clientAdvice covers only the errors whose fix is a flag. Where the fix is a Kafka property, clientconfig's own
// message names that property.
func clientAdvice(err error) string {
	switch {
	case errors.Is(err, clientconfig.ErrNoBroker):
		return "Pass -b HOST:PORT, or -F with a file that sets bootstrap.servers."
	case errors.As(err, new(*clientconfig.FileError)):
		return "Check the path given to -F."
	}
	return ""
}
