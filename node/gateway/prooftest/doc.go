// Package prooftest shows, with real nodes, that a gateway cannot read or change what it
// relays. It has only tests.
package prooftest
