//go:build unix && !linux

package kafkatest

import "os/exec"

// killOnParentDeath does nothing, because only Linux has a parent-death signal.
func killOnParentDeath(*exec.Cmd) {}
