package main

func clientAdvice(error) string { return "" }
