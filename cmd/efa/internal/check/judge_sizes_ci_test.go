//go:build ci

package check

const (
	drawnClusters = 10_000
	manyRanks     = 1000
)
