//go:build !amd64 && !arm64

package ring

// Package verbs opens no device on these CPUs, so no ring exists to call these on.

func pushRecords(*SQ, *record, uint32)                              {}
func pushRequests(*SQ, *request, uint32, *header)                   {}
func pushSegments(*SQ, *segment, uint32, *header, *origins, uint64) {}
func ringAfterWrites(*uint32, uint32)                               {}
func ring(*uint32, uint32)                                          {}
func countWritten(*entry, uint32, uint32) uint32                    { return 0 }
func readSends(*CQ, *completion, int) int                           { return 0 }
