package kafkatest

import (
	"os/exec"
	"syscall"
)

// tether makes a command that someone else will start die with this process.
func tether(cmd *exec.Cmd) {
	cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
}
