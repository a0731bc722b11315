package main

import (
	"bufio"
	"errors"
	"fmt"
	"strings"

	"github.com/urfave/cli/v2"

	"replicate.example/replicate/internal/ui/output"
)

func yesFlag() cli.Flag {
	return switchFlag("yes", "go ahead without asking; needed where there is no terminal")
}

// confirm returns nil if --yes was given, or if the user answers yes on a terminal. It never reads from a pipe, where
// input that was meant for something else could pass for consent.
func confirm(c *cli.Context, question string) error {
	if c.Bool("yes") {
		return nil
	}
	if !output.IsTerminal(c.App.Reader) {
		return usage(errors.New("nothing was done: there is no terminal to ask, so add --yes to go ahead"))
	}

	fmt.Fprintf(c.App.ErrWriter, "%s [y/N] ", question)

	// A read cannot be cancelled, so it gets a goroutine of its own, and Ctrl-C still ends the wait.
	answers := make(chan string, 1)
	go func() {
		line, _ := bufio.NewReader(c.App.Reader).ReadString('\n')
		answers <- strings.ToLower(strings.TrimSpace(line))
	}()

	select {
	case answer := <-answers:
		if answer == "y" || answer == "yes" {
			return nil
		}
	case <-c.Done():
	}
	return errors.New("nothing was done")
}
