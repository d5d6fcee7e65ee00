// Package nettest tests the built program on networks made of Linux namespaces:
// LANs, NATs, firewalls, partitions, wrong clocks, and a soak. It holds only tests.
//
// They need root, iproute2 and nftables. Without those they skip, or fail if CI
// is set. They run in network, mount and process namespaces of their own, so no
// packet leaves, and nothing outlives them even if they are killed. The call
// that lasts over two minutes is made only if CI or SOUK_SLOW is set.
package nettest
