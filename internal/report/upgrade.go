package report

import "strconv"

// UpgradeRow is a line of replicate upgrade: one store or archive, and its format.
type UpgradeRow struct {
	Kind         UpgradeKind `json:"kind"`
	Location     string      `json:"location"` // The store's directory, or the archive's URL.
	Format       int         `json:"format"`   // Before this run.
	NewestFormat int         `json:"newest_format"`
}

// UpgradeKind says what an UpgradeRow is about.
type UpgradeKind string

// The things that have a format.
const (
	UpgradeStore   UpgradeKind = "store"
	UpgradeArchive UpgradeKind = "archive"
)

// Header returns the names of the table's columns.
func (UpgradeRow) Header() []string {
	return []string{"KIND", "LOCATION", "FORMAT", "NEWEST-FORMAT"}
}

// Cells returns the row's line in the table.
func (r UpgradeRow) Cells() []string {
	return []string{string(r.Kind), r.Location, strconv.Itoa(r.Format), strconv.Itoa(r.NewestFormat)}
}
