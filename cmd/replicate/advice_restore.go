package main

func restoreAdvice(error) string { return "" }
