package clitest

import (
	"strings"
	"testing"
)

func TestFirstReleaseIsBuiltFromHistory(t *testing.T) {
	help := FirstRelease(t).Run(t, 0, "--help").Stdout
	if !strings.Contains(help, "mirror") {
		t.Errorf("the help does not name the mirror command:\n%s", help)
	}
	if strings.Contains(help, "upgrade") {
		t.Errorf("the help names upgrade, which the first release did not have:\n%s", help)
	}
}
