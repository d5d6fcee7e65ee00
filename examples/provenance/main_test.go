package main

func Example() {
	main()
	// Output:
	// Date prices rose. It rained for a week.
	//
	// research       signed by its provider: true, 3 inputs, 39 bytes out
	// crawl-news     signed by its provider: true, 0 inputs, 41 bytes out
	// crawl-weather  signed by its provider: true, 0 inputs, 34 bytes out
	// summarize      signed by its provider: true, 0 inputs, 39 bytes out
}
