package main

import (
	"context"
	"errors"
	"fmt"
	"net"
	"reflect"
	"strconv"
	"strings"
	"time"
	"unicode"

	"github.com/spf13/cobra"

	"github.com/efa-go/verbs/cmd/efa/internal/perf"
	"github.com/efa-go/verbs/internal/launcher"
)

// The range of --duration and --timeout.
const (
	shortestTime = time.Millisecond
	longestTime  = perf.MaxDuration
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

// parsePeerAddress reads a host, with or without a port.
func parsePeerAddress(text string) (string, error) {
	address, err := launcher.ParseAddress(text)
	if err != nil || address.Host == "" {
		return "", errors.New("give a host, with or without a port, as in node1, 10.0.0.1:7471 or [fd00::1]:7471")
	}
	return address.Or(launcher.Address{Port: peerPort}).String(), nil
}

// parseListenAddress reads a host and a port, or a bare port for every interface.
func parseListenAddress(text string) (string, error) {
	address, err := launcher.ParseAddress(text)
	if err != nil || address.Port == "" {
		return "", errors.New("give a port, or a host and a port, as in 7471, 10.0.0.1:7471 or [fd00::1]:7471")
	}
	return address.String(), nil
}

// listenAt takes what parseListenAddress has read.
func listenAt(ctx context.Context, text string) (net.Listener, error) {
	address, _ := launcher.ParseAddress(text)
	listener, err := address.Listen(ctx)
	if err != nil {
		return nil, fmt.Errorf("%w; give --listen an address of this host and a free port", err)
	}
	return listener, nil
}
