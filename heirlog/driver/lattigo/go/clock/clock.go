// Package clock measures processor time, which a busy machine disturbs less than elapsed time.
package clock

import (
	"runtime"
	"time"

	"golang.org/x/sys/unix"
)

func init() { runtime.GOMAXPROCS(1) }

func now() time.Duration {
	var used unix.Timespec
	if err := unix.ClockGettime(unix.CLOCK_PROCESS_CPUTIME_ID, &used); err != nil {
		panic(err)
	}
	return time.Duration(used.Nano())
}

// Seconds returns the processor time of work.
func Seconds(work func()) float64 {
	start := now()
	work()
	return (now() - start).Seconds()
}
