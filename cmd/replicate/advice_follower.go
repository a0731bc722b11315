package main

import (
	"errors"

	"replicate.example/replicate/internal/replica"
)

func followerAdvice(err error) string {
	if errors.As(err, new(*replica.ClusterMismatchError)) {
		return "Check -b and -d. If the cluster was rebuilt, mirror --accept-new-cluster keeps the old logs and starts new generations."
	}
	return ""
}
