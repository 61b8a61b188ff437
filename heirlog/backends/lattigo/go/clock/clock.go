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

// Tally is how often calls of one kind were made, and their processor time.
type Tally struct {
	Count   int     `json:"count"`
	Seconds float64 `json:"seconds"`
}

// Tallies is where Stop adds up, by kind.
var Tallies = map[string]Tally{}

var started time.Duration

// Start marks the start of a call.
func Start() { started = now() }

// Stop adds the time since Start to the tally of kind.
func Stop(kind string) {
	Tallies[kind] = Tally{Tallies[kind].Count + 1, Tallies[kind].Seconds + (now() - started).Seconds()}
}
