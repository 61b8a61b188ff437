// Package clock measures processor time, which a busy machine disturbs less, or on several threads elapsed time.
package clock

import (
	"runtime"
	"sync"
	"time"

	"golang.org/x/sys/unix"
)

func init() { runtime.GOMAXPROCS(1) }

func now() time.Duration {
	var used unix.Timespec
	var kind int32 = unix.CLOCK_PROCESS_CPUTIME_ID
	if runtime.GOMAXPROCS(0) > 1 {
		kind = unix.CLOCK_MONOTONIC
	}
	if err := unix.ClockGettime(kind, &used); err != nil {
		panic(err)
	}
	return time.Duration(used.Nano())
}

// Seconds returns the time of work.
func Seconds(work func()) float64 {
	start := now()
	work()
	return (now() - start).Seconds()
}

// Tally is how often calls of one kind were made, and their time.
type Tally struct {
	Count   int     `json:"count"`
	Seconds float64 `json:"seconds"`
}

// Tallies is where Observe adds up, by kind.
var Tallies = map[string]Tally{}

var lock sync.Mutex

// Observe does work, and adds its time to the tally of kind.
func Observe(kind string, work func()) {
	seconds := Seconds(work)
	lock.Lock()
	defer lock.Unlock()
	Tallies[kind] = Tally{Tallies[kind].Count + 1, Tallies[kind].Seconds + seconds}
}
