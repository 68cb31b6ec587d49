package main

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"reflect"
	"regexp"
	"strconv"
	"strings"
	"time"
	"unicode"

	"github.com/spf13/cobra"

	"github.com/efa-go/verbs/cmd/efa/internal/perf"
)

// The range of --duration and --timeout.
const (
	shortestTime = time.Millisecond
	longestTime  = 24 * time.Hour
)

const (
	// maxValue is several times the longest list of sizes or devices.
	maxValue = 8 << 10
	// maxQuoted is how much of a bad value an error repeats.
	maxQuoted = 80
)

// parsed is a flag's value that its own function reads.
type parsed[T any] struct {
	to    *T
	parse func(string) (T, error)
	text  string
}

func (p *parsed[T]) String() string { return p.text }
func (p *parsed[T]) Type() string   { return "value" }

func (p *parsed[T]) Set(text string) (err error) {
	if len(text) > maxValue {
		return fmt.Errorf("a value is limited to %d bytes", maxValue)
	}
	*p.to, err = p.parse(strings.TrimSpace(text))
	return err
}

// addFlag takes *to as the default, and shows it unless it is zero.
func addFlag[T any](cmd *cobra.Command, to *T, name string, parse func(string) (T, error), usage string) {
	addShortFlag(cmd, to, name, "", parse, usage)
}

// addShortFlag is addFlag for a flag that also has a one-letter name.
func addShortFlag[T any](cmd *cobra.Command, to *T, name, letter string, parse func(string) (T, error), usage string) {
	value := &parsed[T]{to: to, parse: parse}
	if !reflect.ValueOf(to).Elem().IsZero() {
		value.text = strings.Trim(fmt.Sprint(*to), "[]")
	}
	cmd.Flags().VarP(value, name, letter, usage)
}

// adding makes a list's flag add to the list when it is repeated. The first use
// replaces the default.
func adding[T any](parse func(string) ([]T, error)) func(string) ([]T, error) {
	var given []string
	return func(text string) ([]T, error) {
		given = append(given, text)
		return parse(strings.Join(given, ","))
	}
}

func parseNames(text string) ([]string, error) {
	names := strings.FieldsFunc(text, func(r rune) bool { return r == ',' || unicode.IsSpace(r) })
	if len(names) == 0 {
		return nil, errors.New("give a name that efa devices lists, or all")
	}
	if len(names) > perf.MaxDevices {
		return nil, fmt.Errorf("that is more than %d devices, the limit for one run", perf.MaxDevices)
	}
	return names, nil
}

// upTo reads a decimal count from 1 to limit.
func upTo(limit int) func(string) (int, error) {
	return func(text string) (int, error) {
		count, err := strconv.Atoi(text)
		if err != nil || count < 1 || count > limit {
			return 0, fmt.Errorf("give a number from 1 to %d", limit)
		}
		return count, nil
	}
}

func parseSeed(text string) (uint64, error) {
	seed, err := strconv.ParseUint(text, 10, 64)
	if err != nil {
		return 0, errors.New("give a decimal number with no sign, as a failed run prints it")
	}
	return seed, nil
}

// parseTime takes a bare number as seconds.
func parseTime(text string) (time.Duration, error) {
	text = strings.ToLower(strings.ReplaceAll(text, " ", ""))
	if _, err := strconv.ParseFloat(text, 64); err == nil {
		text += "s"
	}
	d, err := time.ParseDuration(text)
	if err != nil || d < shortestTime || d > longestTime {
		return 0, errors.New("give a time from 1ms to 24h, as in 500ms, 10s or 2m")
	}
	return d, nil
}

func isPort(text string) bool {
	_, err := strconv.ParseUint(text, 10, 16)
	return err == nil
}

// hostSyntax asks for a letter, so that a mistyped number is not taken for a name.
var hostSyntax = regexp.MustCompile(`^[\w.-]{0,126}[A-Za-z][\w.-]{0,126}$`)

// withDefaultPort adds the port to a bare name or IP address.
func withDefaultPort(text string) string {
	host := strings.TrimSuffix(strings.TrimPrefix(text, "["), "]")
	if _, err := netip.ParseAddr(host); err == nil || hostSyntax.MatchString(text) {
		return net.JoinHostPort(host, perf.DefaultPort)
	}
	return text
}

// parsePeerAddress reads a host, with or without a port.
func parsePeerAddress(text string) (string, error) {
	text = withDefaultPort(text)
	if _, port, err := net.SplitHostPort(text); err != nil || !isPort(port) {
		return "", errors.New("give a host, with or without a port, as in node1, 10.0.0.1:7471 or [fd00::1]:7471")
	}
	return text, nil
}

// parseListenAddress reads a host and a port, or a bare port for every interface.
func parseListenAddress(text string) (string, error) {
	if isPort(text) {
		return ":" + text, nil
	}
	if _, port, err := net.SplitHostPort(text); err != nil || !isPort(port) {
		return "", errors.New("give a port, or a host and a port, as in 7471, 10.0.0.1:7471 or [fd00::1]:7471")
	}
	return text, nil
}
