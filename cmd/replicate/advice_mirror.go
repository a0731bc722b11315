package main

func mirrorAdvice(error) string { return "" }
