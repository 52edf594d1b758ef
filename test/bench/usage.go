package main

import (
	"bytes"
	"fmt"
	"os"
	"strconv"
	"time"
)

// Linux reports CPU time in hundredths of a second, whatever the kernel's clock.
const clockTick = 10 * time.Millisecond

// usage is what some processes have used so far.
type usage struct {
	cpu     time.Duration // of all, user and system
	peakMiB float64       // resident, of the largest
}

func readUsage(pids []int) (usage, error) {
	var u usage
	for _, pid := range pids {
		cpu, err := readCPU(pid, "stat")
		if err != nil {
			return u, err
		}
		peakKiB, err := procNumbers(pid, "status", "VmHWM:", 0)
		if err != nil {
			return u, err
		}
		u.cpu += cpu
		u.peakMiB = max(u.peakMiB, float64(peakKiB)/1024)
	}
	return u, nil
}

// readCPU reads the stat file of a process or of one of its threads.
func readCPU(pid int, file string) (time.Duration, error) {
	const userTime, systemTime = 11, 12 // counted from the end of the command's name
	ticks, err := procNumbers(pid, file, ")", userTime, systemTime)
	return time.Duration(ticks) * clockTick, err
}

// readIdle returns how long the machine's cores have had nothing to run, together.
func readIdle() (time.Duration, error) {
	const idleTime, waitTime = 3, 4
	ticks, err := fileNumbers("/proc/stat", "cpu ", idleTime, waitTime)
	return time.Duration(ticks) * clockTick, err
}

func procNumbers(pid int, file, marker string, fields ...int) (sum int64, err error) {
	return fileNumbers(fmt.Sprintf("/proc/%d/%s", pid, file), marker, fields...)
}

// fileNumbers adds up the given fields after the last marker in a file.
func fileNumbers(path, marker string, fields ...int) (sum int64, err error) {
	text, err := os.ReadFile(path)
	if err != nil {
		return 0, err
	}
	at := bytes.LastIndex(text, []byte(marker))
	if at < 0 {
		return 0, fmt.Errorf("%s has no %s", path, marker)
	}
	values := bytes.Fields(text[at+len(marker):])
	for _, field := range fields {
		n, err := strconv.ParseInt(string(values[field]), 10, 64)
		if err != nil {
			return 0, fmt.Errorf("%s: %w", path, err)
		}
		sum += n
	}
	return sum, nil
}
