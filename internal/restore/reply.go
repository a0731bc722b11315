package restore

import (
	"errors"
	"fmt"

	"github.com/twmb/franz-go/pkg/kerr"
)

var errMismatchedReply = errors.New("the broker's reply does not match the request")

// only returns the one answer to a request about one thing. Otherwise it returns the zero answer and an error.
// A zero topic has no partitions, so a caller that goes on to the topic's only partition may check just that.
func only[Answer any](answers []Answer) (Answer, error) {
	if len(answers) != 1 {
		var none Answer
		return none, errMismatchedReply
	}
	return answers[0], nil
}

// errorWithMessage returns the error of a code, in the broker's own words if the broker gave any.
func errorWithMessage(code int16, message *string) error {
	kafkaErr := kerr.TypedErrorForCode(code)
	switch {
	case kafkaErr == nil:
		return nil
	case message == nil || *message == "":
		return kafkaErr
	}
	return brokerError{cause: kafkaErr, message: *message}
}

// brokerError is a Kafka error whose general description gives way to what the broker said.
type brokerError struct {
	cause   *kerr.Error
	message string
}

func (e brokerError) Error() string { return fmt.Sprintf("%s (%s)", e.message, e.cause.Message) }
func (e brokerError) Unwrap() error { return e.cause }
