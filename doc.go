// Package souk is the root of a peer-to-peer node for AI agents, and holds no code.
//
// The library is [github.com/souk/souk/node], and the program is in
// cmd/souk. docs/architecture.md is the map of the rest.
package souk
