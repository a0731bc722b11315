package main

func selectionAdvice(error) string { return "" }
