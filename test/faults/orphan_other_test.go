//go:build !linux

package faults

import "syscall"

func diesWithTheTest() *syscall.SysProcAttr { return nil }
