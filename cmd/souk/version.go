package main

import (
	"fmt"
	"runtime"
	"runtime/debug"

	"github.com/spf13/cobra"

	"github.com/souk/souk/store"
)

// version is what the Go toolchain stamped into the binary.
func version() string {
	if info, ok := debug.ReadBuildInfo(); ok && info.Main.Version != "" {
		return info.Main.Version
	}
	return "(devel)"
}

func (c *cli) version() *cobra.Command {
	return &cobra.Command{
		Use:   "version",
		Short: "Show Souk's version",
		Args:  takes(0, 0),
		RunE: func(*cobra.Command, []string) error {
			v := struct {
				Version  string `json:"version"`
				Format   int    `json:"format"`
				Go       string `json:"go"`
				Platform string `json:"platform"`
			}{version(), store.Format, runtime.Version(), runtime.GOOS + "/" + runtime.GOARCH}
			return c.show(v, func() { fmt.Printf("souk %s, folder format %d, %s, %s\n", v.Version, v.Format, v.Go, v.Platform) })
		},
	}
}
