package main

func Example() {
	main()
	// Output:
	// the agent offers 9: the price in line 1 is outside the mandate's limits
	// the agent offers 4: waiting
	// the shop counters 7: appended
	// both sign: agreed
	// HELLO cost 7 sat, and 99 calls remain
}
