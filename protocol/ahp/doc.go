// Package ahp holds the wire formats of the Agentic Hypercall Protocol, with
// Souk's additions. docs/protocol.md specifies them.
//
// Each signed object has two types. XBody is its members, to fill in and pass to
// SignX. X is the object once signed or verified: OpenX returns one or an
// error, so an unchecked one cannot be passed around.
package ahp
