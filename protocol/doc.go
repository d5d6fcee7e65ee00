// Package protocol is Souk's vocabulary: keys, canonical JSON, signatures,
// hashes, amounts and problems. It touches neither disk nor network.
package protocol
