// Package report defines the rows that commands print, and so the JSON that scripts read.
//
// Each command has a file here. A row type has JSON tags for its JSON line, and the methods of output.Row for
// its line in a table. A function beside the type builds the rows from the values that the command has read.
// Nothing here reads a backup or writes to a stream: the command passes its rows to output.Write.
//
// The JSON is a promise to users, which internal/compat checks against every release:
//
//   - A field keeps its name, its type and its values. A row may gain fields.
//   - A value that is unknown, or does not apply, is null. The field is a pointer, and a table shows "-".
//   - An offset range includes its start and excludes its end.
//
// Start at epochs.go, which has the simplest row. The lines of dump are streamed, not collected, and so are
// defined in internal/dump.
package report
