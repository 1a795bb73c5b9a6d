package main

func Example() {
	main()
	// Output:
	// a writes: <nil>
	// b writes: <nil>
	// a wakes and writes: token 1 is stale: the ledger has seen 2
	// the ledger has ["a's first line" "b's line"]
}
