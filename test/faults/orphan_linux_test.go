package faults

import "syscall"

// diesWithTheTest covers a test that times out, whose clean-ups do not run.
func diesWithTheTest() *syscall.SysProcAttr { return &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL} }
