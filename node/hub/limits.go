package hub

import "time"

// Timeout is how long a device is online after its last envelope.
const Timeout = 120 * time.Second

// MaxPollWait is the longest that Poll waits.
const MaxPollWait = 25 * time.Second

// How many devices can be approved, and how many can wait for that.
const (
	MaxDevices = 1000
	MaxWaiting = 512
)

// docs/hub.md states these.
const (
	maxDeclaration  = 16 << 10
	maxDepth        = 32 // of a declaration, so that it can still be read inside a list or an answer
	maxCapabilities = 32
	maxGroups       = 16
	maxContent      = 128 << 10 // a body or a result, which fits an envelope in base64
	maxFilters      = 16

	newcomerRate, newcomerBurst = 2, 1024
	waitingRate, waitingBurst   = 1, 20
	deviceRate, deviceBurst     = 20, 20_000

	maxOwed, maxOwedInAll         = 256, 4096
	maxRelaying, maxRelayingInAll = 32, 1024
	maxHeld, maxHeldBytes         = 64, 1 << 20

	closedGrace = 5 * time.Second // for which a device whose socket has closed is still online
	deniedFor   = time.Hour
	retryFor    = 24 * time.Hour // by either side
	firstRetry  = time.Second
	lastRetry   = 15 * time.Second
	ackWait     = 10 * time.Second // for a message
	relayWait   = time.Minute
	sendWait    = 10 * time.Second
	sweepEvery  = time.Second
	saveEvery   = time.Minute
)
