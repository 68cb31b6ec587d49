//go:build !ci

package check

const (
	drawnClusters = 300
	manyRanks     = 100
)
