package report

// SnapshotRow is the copy that snapshot has made. It is printed only as JSON.
type SnapshotRow struct {
	Destination string `json:"destination"`
	Bytes       int64  `json:"bytes"`
}
