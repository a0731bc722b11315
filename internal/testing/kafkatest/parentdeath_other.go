//go:build unix && !linux

package kafkatest

import "os/exec"

// tether does nothing, because only Linux has a parent-death signal.
func tether(*exec.Cmd) {}
