package main

func Example() {
	main()
	// Output:
	// HELLO cost 100 sat, of which the gateway kept 2
	// the provider signed the receipt: true
	// the gateway signed the settlement: true
	// it knows which tool was called: /tool/upper
}
