//go:build !linux

package main

// Here only the environment tells of the outer coords.

func marksOfGuards(string) []mark { return nil }

func processSpace() string { return "" }
