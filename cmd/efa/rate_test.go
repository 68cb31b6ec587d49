package main

import (
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestRatesAsPeopleTypeThem(t *testing.T) {
	for text, want := range map[string]int{
		"30MB/s": 30e6, " 30 MB ": 30e6, "30MBps": 30e6, "1.5gB/s": 15e8, "10GiB/s": 10 << 30, "8Gib/s": 1 << 30, "1B/s": 1, "8.2MB/s": 8.2e6,
		"80Gbit/s": 10e9, "80Gbps": 10e9, "80gbps": 10e9, "80GBPS": 10e9, "80 Gb/s": 10e9, "2 kbytes/sec": 2000,
	} {
		got, err := parseRate(text)
		assert.NoError(t, err, text)
		assert.Equal(t, want, got, text)
	}
	for text, want := range map[string]string{
		"80": "with its unit", "80G": "with its unit", "-1MB/s": "with its unit", "": "with its unit",
		"10gb/s": "write 10GB/s or 10Gbit/s", "10gib/s": "write 10GiB/s or 10Gibit/s", "0MB/s": "from 1B/s", "2TB/s": "to 1TB/s",
	} {
		_, err := parseRate(text)
		assert.ErrorContains(t, err, want, text)
	}
}
