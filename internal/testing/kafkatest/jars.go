//go:build unix

package kafkatest

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
)

// DefaultVersion is the Kafka release that runs unless Options names another.
const DefaultVersion = "4.3.1"

// Versions lists the releases that the harness is known to run, newest first.
func Versions() []string {
	return []string{DefaultVersion, "3.9.2", "2.8.2", "2.3.1", "0.11.0.3", "0.10.2.2"}
}

func needsZooKeeper(version string) bool {
	major, _, _ := strings.Cut(version, ".")
	return major == "0" || major == "1" || major == "2"
}

// jars returns the directory that holds a release's jars, and downloads them
// if it is missing. The directory appears by one rename, so a concurrent
// process sees all of it or none.
func jars(ctx context.Context, version string) (string, error) {
	cache, err := os.UserCacheDir()
	if err != nil {
		return "", err
	}
	home := filepath.Join(cache, "kafka-jars", version)
	libs := filepath.Join(home, "libs")
	if exists(libs) {
		return libs, nil
	}
	if err := os.MkdirAll(home, 0o750); err != nil {
		return "", err
	}
	scratch, err := os.MkdirTemp(home, "download-")
	if err != nil {
		return "", err
	}
	defer func() { _ = os.RemoveAll(scratch) }()

	project, fetched := filepath.Join(scratch, "pom.xml"), filepath.Join(scratch, "libs")
	if err := os.WriteFile(project, []byte(pom(version)), 0o600); err != nil {
		return "", err
	}
	out, err := exec.CommandContext(ctx, "mvn", "--batch-mode", "--quiet", "--file", project,
		"org.apache.maven.plugins:maven-dependency-plugin:3.8.1:copy-dependencies",
		"-DoutputDirectory="+fetched, "-DincludeScope=runtime",
		// A second SLF4J binding would take the log away from standard error.
		"-DexcludeArtifactIds=slf4j-reload4j,slf4j-log4j12,log4j",
	).CombinedOutput()
	if err != nil {
		return "", fmt.Errorf("download Kafka %s with Maven: %w\n%s", version, err, out)
	}
	if err := os.Rename(fetched, libs); err != nil && !exists(libs) {
		return "", err
	}
	return libs, nil
}

func pom(version string) string {
	var b strings.Builder
	need := func(group, artifact, version string) {
		fmt.Fprintf(&b, "<dependency><groupId>%s</groupId><artifactId>%s</artifactId><version>%s</version></dependency>\n",
			group, artifact, version)
	}
	if needsZooKeeper(version) {
		need("org.apache.kafka", "kafka_2.12", version)
		// What these releases expect of Java 8, and a ZooKeeper client that works on 17.
		need("javax.xml.bind", "jaxb-api", "2.3.1")
		need("org.apache.zookeeper", "zookeeper", "3.5.10")
		need("org.slf4j", "log4j-over-slf4j", "1.7.36")
	} else {
		for _, artifact := range []string{"kafka_2.13", "kafka-tools", "connect-mirror", "connect-runtime"} {
			need("org.apache.kafka", artifact, version)
		}
	}
	need("org.slf4j", "slf4j-simple", "1.7.36")
	return `<project>
<modelVersion>4.0.0</modelVersion>
<groupId>kafkatest</groupId><artifactId>jars</artifactId><version>0</version>
<dependencies>
` + b.String() + "</dependencies>\n</project>\n"
}

func exists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}
