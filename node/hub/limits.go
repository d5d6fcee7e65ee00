package hub

import "time"

// MaxWaiting is how many devices can wait for approval.
const MaxWaiting = 512

var maxHeldInAll int64 = 32 << 20 // bytes that wait for polls

// docs/hub.md states these.
const (
	maxDevices      = 1000 // that are approved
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

	onlineFor   = 120 * time.Second // after a device's last envelope
	maxPollWait = 25 * time.Second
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
