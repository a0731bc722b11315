package kafkatest

import (
	"os/exec"
	"syscall"
)

// killOnParentDeath makes a command die with this process. It serves a command that the caller will start, which
// therefore cannot be given the watchdog that a server has.
func killOnParentDeath(cmd *exec.Cmd) {
	cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
}
