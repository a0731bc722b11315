package main

import (
	"fmt"
	"runtime/debug"
)

// version is set by the linker in a release build.
var version string

// buildVersion returns the version alone, as the metrics report it.
func buildVersion() string {
	build, _ := debug.ReadBuildInfo()
	return versionName(version, build)
}

// versionLine returns what --version prints after "replicate version ".
func versionLine() string {
	build, _ := debug.ReadBuildInfo()
	return describeBuild(version, build)
}

// versionName returns the release's version, or else the module's. The build may be nil.
func versionName(release string, build *debug.BuildInfo) string {
	if release == "" && build != nil {
		return build.Main.Version
	}
	return release
}

// shortCommitLength is how much of a commit's hash is shown, as in Go's pseudo-versions.
const shortCommitLength = 12

// describeBuild is versionName, and for a build from a git checkout also the commit, and whether the checkout had
// changes that were not committed.
func describeBuild(release string, build *debug.BuildInfo) string {
	name := versionName(release, build)
	if build == nil {
		return name
	}

	settings := map[string]string{}
	for _, setting := range build.Settings {
		settings[setting.Key] = setting.Value
	}
	commit := settings["vcs.revision"]
	commit = commit[:min(len(commit), shortCommitLength)]

	switch {
	case commit == "":
		return name
	case settings["vcs.modified"] == "true":
		return fmt.Sprintf("%s (commit %s, modified)", name, commit)
	}
	return fmt.Sprintf("%s (commit %s)", name, commit)
}
