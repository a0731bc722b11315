package logstore

import "replicate.example/replicate/internal/logstore/retention"

// SparedTopic is retention.SparedTopic.
type SparedTopic = retention.SparedTopic
