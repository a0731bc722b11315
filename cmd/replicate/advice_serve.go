package main

func serveAdvice(error) string { return "" }
