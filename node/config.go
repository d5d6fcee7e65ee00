package node

import (
	"cmp"
	"log/slog"
	"strings"

	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/libp2p/go-libp2p"

	"github.com/souk/souk/node/call"
	"github.com/souk/souk/node/gateway"
	"github.com/souk/souk/node/network"
	"github.com/souk/souk/node/pay"
	"github.com/souk/souk/protocol"
	"github.com/souk/souk/protocol/ahp"
	"github.com/souk/souk/reputation"
	"github.com/souk/souk/store"
)

// Config says how a node starts. Only one of Dir and InMemory is required.
type Config struct {
	// Dir is the folder for the node's key, ledger and state. It is made if need
	// be, and only one node can use it at a time.
	Dir string
	// InMemory gives the node a new key and no folder. Nothing outlives Close.
	InMemory bool

	// Name is what the node calls itself in its manifest.
	Name string
	// Network names an open network, which admits whoever knows the name. With
	// none, the node is where it last moved to: at first, a private network of its own.
	Network string

	// Listen is the multiaddrs to listen on; with none, every interface. A node
	// that listens only on loopback sends nothing elsewhere.
	Listen []string
	// Announce is multiaddrs at which others reach the node, besides those it can see.
	Announce []string
	// Peers is nodes to stay connected to, as their Addrs give them.
	Peers []string

	// Receipts says which receipts are sealed into the DHT unasked.
	Receipts Publishing

	// Policy works out the standing by which providers are chosen: reputation.Voice,
	// if nil. Gateways is keys whose settlements it believes, besides those of members
	// and trusted keys.
	Policy   reputation.Policy
	Gateways []protocol.Key
	// StrangersRatings is how many ratings are kept of all keys that have no voice: 4,096, if zero.
	StrangersRatings int

	// RegisterWith is gateways to offer the node's tools through, each a key or a URL: see Node.Stalls.
	RegisterWith []string
	// MaxGatewayFee is the largest share that such a gateway may take: 10%, if nil.
	MaxGatewayFee *ahp.Fee
	// WithdrawAt is how much the node earns at one of them before it fetches that, if it has a
	// rail: 1000 sat, if zero.
	WithdrawAt protocol.Amount

	// Hub makes the node a hub for small devices: see Node.Hub.
	Hub bool
	// Gateway makes the node a blind gateway for others' calls: see Node.Gateway.
	Gateway *gateway.Settings

	// Rails opens more ways to pay, besides Cashu and L402.
	Rails []func(*store.Store) (pay.Rail, error)

	// Log gets the node's messages. With none they are dropped.
	Log *slog.Logger
	// Watch is told of each call that the node has served or made, and must not block.
	Watch func(call.Ended)

	// Prepare runs just before the node meets the network. Tools that it shares
	// are there for the very first caller.
	Prepare func(*Node) error
	// Transport replaces the real transports, to run on a simulated network.
	Transport libp2p.Option
	// FS replaces the file system under the ledger, to test disk faults.
	FS vfs.FS
}

// Publishing is one of call.PublishNotable, the default, PublishAll and PublishNone.
type Publishing = call.Publishing

// Check reports the first setting that cannot be right.
func (c Config) Check() error {
	if (c.Dir != "") == c.InMemory {
		return protocol.Malformed.Errorf("a node takes either a Dir or InMemory")
	}
	if _, err := c.stalls(); err != nil {
		return err
	}
	if len(c.Name) > ahp.MaxNodeName || strings.ContainsFunc(c.Name, protocol.IsControl) {
		return protocol.Malformed.Errorf("a node's name is up to %d bytes of text on one line", ahp.MaxNodeName)
	}
	return cmp.Or(c.network().Check(), c.Receipts.Check(), c.Gateway.Check())
}

func (c Config) network() network.Config {
	return network.Config{Name: c.Network, Listen: c.Listen, Announce: c.Announce, Peers: c.Peers, Transport: c.Transport}
}
