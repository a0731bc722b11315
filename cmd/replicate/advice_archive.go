package main

func archiveAdvice(error) string { return "" }
