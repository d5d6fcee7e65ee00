package main

import (
	"fmt"
	"os"
	"strings"
)

// memory is a process's resident set, in MiB. It is zero where there is no /proc.
type memory struct{ Now, Peak, Files float64 }

func (m memory) orMore(other memory) memory {
	if other.Now > m.Now {
		return other
	}
	return m
}

func readMemory() memory { return memoryOf("self") }

func memoryOf(pid string) (m memory) {
	status, _ := os.ReadFile("/proc/" + pid + "/status")
	for line := range strings.Lines(string(status)) {
		fmt.Sscanf(line, "VmRSS: %f", &m.Now)
		fmt.Sscanf(line, "VmHWM: %f", &m.Peak)
		fmt.Sscanf(line, "RssFile: %f", &m.Files)
	}
	return memory{m.Now / 1024, m.Peak / 1024, m.Files / 1024}
}
